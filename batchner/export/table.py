"""A row for each entity, and that table as CSV that is safe to open in a spreadsheet."""

import codecs
import sys

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from batchner.corpus.widening import is_string
from batchner.export.columns import ShortColumns
from batchner.export.sentences import PlacedEntities
from batchner.report.documents import Documents, field_of
from batchner.report.entities import INDEX, PLACE, own_columns
from batchner.report.stored import Stored

SPREADSHEET_ROWS = 1_048_576
_LONGEST_CELL = 32_767
_OPENS_FORMULA = r"^(?:[\t\r]|[\s\x00\p{Z}]*[=+\-@＝＋－＠])"
#: An Excel that expects semicolons ignores our quotes, so it begins a cell after each of these.
_INNER_FORMULA = r'([;\r\n])("*[=+\-@＝＋－＠])'
_NEGATIVE_NUMBER = r"^-\d+(?:[.,]\d+)?$"


class EntityTable:
    def __init__(self, stored: Stored) -> None:
        self._fields = list(dict.fromkeys(["text", "label", *stored.entity_fields]))
        self._has_places = stored.has_several_texts
        self._short = ShortColumns.find(stored, [*own_columns(stored), "sentence"])

    def __call__(self, documents: Documents) -> pa.Table:
        texts = documents.texts
        rows = texts.rows[texts.owners]
        columns = {name: field_of(texts.spans, name) for name in self._fields}
        columns["sentence"] = PlacedEntities.of(texts).sentences()
        columns[INDEX] = documents.indices[rows]
        if self._has_places:
            columns[PLACE] = texts.places.take(texts.owners)
        return pa.table(columns | self._short.of(documents, rows))


def csv_header(schema: pa.Schema) -> bytes:
    """Without a byte order mark, Excel reads UTF-8 as the system's own code page."""
    names = _as_text_cells(pa.array(schema.names)).to_pylist()
    return codecs.BOM_UTF8 + bytes(_csv(schema.empty_table().rename_columns(names), header=True))


def csv_rows(table: pa.Table) -> pa.Buffer:
    cells = [_as_text_cells(each) if is_string(each.type) else each for each in table.columns]
    return _csv(pa.table(cells, table.column_names), header=False)


def _csv(table: pa.Table, header: bool) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    csv.write_csv(table, sink, csv.WriteOptions(include_header=header))
    return sink.getvalue()


def _as_text_cells(values: pa.Array) -> pa.Array:
    """An apostrophe keeps a spreadsheet from computing a cell, and a longer cell would spill."""
    if pc.any(pc.match_substring_regex(values, _OPENS_FORMULA)).as_py():
        guarded = pc.replace_substring_regex(values, _OPENS_FORMULA, r"'\0")
        # The numbers of a CSV input are strings.
        values = pc.if_else(pc.match_substring_regex(values, _NEGATIVE_NUMBER), values, guarded)
    if pc.any(pc.match_substring_regex(values, _INNER_FORMULA)).as_py():
        values = pc.replace_substring_regex(values, _INNER_FORMULA, r"\1'\2")
    if (pc.max(pc.binary_length(values)).as_py() or 0) > _LONGEST_CELL:
        cut = pc.utf8_replace_slice(values, _LONGEST_CELL - 1, sys.maxsize, "…")
        values = pc.if_else(pc.greater(pc.utf8_length(values), _LONGEST_CELL), cut, values)
    return values
