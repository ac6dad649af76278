"""What a run does to parts: tasks, which annotate rows, and repairs, which need no model."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
from msgspec import Struct, structs

from batchner.corpus.input_file import InputFile
from batchner.corpus.records import Survey
from batchner.job.scan import Input
from batchner.output.footer import Footer, Layout, Part, Segment
from batchner.output.store import EMPTY_PART, Store, part_name, position_of

#: With `--part-rows`, this bounds memory and the work that a crash can cost.
PART_BYTES = 8 << 20
_MOST_FILES_IN_A_PART = 10_000
# Parts are swapped in together, so that the folder is of two schemas for a moment only.
_PARTS_PER_SWAP = 512


class Todo(NamedTuple):
    """A segment to annotate, and the file to read it from."""

    segment: Segment
    input: Input

    @property
    def survey(self) -> Survey:
        assert self.input.survey is not None
        return self.input.survey

    def between(self, start: int, stop: int) -> "Todo":
        """Without the rest of the file's blocks, so that it is small to store and to send."""
        size = sum((b - a) * per_row for a, b, per_row in _blocks_within(self.survey, start, stop))
        block, _ = self.survey.block_holding(start)
        file = self.input.file
        is_plain_text = file.is_appendable and not file.compression
        is_seekable = is_plain_text or (block.seekable and block.first_row == start)
        segment = structs.replace(
            self.segment, start=start, stop=stop, size=round(size), is_seekable=is_seekable
        )
        survey = self.survey.excerpt(start, stop)
        return Todo(
            segment, structs.replace(self.input, survey=survey, prefixes={}, rows_within={})
        )


class Task(Struct, frozen=True):
    """One part to write."""

    name: str
    todo: tuple[Todo, ...]
    #: What stays of the stored part of this name.
    kept: tuple[Segment, ...] = ()

    @property
    def segments(self) -> list[Segment]:
        everything = [*self.kept, *(each.segment for each in self.todo)]
        return sorted(everything, key=lambda segment: segment.position)

    def with_files(self, change: Callable[[InputFile], InputFile]) -> "Task":
        todo = (Todo(s, structs.replace(each, file=change(each.file))) for s, each in self.todo)
        return structs.replace(self, todo=tuple(todo))


def cut_tasks(
    kept: Mapping[str, list[Segment]],
    redone: Mapping[str, list[Todo]],
    fresh: Iterable[Todo],
    part_rows: int,
    share_parts: bool,
) -> list[Task]:
    """The cuts depend on the inputs alone.

    `kept` has the name of every stored part. Rows are `redone` in the part that held them.
    """
    todo = {name: list(items) for name, items in redone.items()}
    names, taken = sorted(name for name in kept if kept[name]), set(kept)
    for items in _pack(fresh, part_rows, share_parts):
        first = items[0].segment
        # A file from the midst of a shared part goes back there, which keeps its place.
        index = bisect_right(names, first.position, key=position_of) - 1
        if not first.start and index >= 0 and first.position < kept[names[index]][-1].position:
            todo.setdefault(names[index], []).extend(items)
        else:
            todo[part_name(first, taken)] = items
    return [Task(name, tuple(todo[name]), tuple(kept.get(name, ()))) for name in sorted(todo)]


def _pack(fresh: Iterable[Todo], part_rows: int, share_parts: bool) -> Iterator[list[Todo]]:
    """Fill parts greedily. A part never spans finished rows, so whoever plans later, with some
    parts already there, arrives at the same parts for the rest."""
    part: list[Todo] = []
    rows = size = 0
    for each in fresh:
        start, end = each.segment.start, each.segment.stop
        while start < end:
            is_full = rows >= part_rows or size >= PART_BYTES or len(part) >= _MOST_FILES_IN_A_PART
            if part and (is_full or start or not _may_follow(part[-1], each, share_parts)):
                yield part
                part, rows, size = [], 0, 0
            stop = _stop(each, start, min(end, start + part_rows - rows), PART_BYTES - size)
            part.append(each.between(start, stop))
            rows, size, start = rows + stop - start, size + part[-1].segment.size, stop
    if part:
        yield part


def _stop(each: Todo, start: int, latest: int, room: float) -> int:
    """The end of the block that fills the room, or of the last row group before it."""
    stop = group_start = start
    for first, stop, bytes_per_row in _blocks_within(each.survey, start, latest):
        if each.survey.block_holding(first)[0].seekable:
            group_start = first
        room -= (stop - first) * bytes_per_row
        if room <= 0:
            break
    if stop == each.segment.stop or group_start == start or each.input.file.is_appendable:
        return stop
    # Or two shards would read the row group in which this part ends.
    following, _ = each.survey.block_holding(stop)
    return stop if following.seekable and following.first_row == stop else group_start


def _blocks_within(survey: Survey, start: int, stop: int) -> Iterator[tuple[int, int, float]]:
    """The rows of [start, stop) within each block, and that block's bytes for a row."""
    while start < stop:
        block, rows = survey.block_holding(start)
        end = min(block.first_row + rows, stop)
        yield start, end, block.size / rows
        start = end


def _may_follow(last: Todo, each: Todo, share_parts: bool) -> bool:
    is_shared = share_parts or (last.input.file.is_document and each.input.file.is_document)
    is_next = each.segment.source.number == last.segment.source.number + 1
    return is_shared and is_next and last.segment.stop == last.segment.source.rows


@dataclass(frozen=True)
class Repair:
    """Other columns, fewer rows or new fates. With no `old` it adds a part, and with no `new` it
    deletes one."""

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
    if _fates_and_schema(old_empty) != _fates_and_schema(empty):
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


def _fates_and_schema(empty: Part | None) -> object:
    return empty and (empty.footer.fates, empty.footer.layout.schema)


def _records(segments: Iterable[Segment]) -> set[tuple[str, int, int]]:
    return {(segment.source.id, segment.start, segment.stop) for segment in segments}
