"""Changes to stored parts that need no model: new columns, and rows that no longer count."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from batchner.job.planning.plan import Plan
from batchner.output.footer import Footer, Segment
from batchner.output.layout import output_schema, relaid
from batchner.output.location import Output
from batchner.output.parts import Part

# Parts are swapped in together, so that the folder is of two schemas for a moment only.
_PARTS_PER_SWAP = 512


def repairs_needed(plan: Plan) -> list[tuple[Part, Part]]:
    """Each stored part that cannot stay as it is until its task runs, and what it must become."""
    kept = defaultdict(list)
    for entry in plan.kept:
        kept[entry.part.name].append(entry.segment)
    redone = {task.name for task in plan.tasks}
    schema, repairs = output_schema(plan.layout), []
    for part in plan.parts:
        segments = tuple(kept[part.name])
        is_replaced_whole = part.name in redone and set(segments) <= set(part.footer.segments)
        has_right_rows = is_replaced_whole or segments == part.footer.segments
        if not has_right_rows or not output_schema(part.footer).equals(schema):
            repairs.append((part, Part(part.name, replace(plan.layout, segments=segments))))
    return repairs


def repair(repairs: Sequence[tuple[Part, Part]], output: Output) -> None:
    store = output.store
    for old, new in repairs:
        if not new.footer.segments:
            store.delete(old)
    staying = [(old, new) for old, new in repairs if new.footer.segments]
    for first in range(0, len(staying), _PARTS_PER_SWAP):
        store.publish(
            (new, pa.concat_tables(kept_rows(store.read(old), old.footer, new.footer).values()))
            for old, new in staying[first : first + _PARTS_PER_SWAP]
        )


def kept_rows(rows: pa.Table, old: Footer, new: Footer) -> dict[Segment, pa.Table]:
    """The rows of those segments of `new` that the stored part holds, in the new columns."""
    offsets, offset = {}, 0
    for segment in old.segments:
        offsets[segment.source, segment.start, segment.settings] = offset
        offset += segment.rows
    rows = relaid(rows, old, new)
    return {
        segment: rows.slice(offsets[key], segment.rows)
        for segment in new.segments
        if (key := (segment.source, segment.start, segment.settings)) in offsets
    }
