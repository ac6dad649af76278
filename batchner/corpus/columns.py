"""The text columns: find them by name, gather their texts, and put results in their shape."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.corpus.widening import is_binary, is_json_text, is_string, plain, widen_fields
from batchner.errors import UsageError
from batchner.ragged import offsets_of

DEFAULT_TEXT_COLUMN = "text"
#: The step of a path that leads into each item of a list.
EACH = "[]"
#: The steps that lead to texts, outermost first: `chat[].content` is ("chat", "[]", "content").
TextPath = tuple[str, ...]

_LISTS = (
    pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
)


class TextColumnError(UsageError):
    """Names and types can be data, as in a CSV file without a header. `discreet` omits them."""

    def __init__(self, cause: str, found: str = "", remedy: str = "") -> None:
        super().__init__(f"{cause}{found}{remedy}")
        self.discreet = f"{cause}{remedy}"


def fold(name: str) -> str:
    """Names that differ only in letter case or outer spaces mean the same column."""
    return name.strip().casefold()


def spellings(names: Iterable[str], wanted: str) -> list[str]:
    folded = fold(wanted)
    return [name for name in names if fold(name) == folded]


def is_kept(name: str, keep_columns: Sequence[str] | None) -> bool:
    return keep_columns is None or bool(spellings(keep_columns, name))


def or_default(text_columns: Sequence[str]) -> Sequence[str]:
    return text_columns or (DEFAULT_TEXT_COLUMN,)


def check_text_columns(text_columns: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name in text_columns:
        if not name.partition(EACH)[0].strip():
            raise UsageError(f"--text-column is {name!r}. Give a column's name.")
        if other := seen.get(fold(_stem(name))):
            raise UsageError(
                f"The text columns {other!r} and {name!r} would add columns of the same name. "
                "Give only one of them."
            )
        seen[fold(_stem(name))] = name


def added_fields(text_columns: Sequence[str], name: str, kind: pa.DataType) -> list[pa.Field]:
    """For each text column, the column that holds one result of type `kind` for each text."""
    return [
        pa.field(f"{_stem(column)}_{name}" if text_columns[1:] else name, in_lists(kind, column))
        for column in or_default(text_columns)
    ]


def in_lists(kind: pa.DataType, column: str | Sequence[str]) -> pa.DataType:
    """The type inside as many lists as this name or path enters."""
    for _ in range(column.count(EACH)):
        kind = pa.list_(kind)
    return kind


def _stem(column: str) -> str:
    return column.strip().replace(EACH, "").replace(".", "_")


def possible_paths(column: str) -> list[TextPath]:
    """What the name may mean, the likelier first: a dot can also be part of a column's name."""
    outer, each, inner = column.partition(EACH)
    rest = re.findall(r"\[\]|(?:(?!\[\])[^.])+", each + inner)
    return list(dict.fromkeys([(outer, *rest), (*outer.split("."), *rest)]))


def find_text_paths(schema: pa.Schema, text_columns: Sequence[str]) -> tuple[TextPath, ...]:
    """The path of each text column, as the schema spells it."""
    is_named = bool(text_columns)
    return tuple(_find_path(schema, column, is_named) for column in or_default(text_columns))


def _find_path(schema: pa.Schema, column: str, is_named: bool) -> TextPath:
    paths = possible_paths(column)
    steps = next((path for path in paths if spellings(schema.names, path[0])), paths[0])
    field, path = pa.field("", pa.struct(schema)), []
    for step in steps:
        kind = field.type
        if is_json_text(field):
            break
        if pa.types.is_null(kind):  # a file in which every list is empty says no more
            path.append(step)
        elif step == EACH and isinstance(kind, _LISTS):
            field = kind.value_field
            path.append(step)
        elif step != EACH and pa.types.is_struct(kind) and spellings(kind.names, step):
            field = kind.field(_only_spelling(kind.names, step, is_named))
            path.append(field.name)
        else:
            raise TextColumnError(
                f"No text column {column!r}",
                f"; the columns are {_describe(schema)}",
                ". Name the right one with --text-column.",
            )
    kind = plain(field.type)
    if is_json_text(field) or not (is_string(kind) or is_binary(kind) or pa.types.is_null(kind)):
        raise wrong_text_type(column, "mixed types" if is_json_text(field) else str(kind))
    return tuple(path)


def _only_spelling(names: Sequence[str], wanted: str, is_named: bool) -> str:
    found = [wanted] if is_named and wanted in names else spellings(names, wanted)
    if len(found) > 1:
        raise UsageError(
            f"The text column could be {' or '.join(map(repr, found))}. "
            "Spell it one way, or choose with --text-column."
        )
    return found[0]


def wrong_text_type(column: str, found: str) -> UsageError:
    return TextColumnError(
        f"The text column {column!r} is not strings",
        f": it holds {found}",
        ". Name strings with --text-column: a.b in an object, a[] or a[].b in a list.",
    )


def _describe(schema: pa.Schema, most: int = 40) -> str:
    names = [repr(name) for field in schema for name in _leaf_names(field.name, field.type)]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "none") + more


def _leaf_names(name: str, kind: pa.DataType) -> Iterator[str]:
    if isinstance(kind, _LISTS):
        yield from _leaf_names(name + EACH, kind.value_type)
    elif pa.types.is_struct(kind) and kind.num_fields:
        for child in kind:
            yield from _leaf_names(f"{name}.{child.name}", child.type)
    else:
        yield name


def text_fields(paths: Sequence[TextPath]) -> list[pa.Field]:
    """Columns that hold the texts on these paths, and nothing else."""
    fields = []
    for outer, *inner in paths:
        kind = pa.large_string()
        for step in reversed(inner):
            kind = pa.list_(kind) if step == EACH else pa.struct([(step, kind)])
        fields.append(pa.field(outer, kind))
    return widen_fields([], fields)


def text_type(schema: pa.Schema, path: TextPath) -> pa.DataType:
    """The type in which the texts are stored."""
    kind = pa.struct(schema)
    for step in path:
        if not pa.types.is_null(kind):
            kind = kind.value_type if step == EACH else kind.field(step).type
    return plain(kind)


@dataclass(frozen=True)
class RowTexts:
    """The texts of a table's rows. They are not checked to be UTF-8."""

    paths: tuple[TextPath, ...]
    #: For each path, a value a row: a large string, inside as many lists as the path enters.
    columns: tuple[pa.Array, ...]

    @classmethod
    def of(cls, table: pa.Table, paths: Sequence[TextPath]) -> "RowTexts":
        columns = (_texts_at(_whole(table.column(outer)), inner) for outer, *inner in paths)
        return cls(tuple(paths), tuple(columns))

    @cached_property
    def flat(self) -> pa.Array:
        """All the texts, row by row. A null item gives a null text, and a null list none."""
        leaves = list(map(_leaves, self.columns))
        return leaves[0] if len(leaves) == 1 else pa.concat_arrays(leaves).take(self._order)

    @property
    def rows(self) -> np.ndarray:
        """The row of each of the flat texts."""
        return np.sort(np.concatenate(self._rows_by_column), kind="stable")

    def slice(self, offset: int, length: int) -> "RowTexts":
        return RowTexts(self.paths, tuple(column.slice(offset, length) for column in self.columns))

    def nest(self, results: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
        """From a result for each of the flat texts, a column of the same shape for each path."""
        results = _whole(results)
        if len(self.columns) == 1:
            return [_shaped_like(self.columns[0], results)]
        places = np.argsort(self._order)
        edges = offsets_of(np.array([len(rows) for rows in self._rows_by_column]))
        return [
            _shaped_like(column, results.take(places[start:stop]))
            for column, (start, stop) in zip(self.columns, pairwise(edges), strict=True)
        ]

    def replaced_in(self, table: pa.Table, texts: pa.Array | pa.ChunkedArray) -> pa.Table:
        """The table with these in place of the flat texts, as large strings."""
        nested = self.nest(texts.cast(pa.large_string()))
        for path, column in zip(self.paths, nested, strict=True):
            if not spellings(table.column_names, path[0]):  # as where every record is a reject
                continue
            name = _only_spelling(table.column_names, path[0], is_named=True)
            replaced = _with_texts(_whole(table.column(name)), path[1:], _leaves(column))
            field = table.field(name).with_type(replaced.type)
            table = table.set_column(table.schema.get_field_index(name), field, replaced)
        return table

    @cached_property
    def _rows_by_column(self) -> list[np.ndarray]:
        found = []
        for path, column in zip(self.paths, self.columns, strict=True):
            rows = np.arange(len(column))
            for _ in range(path.count(EACH)):
                rows, column = np.repeat(rows, lengths_of(column)), column.flatten()
            found.append(rows)
        return found

    @cached_property
    def _order(self) -> np.ndarray:
        """For each of the flat texts, its position if they were listed column by column."""
        return np.argsort(np.concatenate(self._rows_by_column), kind="stable")


def _whole(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def _texts_at(values: pa.Array, steps: Sequence[str]) -> pa.Array:
    if pa.types.is_null(values.type):
        return pa.nulls(len(values), in_lists(pa.large_string(), steps))
    if not steps:
        if pa.types.is_dictionary(values.type):
            values = values.dictionary.cast(pa.large_binary()).take(values.indices)
        return values.cast(pa.large_binary()).view(pa.large_string())
    if steps[0] == EACH:
        return _lists_like(values, _texts_at(values.flatten(), steps[1:]))
    return _texts_at(values.flatten()[_field_index(values.type, steps[0])], steps[1:])


def _with_texts(values: pa.Array, steps: Sequence[str], texts: pa.Array) -> pa.Array:
    """Built anew, so that no old text lingers in a buffer under a null."""
    if not steps:
        return texts
    if pa.types.is_null(values.type):
        return values
    if is_string(values.type):
        raise UsageError(
            "An object with texts is stored as JSON text, because it differs so much between "
            "files, and they cannot be replaced there. Leave it out of --keep-columns."
        )
    if steps[0] == EACH:
        items = _with_texts(values.flatten(), steps[1:], texts)
        item_field = values.type.value_field.with_type(items.type).with_nullable(True)
        make = pa.large_list if pa.types.is_large_list(values.type) else pa.list_
        return _lists_like(values, items).cast(make(item_field))
    fields, children = list(values.type), values.flatten()
    index = _field_index(values.type, steps[0])
    children[index] = _with_texts(children[index], steps[1:], texts)
    fields[index] = fields[index].with_type(children[index].type)
    return pa.StructArray.from_arrays(children, fields=fields, mask=values.is_null())


def _field_index(kind: pa.StructType, name: str) -> int:
    """Where this file has only nulls, another may have given the spelling."""
    return int(kind.get_field_index(_only_spelling(kind.names, name, is_named=True)))


def _leaves(column: pa.Array) -> pa.Array:
    while isinstance(column.type, _LISTS):
        column = column.flatten()
    return column


def _shaped_like(column: pa.Array, leaves: pa.Array) -> pa.Array:
    if not isinstance(column.type, _LISTS):
        return leaves
    return _lists_like(column, _shaped_like(column.flatten(), leaves))


def _lists_like(lists: pa.Array, items: pa.Array) -> pa.Array:
    return lists_of(lengths_of(lists), items, lists.is_null())


def lists_of(lengths: np.ndarray, items: pa.Array, is_null: pa.Array | None = None) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(offsets_of(lengths), pa.int32()), items, mask=is_null)


def lengths_of(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()
