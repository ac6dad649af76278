"""The columns of a part: those that come through from the input, then those that are added."""

from collections.abc import Mapping

import pyarrow as pa
from msgspec import Struct

from batchner.corpus.columns import fold
from batchner.corpus.schema import conform

ENTITIES, WORDS = "entities", "words"


class Column(Struct, frozen=True):
    """An added column, which holds one `kind` of result for one text column."""

    name: str
    kind: str
    text_column: str
    type: pa.DataType


class Layout(Struct, frozen=True):
    #: As they were settled, which Parquet's own schema does not keep exactly.
    inputs: pa.Schema
    added: tuple[Column, ...]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.inputs, *(pa.field(each.name, each.type) for each in self.added)])

    def table(self, inputs: pa.Table, added: Mapping[str, pa.Array]) -> pa.Table:
        """An added column that is not given is null."""
        results = [
            added[each.name].cast(each.type)
            if each.name in added
            else pa.nulls(len(inputs), each.type)
            for each in self.added
        ]
        return pa.Table.from_arrays([*inputs.columns, *results], schema=self.schema)

    def adopt(self, rows: pa.Table, old: "Layout") -> pa.Table:
        """The rows of a part that was stored in another layout."""
        inputs = conform(rows.select(old.inputs.names), self.inputs)
        added = {new.name: rows[each.name] for each in old.added if (new := self.successor(each))}
        return self.table(inputs, added)

    def successor(self, old: Column) -> Column | None:
        """The column that takes over the results in `old`, though it may have a new name."""
        alike = [each for each in self.added if each.kind == old.kind]
        same_text = (each for each in alike if fold(each.text_column) == fold(old.text_column))
        same_name = (each for each in alike if each.name == old.name)
        return next(same_text, None) or next(same_name, None)
