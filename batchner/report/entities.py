"""An output as lazy Polars frames."""

import os
from collections.abc import Sequence
from itertools import groupby

import polars as pl
import pyarrow as pa

from batchner.columns import SPAN, SPANS
from batchner.errors import BatchnerError
from batchner.output.footer import Part
from batchner.report.documents import Stored
from batchner.report.polars_source import scan_files

#: The document's row in the output, from 0.
INDEX = "document_index"


def scan_entities(path: str | os.PathLike[str], state_dir: str | None = None) -> pl.LazyFrame:
    """A row for each entity: `document_index`, its document's input columns, and its own fields.

    An input column named like one of the others takes the prefix `document_`.
    """
    return entities_of(Stored(os.fspath(path), state_dir))


def entities_of(stored: Stored) -> pl.LazyFrame:
    names = dict.fromkeys(name for part in stored.parts for name in part.footer.layout.inputs.names)
    renamed = _without_clashes(list(names))
    # Parts differ in their columns only while a run is widening or overwriting them.
    alike = groupby(stored.parts, lambda p: (p.footer.layout.inputs, p.footer.layout.added[0].name))
    frames = [_documents(stored, list(parts), renamed) for _, parts in alike]
    return (
        pl.concat(frames, how="diagonal_relaxed")
        .with_row_index(INDEX)
        .explode("text", empty_as_null=False, keep_nulls=False)
        .unnest("text")
    )


def _without_clashes(names: Sequence[str]) -> dict[str, str]:
    reserved = {INDEX, *SPAN.names}
    taken, renamed = {*reserved, *names}, {}
    for name in names:
        new = name
        while name in reserved and new in taken:
            new = f"document_{new}"
        taken.add(new)
        renamed[name] = new
    return renamed


def _documents(stored: Stored, parts: list[Part], renamed: dict[str, str]) -> pl.LazyFrame:
    """The entities come as `text`, which no input column is called any longer."""
    footer = parts[0].footer
    names = {name: renamed[name] for name in footer.layout.inputs.names}
    frame = _scan(
        stored, parts, footer.layout.inputs.append(pa.field(footer.layout.added[0].name, SPANS))
    )
    return frame.rename(names | {footer.layout.added[0].name: "text"}, strict=False)


def _scan(stored: Stored, parts: list[Part], schema: pa.Schema) -> pl.LazyFrame:
    output = stored.output
    if output.is_file and output.state.folder.subfolder("parts").names():
        raise BatchnerError(
            f"A run has annotated rows that are not in {output.path} yet. "
            "Let it finish, or run it again."
        )
    paths = [str(output.path)] if output.is_file else [f"{output.path}/{p.name}" for p in parts]
    return scan_files(paths, schema)
