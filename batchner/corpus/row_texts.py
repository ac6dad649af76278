"""Gathering the texts of a table's rows, and putting results back in their shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from batchner.corpus.column_paths import EACH, TextPath, field_name, in_lists, only_spelling
from batchner.corpus.nested import LISTS, children_of, lengths_of, lists_of, with_children
from batchner.corpus.schema import is_string, spellings
from batchner.errors import UsageError
from batchner.ragged import offsets_of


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
        if len(leaves) == 1:
            return leaves[0]
        return pa.chunked_array(leaves, pa.large_string()).combine_chunks().take(self._order)

    @property
    def rows(self) -> np.ndarray:
        """The row of each of the flat texts."""
        return np.sort(self._all_rows, kind="stable")

    @property
    def field_names(self) -> list[str]:
        """For each of the flat texts, the name of the innermost field that holds it."""
        names = np.array([field_name(path) for path in self.paths], object)
        counts = [len(rows) for rows in self._rows_by_column]
        return np.repeat(names, counts)[self._order].tolist()

    def slice(self, offset: int, length: int) -> "RowTexts":
        return RowTexts(self.paths, tuple(column.slice(offset, length) for column in self.columns))

    def take(self, rows: np.ndarray) -> "RowTexts":
        return RowTexts(self.paths, tuple(column.take(rows) for column in self.columns))

    def nest(self, results: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
        """From a result for each of the flat texts, a column of the same shape for each path."""
        results = _whole(results)
        if len(self.columns) == 1:
            return [_shaped_like(self.columns[0], results)]
        places = np.argsort(self._order)
        edges = offsets_of(np.array([len(rows) for rows in self._rows_by_column], int))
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
            name = only_spelling(table.column_names, path[0], is_named=True)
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

    @property
    def _all_rows(self) -> np.ndarray:
        return np.concatenate([np.empty(0, int), *self._rows_by_column])

    @cached_property
    def _order(self) -> np.ndarray:
        """For each of the flat texts, its position if they were listed column by column."""
        return np.argsort(self._all_rows, kind="stable")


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
    texts = _texts_at(children_of(values)[_child_index(values.type, steps[0])], steps[1:])
    return _lists_like(values, texts) if steps[0] == EACH else texts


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
    children, index = children_of(values), _child_index(values.type, steps[0])
    children[index] = _with_texts(children[index], steps[1:], texts)
    return with_children(values, children)


def _child_index(kind: pa.DataType, step: str) -> int:
    """Where this file has only nulls, another may have given the spelling."""
    if step == EACH:
        return 0
    return int(kind.get_field_index(only_spelling(kind.names, step, is_named=True)))


def _leaves(column: pa.Array) -> pa.Array:
    while isinstance(column.type, LISTS):
        column = column.flatten()
    return column


def _shaped_like(column: pa.Array, leaves: pa.Array) -> pa.Array:
    if not isinstance(column.type, LISTS):
        return leaves
    return _lists_like(column, _shaped_like(column.flatten(), leaves))


def _lists_like(lists: pa.Array, items: pa.Array) -> pa.Array:
    return lists_of(lengths_of(lists), items, lists.is_null())
