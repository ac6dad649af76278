"""Changes to stored parts that need no model: other columns, fewer rows, or new notes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from batchner.job.tasks import Task
from batchner.output.footer import Footer, Part, Segment
from batchner.output.layout import Layout
from batchner.output.store import EMPTY_PART, Store

# Parts are swapped in together, so that the folder is of two schemas for a moment only.
_PARTS_PER_SWAP = 512


@dataclass(frozen=True)
class Repair:
    """Without `old` it adds a part, and without `new` it deletes one."""

    old: Part | None
    new: Part | None


def needed_repairs(
    parts: Sequence[Part],
    kept: Mapping[str, list[Segment]],
    tasks: Sequence[Task],
    layout: Layout,
    empty: Part | None,
) -> Iterator[Repair]:
    """For each stored part that cannot stay as it is until its task replaces it."""
    old_empty = next((part for part in parts if part.name == EMPTY_PART), None)
    if _notes_and_schema(old_empty) != _notes_and_schema(empty):
        yield Repair(old_empty, empty)
    schema, redone = layout.schema, {task.name: task for task in tasks}
    for part in parts:
        staying = redone[part.name].segments if part.name in redone else kept[part.name]
        has_right_rows = _records(part.footer.segments) <= _records(staying)
        if part is not old_empty and not (has_right_rows and part.footer.layout.schema == schema):
            footer = Footer(layout, tuple(kept[part.name]), part.footer.counts)
            yield Repair(part, Part(part.name, footer) if footer.segments else None)


def make_repairs(repairs: Sequence[Repair], store: Store) -> None:
    for repair in repairs:
        if repair.old and not repair.new:
            store.delete(repair.old)
    staying = [(repair.old, repair.new) for repair in repairs if repair.new]
    for first in range(0, len(staying), _PARTS_PER_SWAP):
        swapped = staying[first : first + _PARTS_PER_SWAP]
        store.publish((new, _rows(old, new, store)) for old, new in swapped)


def _rows(old: Part | None, new: Part, store: Store) -> pa.Table:
    layout = new.footer.layout
    if old is None or not new.footer.segments:
        return layout.schema.empty_table()
    table = layout.adopt(store.read(old), old.footer.layout)
    return pa.concat_tables(old.cut(table, new.footer.segments))


def _notes_and_schema(empty: Part | None) -> object:
    return empty and (empty.footer.notes, empty.footer.layout.schema)


def _records(segments: Iterable[Segment]) -> set[tuple[str, int, int]]:
    return {(segment.source.id, segment.start, segment.stop) for segment in segments}
