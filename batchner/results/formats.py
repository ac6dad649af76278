"""Some documents as a stretch of each kind of export: a table, CSV, JSON, tasks and CoNLL."""

import codecs
import json
import sys
from collections.abc import Mapping

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from batchner.corpus.nested import lists_of
from batchner.corpus.schema import is_string
from batchner.learn.gold.examples import UNIT_COLUMN, UTF16
from batchner.ragged import mask_of, ranges
from batchner.results.documents import INDEX, PAGE_STARTS, PLACE, Documents, Texts
from batchner.results.reader import Results
from batchner.results.sentences import PlacedEntities
from batchner.results.tables import ShortColumns, for_json, to_polars
from batchner.text.view import without_markup

_LONGEST_CELL = 32_767
_OPENS_FORMULA = r"^(?:[\t\r]|[\s\x00\p{Z}]*[=+\-@＝＋－＠])"
#: An Excel that expects semicolons ignores our quotes, so it begins a cell after each of these.
_INNER_FORMULA = r'([;\r\n])("*[=+\-@＝＋－＠])'
_NEGATIVE_NUMBER = r"^-\d+(?:[.,]\d+)?$"
#: doccano takes a field of one of these names for its own, on the way in or on the way out.
_DOCCANO_NAMES = (
    *("text", "label", "filename", "upload_name", "uuid", "example_uuid", "#line_number", "cls"),
    *("data", "comments", "entities", "relations"),
)
# Spaced as in CoNLL-2003, since spaCy knows no other form.
_DOCUMENT_START = "-DOCSTART- -X- O O\n\n"


class EntityTable:
    def __init__(self, results: Results) -> None:
        self._fields = list(dict.fromkeys(["text", "label", *results.fields]))
        self._whereabouts = results.whereabouts
        is_of_text = [column.name for column in results.text_columns] == ["text"]
        self._has_pages = is_of_text and results.has(PAGE_STARTS)
        own = [*self._fields, "sentence", *self._whereabouts, *["page"] * self._has_pages]
        self._short = ShortColumns(results, own)

    def __call__(self, documents: Documents) -> pa.Table:
        texts = documents.texts
        return pa.table(
            documents.entities(self._fields)
            | {"sentence": PlacedEntities.of(texts).sentences()}
            | documents.entities(self._whereabouts)
            | ({"page": documents.pages()} if self._has_pages else {})
            | self._short.of(documents, texts.span_rows)
        )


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


def json_lines(table: pa.Table) -> pa.Buffer:
    return _content(_objects(dict(zip(table.column_names, table.columns, strict=True))), "\n")


def document_lines(documents: Documents) -> pa.Buffer:
    """Every column. A text that the output holds as bytes is text here too."""
    table = documents.table
    for path in (column.path for column in documents.text_columns):
        if path and len(path) == 1:
            position = table.schema.get_field_index(path[0])
            table = table.set_column(position, path[0], documents.strings_at(path))
    return json_lines(table)


class _Tasks:
    """A task for each text that is not blank, with what leads back to its document."""

    def __init__(self, results: Results) -> None:
        self._has_places = PLACE in results.whereabouts
        self._short = ShortColumns(results, [*_DOCCANO_NAMES, INDEX, PLACE, UNIT_COLUMN])

    def _data(self, documents: Documents, texts: Texts) -> dict[str, pa.Array]:
        columns = {"text": texts.texts, INDEX: pa.array(documents.indices[texts.rows])}
        if self._has_places:
            columns[PLACE] = texts.places
        return columns | self._short.of(documents, texts.rows)


class DoccanoTasks(_Tasks):
    def __call__(self, documents: Documents) -> pa.Buffer:
        """doccano counts UTF-16 units. It returns other fields unchanged, so one says that."""
        texts = documents.texts.take(documents.texts.labelled)
        offsets = PlacedEntities.of(texts).utf16_offsets()
        starts, ends = (pa.array(edges).cast(pa.string()) for edges in offsets)
        labels = texts.spans.field("label").dictionary_encode()
        quoted = pa.array(map(json.dumps, labels.dictionary.to_pylist()), pa.string())
        triples = _joined("[", starts, ",", ends, ",", quoted.take(labels.indices), "]")
        spans = pc.binary_join(lists_of(texts.counts, triples), _large(","))
        members = [_member(*each) for each in self._data(documents, texts).items()]
        return _content("{", *members, f'"{UNIT_COLUMN}":"{UTF16}","label":[', spans, "]}\n")


class LabelStudioTasks(_Tasks):
    def __call__(self, documents: Documents) -> pa.Buffer:
        """Each with a comma in front. The entities are predictions until somebody submits them."""
        texts = documents.texts.take(documents.texts.labelled)
        spans = texts.spans
        value = {name: spans.field(name) for name in ("start", "end", "text")}
        value["labels"] = lists_of(np.ones(len(spans), int), spans.field("label"))
        regions = {
            "id": pa.array(ranges(1, texts.counts)).cast(pa.string()),
            "from_name": pa.repeat("label", len(spans)),
            "to_name": pa.repeat("text", len(spans)),
            "type": pa.repeat("labels", len(spans)),
            "score": spans.field("score"),
            "value": pa.StructArray.from_arrays(value.values(), list(value)),
        }
        results = pc.binary_join(lists_of(texts.counts, _objects(regions)), _large(","))
        data = _objects(self._data(documents, texts))
        prediction = ',"predictions":[{"model_version":"batchner","result":['
        return _content(',\n{"data":', data, prediction, results, "]}]}")


def conll_lines(documents: Documents) -> pa.Buffer:
    """A word and its IOB2 tag on each line, and a blank line after each sentence."""
    texts = documents.texts.take(documents.texts.labelled)
    whole = PlacedEntities.of(texts)
    # The words are read as they stand, and no model should learn from tags.
    opens_with_tag = whole.characters.is_one_of(whole.starts, "<")
    view = without_markup(whole.characters, sparing=whole.starts + opens_with_tag)
    placed = PlacedEntities(view.characters, *map(view.from_stored, (whole.starts, whole.ends)))
    sentences = view.from_stored(whole.sentence_starts())
    starts, ends = placed.words()

    # 0 is O; then B- and I- for each label in turn.
    labels = texts.spans.field("label").dictionary_encode()
    firsts, stops = np.searchsorted(starts, placed.starts), np.searchsorted(starts, placed.ends)
    tags = np.zeros(len(starts), np.int32)
    inside = 2 * labels.indices.to_numpy() + 2
    tags[ranges(firsts, stops - firsts)] = np.repeat(inside, stops - firsts)
    tags[firsts[firsts < stops]] -= 1
    types = ("_".join(label.split()) for label in labels.dictionary.to_pylist())
    names = ["O", *(f"{prefix}-{name}" for name in types for prefix in "BI")]

    closings = [f"\t{name}{end}" for name in names for end in ("\n", "\n\n")]
    opens_sentence = mask_of(np.searchsorted(starts, sentences), len(starts))
    first_texts = np.flatnonzero(np.diff(texts.rows, prepend=-1))
    first_words = np.searchsorted(starts, placed.characters.text_offsets[first_texts])
    return _content(
        pc.if_else(mask_of(first_words, len(starts)), _DOCUMENT_START, ""),
        placed.characters.slices(starts, ends),
        pa.array(closings, pa.large_string()).take(2 * tags + np.roll(opens_sentence, -1)),
    )


def _objects(columns: Mapping[str, pa.Array]) -> pa.Array:
    """A JSON object for each row."""
    frame = pl.DataFrame({name: to_polars(each, for_json) for name, each in columns.items()})
    return frame.to_struct().struct.json_encode().to_arrow().cast(pa.large_string())


def _member(name: str, values: pa.Array) -> pa.Array:
    """Of doccano's objects, with its comma. A null is "", as doccano would make it NaN and fail."""
    encoded = _objects({name: values})
    inner = pc.binary_slice(encoded.view(pa.large_binary()), 1, -1).view(pa.large_string())
    empty = _large(f'{json.dumps(name)}:""')
    return _joined(pc.if_else(pc.ends_with(encoded, "null}"), empty, inner), ",")


def _content(*pieces: pa.Array | str) -> pa.Buffer:
    """The pieces of each row joined, and the rows end to end."""
    rows = _joined(*pieces)
    _, offsets, data = rows.buffers()
    return data[: np.frombuffer(offsets, np.int64, len(rows) + 1)[-1]]


def _joined(*pieces: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*map(_large, pieces), _large(""))


def _large(text: pa.Array | str) -> pa.Array | pa.Scalar:
    return (pa.scalar(text) if isinstance(text, str) else text).cast(pa.large_string())
