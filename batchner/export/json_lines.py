"""Whole documents as JSON, and texts as the tasks of doccano and Label Studio."""

import base64
import json
from collections.abc import Mapping

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from batchner.corpus.row_texts import lists_of
from batchner.corpus.widening import is_binary, plain
from batchner.export.columns import ShortColumns, with_uuids_spelt
from batchner.export.sentences import PlacedEntities
from batchner.learn.gold.examples import UTF16
from batchner.learn.gold.offsets import UNIT_COLUMN
from batchner.ragged import ranges
from batchner.report.documents import Documents, Texts
from batchner.report.entities import INDEX, PLACE
from batchner.report.polars_types import to_polars
from batchner.report.stored import Stored

_DOCCANO_NAMES = ("label", "filename", "upload_name", "uuid", UNIT_COLUMN)


def json_lines(table: pa.Table) -> pa.Array:
    return _joined(_objects(dict(zip(table.column_names, table.columns, strict=True))), "\n")


def document_lines(documents: Documents) -> pa.Array:
    """Every stored column. A text that is stored as bytes is text here too."""
    table = documents.table
    for path in (column.path for column in documents.text_columns):
        if path and len(path) == 1:
            position = table.schema.get_field_index(path[0])
            table = table.set_column(position, path[0], table[position].cast(pa.large_string()))
    return json_lines(table)


class LabellingTasks:
    """A task for each text that is not blank, with what leads back to its document."""

    def __init__(self, stored: Stored) -> None:
        self._has_places = stored.has_several_texts
        self._short = ShortColumns.find(stored, ["text", INDEX, PLACE, *_DOCCANO_NAMES])

    def doccano(self, documents: Documents) -> pa.Array:
        """doccano counts UTF-16 units. It returns other fields unchanged, so one says that."""
        texts = documents.texts.take(documents.texts.inked)
        starts, ends = (pa.array(edges).cast(pa.string()) for edges in _utf16_offsets(texts))
        labels = texts.spans.field("label").dictionary_encode()
        quoted = pa.array(map(json.dumps, labels.dictionary.to_pylist()), pa.string())
        triples = _joined("[", starts, ",", ends, ",", quoted.take(labels.indices), "]")
        spans = pc.binary_join(lists_of(texts.counts, triples), _large(","))
        data = _objects(self._data(documents, texts))
        opened = pc.binary_slice(data.view(pa.large_binary()), 0, -1).view(pa.large_string())
        return _joined(opened, f',"{UNIT_COLUMN}":"{UTF16}","label":[', spans, "]}\n")

    def label_studio(self, documents: Documents) -> pa.Array:
        """Each with a comma in front. The entities are predictions until somebody submits them."""
        texts = documents.texts.take(documents.texts.inked)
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
        return _joined(',\n{"data":', data, prediction, results, "]}]}")

    def _data(self, documents: Documents, texts: Texts) -> dict[str, pa.Array]:
        columns = {"text": texts.texts, INDEX: pa.array(documents.indices[texts.rows])}
        if self._has_places:
            columns[PLACE] = texts.places
        return columns | self._short.of(documents, texts.rows)


def _utf16_offsets(texts: Texts) -> list[np.ndarray]:
    placed = PlacedEntities.of(texts)
    doubles = np.flatnonzero(placed.characters.code_points.astype(np.uint32, copy=False) > 0xFFFF)
    origins = placed.characters.text_offsets[texts.owners]
    return [
        edges - origins + np.searchsorted(doubles, edges) - np.searchsorted(doubles, origins)
        for edges in (placed.starts, placed.ends)
    ]


def _objects(columns: Mapping[str, pa.Array]) -> pa.Array:
    """A JSON object for each row."""
    frame = pl.DataFrame({name: to_polars(each, _for_json) for name, each in columns.items()})
    return frame.to_struct().struct.json_encode().to_arrow().cast(pa.large_string())


def _for_json(values: pa.Array) -> pa.Array:
    values = with_uuids_spelt(values)
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if is_binary(plain(values.type)) or pa.types.is_fixed_size_binary(values.type):
        return pa.array(
            [each and base64.b64encode(each) for each in values.to_pylist()], pa.string()
        )
    return values


def _joined(*pieces: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*map(_large, pieces), _large(""))


def _large(text: pa.Array | str) -> pa.Array | pa.Scalar:
    return (pa.scalar(text) if isinstance(text, str) else text).cast(pa.large_string())
