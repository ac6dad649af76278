"""The scan that finds the types, blocks and text columns of a JSON file."""

from contextlib import closing
from itertools import islice
from typing import Any

import pyarrow as pa

from batchner.corpus.columns import (
    find_text_paths,
    or_default,
    spellings,
    wrong_text_type,
)
from batchner.corpus.formats.json_records import (
    JsonRecord,
    JsonTextColumn,
    locate_records,
    open_blocks,
    with_texts,
)
from batchner.corpus.formats.json_types import find_misfits, infer_fields
from batchner.corpus.formats.stream import RawBlock, Utf8Stream
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import MAX_DOCUMENT_BYTES, Block, ReadOptions, Survey, pack_schema
from batchner.corpus.widening import count_leaves, widen_fields
from batchner.errors import UsageError

MAX_COLUMNS = 10_000
# A key that a record lacks takes no room in the file, but its cell does in memory.
_MOST_CELLS_IN_A_BLOCK = 8 << 20
_SAMPLE_RECORDS = 32


def survey_json(file: InputFile, options: ReadOptions) -> Survey:
    with closing(Utf8Stream(file, options.encoding)) as stream:
        scan = _Scan(options, stream.is_seekable)
        layout, raw_blocks = open_blocks(stream)
        for raw_block in raw_blocks:
            scan.add(raw_block)
    schema = pa.schema(scan.fields)
    for column in scan.columns:
        if column.name in scan.wrong_types and column.name not in scan.with_text:
            # As a rule this raises, and names the columns of the first such record.
            find_text_paths(pa.schema(infer_fields([scan.wrong_types[column.name]])), [column.name])
            raise wrong_text_type(column.name, "other JSON values")
    paths = find_text_paths(schema, options.text_columns) if scan.has_good_rows else ()
    for name, line in scan.respelled_lines.items():
        if len(names := spellings(schema.names, name)) > 1:
            raise UsageError(
                f"The text is under {' or '.join(map(repr, names))}, and line {line} "
                f"has no {name!r}. Spell the key one way throughout the file."
            )
    return Survey(scan.rows, pack_schema(schema), tuple(scan.blocks), paths, (layout,))


class _Scan:
    """The types and blocks of a file, so far."""

    def __init__(self, options: ReadOptions, is_seekable: bool) -> None:
        self.options, self.is_seekable = options, is_seekable
        self.columns = list(map(JsonTextColumn, or_default(options.text_columns)))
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
                misfits = find_misfits(self.fields, items)
                rows += len(items) - len(misfits)
                items, lines = [items[at] for at in misfits], [lines[at] for at in misfits]
            if items:
                more_rows, all_regular = self._infer(raw._replace(items=items, lines=lines))
                rows, regular = rows + more_rows, regular and all_regular
        if rows:
            self._add_blocks(raw, rows, regular)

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
        for record, texts in with_texts(raw, self.columns):
            rows += 1
            regular = regular and not record.problem and not record.repaired
            if record.problem:
                for column in self.columns:
                    if column.problem == record.problem:
                        self.wrong_types.setdefault(column.name, record.value)
            else:
                self._note_texts(record, texts)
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
        kept = (field for field in self.fields if self.options.keeps(field.name))
        self.cells_in_a_row = sum(count_leaves(field.type) for field in kept)
        return rows, regular

    def _note_texts(self, record: JsonRecord, texts: list[Any]) -> None:
        for column, text in zip(self.columns, texts, strict=True):
            if text is not None:
                self.with_text.add(column.name)
                if column.outer_key not in record.value:
                    self.respelled_lines.setdefault(column.outer_key, record.line)
