"""JSONL and JSON files as tables: infer the types of their values, and build the arrays."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Annotated, Any

import msgspec
import pyarrow as pa
import pyarrow.json

from batchner.corpus.column_paths import (
    EACH,
    TextPath,
    cut_to,
    find_text_paths,
    leaves,
    wrong_text_type,
)
from batchner.corpus.input_file import InputFile
from batchner.corpus.json_records import (
    LINES,
    JsonRecord,
    JsonTextColumn,
    json_text_columns,
    locate_records,
    open_blocks,
    parse_records,
    parse_regular,
    row_texts_of,
    split_values,
)
from batchner.corpus.nested import child_fields
from batchner.corpus.records import (
    MAX_DOCUMENT_BYTES,
    Block,
    Chunk,
    ReadOptions,
    Reject,
    Survey,
    pack_schema,
)
from batchner.corpus.row_texts import RowTexts
from batchner.corpus.schema import (
    EXACT_IN_FLOAT,
    INFERRED,
    MAX_NESTING,
    MAX_STRUCT_FIELDS,
    integer_field,
    integer_range,
    is_json_text,
    is_list,
    json_text_field,
    match_names,
    spellings,
    widen_fields,
)
from batchner.corpus.stream import BlockReader, RawBlock, Utf8Stream, split_lines
from batchner.errors import UsageError

MAX_COLUMNS = 10_000
# A key that a record lacks takes no room in the file, but its cell does in memory.
_MOST_CELLS_IN_A_BLOCK = 8 << 20
_SAMPLE_RECORDS = 32
# Arrow's parser is faster and releases the GIL, but takes a tenth of a millisecond to start.
_ARROW_FROM_BYTES = 16 << 10
# It also fills in every cell of every column, however few of them the records have.
_ARROW_UP_TO_LEAVES = 512
_SCALARS = {str: pa.string(), bool: pa.bool_(), float: pa.float64()}
# Ranges are rounded out to these, so that files with different numbers still share a schema.
_LOWS = (0, -EXACT_IN_FLOAT, -(2**63), 1 - 10**38)
_HIGHS = (EXACT_IN_FLOAT, 2**63 - 1, 2**64 - 1, 10**38 - 1)
_CHECKED_DEPTH_IN_JSON_TEXT = 5


class JsonReader(BlockReader):
    @classmethod
    def survey(cls, file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        with Utf8Stream(file, options.encoding) as stream:
            surveyor = _Surveyor(options, stream.is_seekable)
            framing, raw_blocks = open_blocks(stream)
            for raw_block in raw_blocks:
                surveyor.add(raw_block)
        packed = pack_schema(pa.schema(surveyor.fields))
        blocks, paths = tuple(surveyor.blocks), surveyor.text_paths()
        return Survey(surveyor.rows, packed, blocks, paths, (framing,))

    def parse(self, data: bytes, block: Block) -> Chunk:
        if block.regular and self._fields_with_texts:
            table = self._parse_regular(data, self._fields_with_texts)
            return Chunk(table, RowTexts.of(table, self.text_paths))
        columns = _named_columns(self.options)
        values, rejects, repaired = [], [], []
        texts: list[Any] = []
        records = parse_records(self._split(data, block.line), columns)
        for row, record in enumerate(records, block.first_row):
            if record.problem:
                rejects.append(Reject(row, record.line, record.problem, record.raw))
                continue
            values.append(record.value)
            texts += record.texts
            if record.repaired:
                repaired.append(row)
        row_texts = row_texts_of(texts, columns, self.text_paths)
        table = self._table(values, self._kept_fields)
        return Chunk(table, row_texts, tuple(rejects), tuple(repaired))

    def record_ends(self, data: bytes) -> Iterator[int]:
        return (end for _, _, end in locate_records(self._split(data, 1)))

    def _split(self, data: bytes, line: int) -> RawBlock:
        return (split_lines if self.found.notes == (LINES,) else split_values)(data, line)

    @cached_property
    def _kept_fields(self) -> list[pa.Field]:
        """What is kept of this file, under its own names and in the settled types."""
        own = [f for f in self.found.schema if f.name not in self.found.partition_columns]
        names = match_names([field.name for field in own], self.schema)
        settled = (
            field.with_name(names[field.name]) for field in self.schema if field.name in names
        )
        return cut_to(settled, (path for path, _ in leaves(own)))

    @cached_property
    def _fields_with_texts(self) -> list[pa.Field] | None:
        """Those and the texts. None if other files made JSON text of an object that has texts."""
        kept, others = dict(leaves(self._kept_fields)), []
        for path in self.text_paths:
            holders = [kept[path[:end]] for end in range(len(path) + 1) if path[:end] in kept]
            if not holders:
                others.append(_text_field(path))
            elif is_json_text(holders[0]):
                return None
        return widen_fields(self._kept_fields, others)

    def _parse_regular(self, data: bytes, fields: list[pa.Field]) -> pa.Table:
        if len(data) >= _ARROW_FROM_BYTES and self._suits_arrow:
            # Arrow refuses some valid records, such as very long ones and those with NaN.
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return _parse_with_arrow(data, pa.schema(fields))
        return self._table(parse_regular(self._split(data, 1)), fields)

    @cached_property
    def _suits_arrow(self) -> bool:
        innermost = [field for _, field in leaves(self._kept_fields)]
        is_narrow = len(innermost) <= _ARROW_UP_TO_LEAVES
        return self.found.notes == (LINES,) and is_narrow and not any(map(is_json_text, innermost))

    def _table(self, values: list[dict[str, Any]], fields: list[pa.Field]) -> pa.Table:
        """Of the columns that none of these records has, only those with texts are made."""
        present = {path[0] for path in self.text_paths}.union(*values)
        columns = {
            field.name: _build_array([value.get(field.name) for value in values], field)
            for field in fields
            if field.name in present
        }
        return pa.table(columns) if columns else pa.table({"": pa.nulls(len(values))}).select([])


def _named_columns(options: ReadOptions) -> list[JsonTextColumn]:
    """Any value suits '*', whose texts are those of the settled table."""
    return [] if options.reads_every_string else json_text_columns(options.text_columns)


def _parse_with_arrow(data: bytes, schema: pa.Schema) -> pa.Table:
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
    )
    table.validate()  # Arrow miscounts the elements of lists that hold only nulls
    return table


def _text_field(path: TextPath) -> pa.Field:
    """A column that holds the texts on this path, and nothing else."""
    kind = pa.large_string()
    for step in reversed(path[1:]):
        kind = pa.list_(kind) if step == EACH else pa.struct([(step, kind)])
    return pa.field(path[0], kind)


class _Surveyor:
    """The types and blocks of a file, so far."""

    def __init__(self, options: ReadOptions, is_seekable: bool) -> None:
        self.options, self.is_seekable = options, is_seekable
        self.columns = _named_columns(options)
        self.fields: list[pa.Field] = []
        self.blocks: list[Block] = []
        self.rows = self.cells_in_a_row = 0
        self.has_good_rows = False
        self.with_text: set[str] = set()
        #: By text column, the first record that has something else there.
        self.wrong_types: dict[str, dict[str, Any]] = {}
        self.respelled_lines: dict[str, int] = {}

    def add(self, raw: RawBlock) -> None:
        rows, regular = 0, True
        # The first few records give the types against which the others are checked at speed.
        cut = 0 if self.blocks else _SAMPLE_RECORDS
        for part in (slice(cut), slice(cut, None)):
            items, lines = raw.items[part], raw.lines[part]
            if items and self.has_good_rows and len(raw.data) <= MAX_DOCUMENT_BYTES:
                misfits = _find_misfits(self.fields, items)
                rows += len(items) - len(misfits)
                items, lines = [items[at] for at in misfits], [lines[at] for at in misfits]
            if items:
                more_rows, all_regular = self._infer(raw._replace(items=items, lines=lines))
                rows, regular = rows + more_rows, regular and all_regular
        if rows:
            self._add_blocks(raw, rows, regular)

    def text_paths(self) -> tuple[TextPath, ...]:
        """Raises if the text columns do not suit the file as a whole."""
        for name, record in self.wrong_types.items():
            if name not in self.with_text:
                # As a rule this raises, and names the columns of the first such record.
                find_text_paths(pa.schema(infer_fields([record])), [name])
                raise wrong_text_type(name, "other JSON values")
        if not self.has_good_rows or not self.columns:
            return ()
        schema = pa.schema(self.fields)
        paths = find_text_paths(schema, self.options.text_columns)
        for name, line in self.respelled_lines.items():
            if len(names := spellings(schema.names, name)) > 1:
                raise UsageError(
                    f"The text is under {' or '.join(map(repr, names))}, and line {line} "
                    f"has no {name!r}. Spell the key one way throughout the file."
                )
        return paths

    def _add_blocks(self, raw: RawBlock, rows: int, regular: bool) -> None:
        step = max(1, _MOST_CELLS_IN_A_BLOCK // max(self.cells_in_a_row, 1))
        starts = [(raw.first_line, 0)]
        if rows > step:
            starts += [place[:2] for place in islice(locate_records(raw), step, None, step)]
        ends = [*(start for _, start in starts[1:]), len(raw.data)]
        for index, ((line, start), end) in enumerate(zip(starts, ends, strict=True)):
            count, length = min(step, rows - index * step), end - start
            size = max(length, count * self.cells_in_a_row)
            seekable = self.is_seekable or not self.blocks
            block = Block(self.rows, size, seekable, raw.offset + start, length, line, regular)
            self.blocks.append(block)
            self.rows += count

    def _infer(self, raw: RawBlock) -> tuple[int, bool]:
        """Widen the types to fit; return the number of records and whether all are regular."""
        values, rows, regular = [], 0, True
        for record in parse_records(raw, self.columns):
            rows += 1
            regular = regular and not record.problem and not record.repaired
            if record.problem:
                for column in self.columns:
                    if column.problem == record.problem:
                        self.wrong_types.setdefault(column.name, record.value)
            else:
                self._note_texts(record)
                values.append(record.value)
                self.has_good_rows = True
        if not values:
            return rows, regular
        inferred = infer_fields(values)
        self.fields = widen_fields(self.fields, inferred) if self.fields else inferred
        if len(self.fields) > MAX_COLUMNS:
            raise UsageError(
                f"The records up to line {raw.lines[-1]} have more than {MAX_COLUMNS:,} "
                "different keys. Move the keys that are data into a nested object."
            )
        self.cells_in_a_row = sum(1 for _ in leaves(self.options.kept(pa.schema(self.fields))))
        return rows, regular

    def _note_texts(self, record: JsonRecord) -> None:
        for column, texts in zip(self.columns, record.texts, strict=True):
            if texts is not None:
                self.with_text.add(column.name)
                if (key := column.paths[0][0]) not in record.value:
                    self.respelled_lines.setdefault(key, record.line)


def infer_fields(objects: Iterable[dict[str, Any]]) -> list[pa.Field]:
    columns = defaultdict(list)
    for item in objects:
        for key, value in item.items():
            columns[key].append(value)
    return [_infer(key, values) for key, values in columns.items()]


def _infer(name: str, values: list[Any]) -> pa.Field:
    kinds = set(map(type, values)) - {type(None)}
    if int in kinds:
        integers = [value for value in values if type(value) is int]
        least, most = min(integers), max(integers)
        if kinds == {int}:
            low = next((bound for bound in _LOWS if bound <= least), least)
            high = next((bound for bound in _HIGHS if bound >= most), most)
            return integer_field(name, low, high, INFERRED) or json_text_field(name)
        if float in kinds and max(-least, most) <= EXACT_IN_FLOAT:
            kinds.remove(int)
    if len(kinds) > 1:
        return json_text_field(name)
    if kinds == {list}:
        kind = pa.list_(_infer("element", list(chain.from_iterable(filter(None, values)))))
    elif kinds == {dict}:
        if len(set().union(*filter(None, values))) > MAX_STRUCT_FIELDS:
            return json_text_field(name)
        kind = pa.struct(infer_fields(filter(None, values)))
    else:
        kind = _SCALARS[kinds.pop()] if kinds else pa.null()
    return pa.field(name, kind, metadata=INFERRED)


def _find_misfits(fields: Sequence[pa.Field], items: Sequence[bytes]) -> Sequence[int]:
    """The positions of the items that may be invalid, or may change one of these fields.

    This is several times faster than inference, which few records of a file then need.
    """
    try:
        decode = _strict_decoder(pa.schema(fields).serialize().to_pybytes())
    except ValueError:  # msgspec has no way to name a key that holds a quote or a backslash
        return range(len(items))
    misfits = []
    for index, item in enumerate(items):
        try:
            decode(item)
        except (ValueError, RecursionError):
            misfits.append(index)
    return misfits


@lru_cache(maxsize=64)
def _strict_decoder(schema: bytes) -> Callable[[bytes], object]:
    return msgspec.json.Decoder(_struct_of(pa.ipc.read_schema(pa.py_buffer(schema)), 1)).decode


def _struct_of(fields: Iterable[pa.Field], depth: int) -> Any:
    named = {f"field{index}": field for index, field in enumerate(fields)}
    return msgspec.defstruct(
        "Record",
        [(key, _annotation(field, depth) | None, None) for key, field in named.items()],
        rename={key: field.name for key, field in named.items()},
        forbid_unknown_fields=True,
        gc=False,
    )


def _annotation(field: pa.Field, depth: int) -> Any:
    kind = field.type
    if is_json_text(field):
        scalar: Any = str | int | float | bool | None
        value = scalar
        for _ in range(min(_CHECKED_DEPTH_IN_JSON_TEXT, MAX_NESTING - depth)):
            value = scalar | list[value] | dict[str, value]  # type: ignore[valid-type]
        return value
    if span := integer_range(field):
        # msgspec takes only bounds that fit 64 signed bits.
        return Annotated[int, msgspec.Meta(ge=max(span[0], -(2**63)), le=min(span[1], 2**63 - 1))]
    if pa.types.is_floating(kind):
        return Annotated[int, msgspec.Meta(ge=-EXACT_IN_FLOAT, le=EXACT_IN_FLOAT)] | float
    if pa.types.is_struct(kind):
        return _struct_of(kind, depth + 1)
    if is_list(kind):
        return list[_annotation(kind.value_field, depth + 1) | None]  # type: ignore[misc]
    return {pa.string(): str, pa.bool_(): bool}.get(kind, type(None))


def _holds_json_text(field: pa.Field) -> bool:
    return is_json_text(field) or any(map(_holds_json_text, child_fields(field.type)))


def _build_array(values: list[Any], field: pa.Field) -> pa.Array:
    if _holds_json_text(field):
        values = list(map(_encoder(field), values))
    return pa.array(values, field.type)


def _encoder(field: pa.Field) -> Callable[[Any], Any]:
    """A function that turns into JSON text those parts of a value that are stored so."""
    if is_json_text(field):
        return lambda value: None if value is None else _to_json(value)
    if is_list(field.type):
        encode = _encoder(field.type.value_field)
        return lambda items: items and list(map(encode, items))
    parts = [(child.name, _encoder(child)) for child in field.type if _holds_json_text(child)]
    return lambda item: item and item | {key: encode(item.get(key)) for key, encode in parts}


def _to_json(value: Any) -> str:
    text = msgspec.json.encode(value).decode()
    if "null" in text:  # which is also how msgspec writes NaN and Infinity
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text
