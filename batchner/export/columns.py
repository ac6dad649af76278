"""Which of a document's columns are short enough to repeat beside each entity or text."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.corpus.columns import fold
from batchner.corpus.schema import conform
from batchner.corpus.widening import is_binary, is_string, plain, widen_fields
from batchner.report.documents import Documents
from batchner.report.entities import without_clashes
from batchner.report.polars_types import nearest_type
from batchner.report.stored import Stored

log = logging.getLogger(__name__)

#: In characters, on average over the rows that have a value.
_LONGEST_SHORT = 200


@dataclass(frozen=True)
class ShortColumns:
    """Numbers, dates and short strings, other than the texts. A nested field is called `a.b`."""

    #: The stored columns that hold them.
    inputs: pa.Schema
    #: What each is called in the export.
    names: dict[str, str]

    @classmethod
    def find(cls, stored: Stored, reserved: Collection[str]) -> "ShortColumns":
        schemas = dict.fromkeys(part.footer.layout.inputs for part in stored.parts)
        inputs = pa.schema(widen_fields([], (field for schema in schemas for field in schema)))
        texts = {".".join(column.path) for column in stored.text_columns if column.path}
        kinds = {name: values.type for name, values in _leaves(inputs.empty_table())}
        others = [name for name in kinds if name not in texts]
        long = _long_strings(stored, inputs, [name for name in others if is_string(kinds[name])])
        short = [name for name in others if _is_plain(kinds[name]) and name not in long]
        holds_texts = {text.partition(".[]")[0] for text in texts}
        if left_out := [name for name in others if name not in {*short, *holds_texts}]:
            log.info("Columns left out as too long or nested: %s.", ", ".join(left_out))
        # Spark, databases and the gold reader take `Label` and `label` for one column.
        clashing = [name for name in short if fold(name) in reserved]
        return cls(_holding(inputs, short), without_clashes(short, [*reserved, *clashing]))

    def of(self, documents: Documents, rows: np.ndarray) -> dict[str, pa.Array]:
        leaves = dict(_leaves(conform(documents.table, self.inputs)))
        return {new: leaves[name].take(rows) for name, new in self.names.items()}


def with_uuids_spelt(values: pa.Array) -> pa.Array:
    if values.type != pa.uuid():
        return values
    return pa.array([each and str(each) for each in values.to_pylist()], pa.string())


def _leaves(table: pa.Table) -> Iterator[tuple[str, pa.Array]]:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = with_uuids_spelt(column.combine_chunks())
        if is_string(plain(values.type)):
            values = values.cast(pa.large_string())
        yield name, nearest_type(values.cast(plain(values.type)))


def _is_plain(kind: pa.DataType) -> bool:
    is_opaque = is_binary(kind) or pa.types.is_fixed_size_binary(kind)
    return not (is_opaque or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def _holding(inputs: pa.Schema, leaves: Collection[str]) -> pa.Schema:
    def holds(field: pa.Field) -> bool:
        return any(name in leaves for name, _ in _leaves(pa.schema([field]).empty_table()))

    return pa.schema(filter(holds, inputs))


def _long_strings(stored: Stored, inputs: pa.Schema, names: Collection[str]) -> set[str]:
    schema = _holding(inputs, names)
    excess: Counter[str] = Counter()
    for documents in stored.documents(schema.names) if names else ():
        for name, values in _leaves(conform(documents.table, schema)):
            if name in names:
                length = pc.sum(pc.utf8_length(values), min_count=0).as_py()
                excess[name] += length - _LONGEST_SHORT * (len(values) - values.null_count)
    return set(+excess)
