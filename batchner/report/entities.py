"""An output as a lazy Polars frame, wherever it lies and whatever types it holds."""

import os
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from batchner.output.footer import Part
from batchner.ragged import ranges
from batchner.report.documents import Documents, field_of
from batchner.report.polars_types import to_polars
from batchner.report.stored import Stored

#: The document's row in the output, from 0, and the text's place where it may have several.
INDEX, PLACE = "document_index", "text_column"
#: The entity's position among those of its document.
NUMBER = "entity_number"


def scan_entities(path: str | os.PathLike[str], state_dir: str | None = None) -> pl.LazyFrame:
    """A row for each entity: `document_index`, its document's input columns, and its own fields.

    An input column named like one of the others takes the prefix `document_`.
    """
    stored = Stored(os.fspath(path), state_dir)
    stored.require_entities()
    names = dict.fromkeys(name for p in stored.parts for name in p.footer.layout.inputs.names)
    own = own_columns(stored)
    renamed = without_clashes(list(names), own)
    columns = [INDEX, *renamed.values(), *own[1:]]
    # Parts differ in their columns only while a run is widening or overwriting them.
    alike = groupby(stored.parts, lambda part: part.footer.layout)
    frames = [_scan(stored, list(parts), columns, renamed) for _, parts in alike]
    return pl.concat(frames, how="diagonal_relaxed")


def own_columns(stored: Stored) -> list[str]:
    """What there is to say about an entity, apart from its document's input columns."""
    whereabouts = [INDEX, PLACE] if stored.has_several_texts else [INDEX]
    return whereabouts + stored.entity_fields


def without_clashes(names: Sequence[str], reserved: Collection[str]) -> dict[str, str]:
    """What each input column is called beside the `reserved` names."""
    taken, renamed = {*reserved, *names}, {}
    for name in names:
        new = name
        while name in reserved and new in taken:
            new = f"document_{new}"
        taken.add(new)
        renamed[name] = new
    return renamed


def _scan(
    stored: Stored, parts: list[Part], columns: Sequence[str], inputs: dict[str, str]
) -> pl.LazyFrame:
    def frames(
        used: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        wanted = used or columns
        needed = {name: new for name, new in inputs.items() if new in wanted}
        for part in parts:
            frame = entity_frame(stored.read(part, needed), wanted, needed)
            if limit is not None:
                frame = frame.head(limit)
                limit -= len(frame)
            yield frame if predicate is None else frame.filter(predicate)
            if limit == 0:
                return

    schema = entity_frame(stored.no_documents(parts[0]), columns, inputs).schema
    return register_io_source(frames, schema=schema, is_pure=True)


def entity_frame(
    documents: Documents, columns: Sequence[str], inputs: dict[str, str] | None = None
) -> pl.DataFrame:
    """`inputs` says what each input column is called among the `columns`."""
    texts, spans = documents.texts, documents.texts.spans
    rows = texts.rows[texts.owners]
    stored_names = {new: name for name, new in (inputs or {}).items()}

    def values(name: str) -> pl.Series:
        if name in stored_names:
            if stored_names[name] not in documents.table.column_names:
                return pl.repeat(None, len(rows), eager=True)
            # Polars repeats a long text by reference, where Arrow would copy it.
            return to_polars(documents.table[stored_names[name]]).gather(rows)
        if name == INDEX:
            return pl.Series(documents.indices[rows], dtype=pl.UInt32)
        if name == PLACE:
            return to_polars(texts.places).gather(texts.owners)
        if name == NUMBER:
            return pl.Series(ranges(0, np.bincount(rows)))
        return to_polars(field_of(spans, name))

    return pl.DataFrame({name: values(name) for name in columns})
