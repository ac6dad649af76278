"""Dividing a job among the shards of an array. A lone run is a team of one."""

import heapq
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, compress
from typing import NamedTuple, Protocol

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct, structs

from batchner.corpus.discover import Listing
from batchner.corpus.input_file import InputFile
from batchner.corpus.storage import is_url
from batchner.errors import BatchnerError
from batchner.job.audit import lacking_in
from batchner.job.plan import Plan
from batchner.job.request import Job, Shard
from batchner.job.scan import list_inputs
from batchner.job.settings import differences, differences_from, other_settings, wanted_settings
from batchner.job.tasks import Task
from batchner.output.footer import Layout, Part, Segment, Settings, decode, encode, release
from batchner.output.location import Output
from batchner.output.store import COMPRESSION, PartFolder
from batchner.startup import expanded

#: Opens or closes the job for these files, and gives the plan by which it did so.
Step = Callable[[Listing], Plan]
DONE, FAILED = b"", b"failed"
#: Parts that must be decoded together stay on one shard up to this size: hours of its work.
_MOST_BYTES_TOGETHER = 256 << 20
# A task may name 10,000 files.
_TASKS_AT_ONCE = 64


@dataclass(frozen=True)
class Share:
    """What one shard has to do."""

    settings: Settings
    layout: Layout
    tasks: list[Task]
    #: Its rows that are done already.
    done_rows: int
    failures: dict[str, BatchnerError]


class PostedPlan(Struct, frozen=True):
    id: str
    #: The digest of the INPUT arguments.
    inputs: str
    #: The digest of the file list, or None where `batchner plan` has fixed the list.
    listed: str | None
    #: The release and the options that shaped the tasks, apart from the settings.
    shape: str
    settings: Settings
    layout: Layout
    failures: dict[str, BatchnerError]
    #: The size of the array that finished it.
    closed_by: int | None = None


class _PostedListing(Struct):
    inputs: str
    listing: Listing
    #: By `batchner plan`.
    is_fixed: bool


class StoredShare(NamedTuple):
    #: One shard's tasks, and its rows that were done.
    tasks: list[Task]
    done_rows: int
    #: Of the whole plan: the parts to write, and those that it counts on being there.
    to_write: set[str]
    counted_on: set[str]


class Team(Protocol):
    """The shards of a job, as one of them sees it."""

    def start(self, open_job: Step) -> Share:
        """The first shard opens the job, while the others wait."""

    def finish(self, close_job: Step, has_failed: bool) -> None:
        """The last shard closes the job."""


class Alone(Team):
    def __init__(self, output: Output, listing: Listing) -> None:
        self._output, self._listing = output, listing

    def start(self, open_job: Step) -> Share:
        plan = open_job(self._listing)
        for note in ("plan", "listing"):  # of an earlier array
            self._output.state.delete(note)
        return Share(plan.settings, plan.layout, plan.tasks, plan.done_rows(), plan.failures)

    def finish(self, close_job: Step, has_failed: bool) -> None:
        close_job(self._listing)


class Array(Team):
    """A shard takes up the posted plan if it can, and else makes one."""

    #: The plan that this shard works on, the parts to be written for it, and whether it has any.
    _posted: PostedPlan
    _to_write: set[str]
    _has_tasks: bool

    def __init__(self, job: Job, output: Output, shard: Shard) -> None:
        self._job, self._output, self._shard = job, output, shard
        self._board = Board(job, output)
        #: The id of a plan that has lost its tasks, or a part that it counts on.
        self._broken: str | None = None

    def start(self, open_job: Step) -> Share:
        while True:
            with self._turn(lambda: not self._join()) as is_first:
                if is_first:
                    self._open(open_job)
            stored = self._board.share(self._posted, self._shard)
            written = set(self._board.store.names())
            if stored and stored.counted_on <= written:
                share = self._left_to_do(stored, written)
                self._to_write, self._has_tasks = stored.to_write, bool(share.tasks)
                return share
            self._broken = self._posted.id

    def finish(self, close_job: Step, has_failed: bool) -> None:
        # Each shard looks after its own last write, so of two that end together one sees all.
        is_all_written = self._to_write <= set(self._board.store.names())
        with self._turn(lambda: is_all_written and self._needs_closing()) as is_last:
            if is_last:
                plan = close_job(self._board.planned_listing())
                has_failed = bool(plan.failures)
                if not plan.tasks:
                    self._board.mark_closed(self._shard)
            self._board.report(self._posted, self._shard, FAILED if has_failed else DONE)

    def _turn(self, is_needed: Callable[[], bool]) -> AbstractContextManager[bool]:
        return self._output.locks.turn(is_needed) if is_needed() else nullcontext(False)

    def _join(self) -> bool:
        """Take up the posted plan, if it is the one that this shard would make."""
        posted = self._board.newest()
        if posted is None or posted.id == self._broken:
            return False
        if posted.inputs != self._board.inputs or self._is_spent(posted):
            return False
        if differing := differences(self._wanted(posted), posted.settings):
            if self._job.overwrite:
                return False
            raise other_settings(self._job, differing)
        if not self._board.has_same_work(posted):
            return False
        self._posted = posted
        return True

    def _open(self, open_job: Step) -> None:
        fixed = self._fixed_listing()
        # Listed afresh: against an older look than the last plan's, a file that grew seems cut.
        plan = open_job(fixed or list_inputs(self._job, self._output))
        posted = self._board.post(plan, is_fixed=fixed is not None)
        # A private job posts vague failures, but this shard knows the real ones.
        self._posted = structs.replace(posted, failures=plan.failures)

    def _fixed_listing(self) -> Listing | None:
        posted = self._board.newest()
        return None if posted and self._is_spent(posted) else self._board.fixed_listing()

    def _is_spent(self, posted: PostedPlan) -> bool:
        """A plan outlasts the job's end for those of its shards that have yet to start."""
        report = self._board.report_of(posted, self._shard)
        if posted.closed_by is None:
            return report == FAILED
        return report is not None or posted.closed_by != self._shard.of

    def _wanted(self, posted: PostedPlan) -> Settings:
        return wanted_settings(self._job, [posted.settings], self._output.state)

    def _left_to_do(self, stored: StoredShare, written: set[str]) -> Share:
        """An earlier attempt may have finished some of the tasks."""
        settings = self._wanted(self._posted)
        own = sorted(written & {task.name for task in stored.tasks})
        parts = {part.name: part for part in self._board.store.load(own)}
        if self._output.audit:
            audited = self._output.audit.store.find
            parts = {name: p for name, p in parts.items() if not lacking_in(audited(name), p)}
        tasks, done_rows = [], stored.done_rows
        for task in stored.tasks:
            rows = _finished_rows(task, parts.get(task.name), settings)
            if rows is None:
                tasks.append(self._board.readable(task))
            else:
                done_rows += rows
        return Share(settings, self._posted.layout, tasks, done_rows, self._posted.failures)

    def _needs_closing(self) -> bool:
        newest = self._board.newest() or self._posted
        # Parts of an older plan may have other columns, or rows that are there already.
        return newest.closed_by is None or (self._has_tasks and newest.id != self._posted.id)


def _finished_rows(task: Task, stored: Part | None, wanted: Settings) -> int | None:
    """The rows that the task gave, or None unless the stored part holds them all."""

    def key(segment: Segment) -> tuple[str, int, int, float | None]:
        return segment.source.id, segment.start, segment.stop, segment.sample

    differences_of = differences_from(wanted)
    segments = stored.footer.segments if stored else ()
    rows = {key(segment): segment.rows for segment in segments if not differences_of(segment)}
    keys = [key(todo.segment) for todo in task.todo]
    return sum(rows[each] for each in keys) if all(each in rows for each in keys) else None


class Board:
    """What the shards leave for each other in the state folder: a list of files, a plan for them,
    a table of its tasks, and a report from each shard."""

    def __init__(self, job: Job, output: Output) -> None:
        assert isinstance(output.store, PartFolder)
        self.store = output.store
        self._job, self._output, self._privacy = job, output, job.privacy
        self._state, self._folder = output.state, output.state.folder.subfolder("plans")
        inputs = [n if is_url(n) else str(expanded(n).absolute()) for n in job.inputs]
        self.inputs = job.privacy.digest(ascii(inputs))
        words = job.overwrite, job.append, job.accept_missing, bool(job.audit)
        self._shape = repr((release(), job.part_rows, job.limit, job.sample, words))

    def fix_listing(self, listing: Listing) -> None:
        """Have the next array work on these files, whatever arrives meanwhile."""
        self._state.delete("plan")
        self._state.save("listing", _PostedListing(self.inputs, listing, is_fixed=True))

    def fixed_listing(self) -> Listing | None:
        posted = self._state.load("listing", _PostedListing)
        is_usable = posted and posted.is_fixed and posted.inputs == self.inputs
        return posted.listing if posted and is_usable else None

    def planned_listing(self) -> Listing:
        """The files of the newest plan."""
        if (posted := self._state.load("listing", _PostedListing)) is None:
            return list_inputs(self._job, self._output)
        if not self._privacy.is_private:
            return posted.listing
        return replace(self._own_listing, files=list(map(self._revealed, posted.listing.files)))

    def post(self, plan: Plan, is_fixed: bool) -> PostedPlan:
        self._own_listing = listing = plan.scan.listing
        posted = PostedPlan(
            uuid.uuid4().hex,
            self.inputs,
            None if is_fixed else self._digest(listing),
            self._shape,
            plan.settings,
            plan.layout,
            {path: self._privacy.stored(error) for path, error in plan.failures.items()},
        )
        # A shard that is just starting may be about to open the last plan's tasks.
        last = self.newest()
        for name in self._folder.names():
            if not (last and name.startswith(last.id)):
                self._folder.delete(name)
        tasks = [task.with_files(self._privacy.file) for task in plan.tasks]
        listing = self._privacy.listing(listing)
        self._folder.publish([(f"{posted.id}.parquet", partial(_write_shares, plan, tasks))])
        self._state.save("listing", _PostedListing(self.inputs, listing, is_fixed))
        self._state.save("plan", posted)
        return posted

    def newest(self) -> PostedPlan | None:
        return self._state.load("plan", PostedPlan)

    def has_same_work(self, posted: PostedPlan) -> bool:
        """Whether it is for the files that are there now, cut as this job would cut them."""
        has_same_files = posted.listed is None or posted.listed == self._digest(self._own_listing)
        return has_same_files and posted.shape == self._shape

    def share(self, posted: PostedPlan, shard: Shard) -> StoredShare | None:
        """None if the table of tasks is lost or damaged."""
        name = f"{posted.id}.parquet"
        with suppress(FileNotFoundError, pa.ArrowInvalid), self._folder.open(name) as stream:
            return _read_share(stream, shard)
        return None

    def readable(self, task: Task) -> Task:
        """A task of a share, with the real paths of its files."""
        return task.with_files(self._revealed) if self._privacy.is_private else task

    def mark_closed(self, shard: Shard) -> None:
        if newest := self.newest():
            self._state.save("plan", structs.replace(newest, closed_by=shard.of))

    def report(self, posted: PostedPlan, shard: Shard, outcome: bytes) -> None:
        self._folder.write(_report_name(posted, shard), outcome)

    def report_of(self, posted: PostedPlan, shard: Shard) -> bytes | None:
        """None until the shard has ended."""
        return self._folder.read(_report_name(posted, shard))

    @cached_property
    def _own_listing(self) -> Listing:
        return list_inputs(self._job, self._output, may_be_empty=True)

    @cached_property
    def _own_files(self) -> dict[str, InputFile]:
        return {self._privacy.path(file.path): file for file in self._own_listing.files}

    def _digest(self, listing: Listing) -> str:
        return self._privacy.digest(ascii((listing.files, sorted(listing.failures))))

    def _revealed(self, file: InputFile) -> InputFile:
        """Where only digests of the paths are posted, each shard finds the files itself."""
        if file.path not in self._own_files:
            raise BatchnerError("The inputs have changed since the job was planned. Run again.")
        return structs.replace(self._own_files[file.path], size=file.size, mtime_ns=file.mtime_ns)


def _report_name(posted: PostedPlan, shard: Shard) -> str:
    return f"{posted.id}-{shard.number}-of-{shard.of}"


def assign(sizes: Sequence[int], are_seekable: Sequence[bool], shards: int) -> list[int]:
    """Each part in turn goes to the shard that has least so far, unless it can only be read by
    decoding the one before.

    Finished parts count too, so shards that plan at different moments agree, and later files
    change nothing for earlier ones.
    """
    loads = [(0, shard) for shard in range(min(shards, len(sizes)))]
    owners: list[int] = []
    for group in _groups(sizes, are_seekable):
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + sum(group), shard))
        owners += [shard] * len(group)
    return owners


def _groups(sizes: Sequence[int], are_seekable: Sequence[bool]) -> Iterator[list[int]]:
    group: list[int] = []
    total = 0
    for size, is_seekable in zip(sizes, are_seekable, strict=True):
        if group and (is_seekable or total >= _MOST_BYTES_TOGETHER):
            yield group
            group, total = [], 0
        group.append(max(size, 1))
        total += size
    if group:
        yield group


def _write_shares(plan: Plan, stored_tasks: Sequence[Task], sink: pa.NativeFile) -> None:
    """A row for each part, written or not, from which a shard decodes only its own tasks."""
    tasks = {task.name: task for task in stored_tasks}
    parts: dict[str, list[Segment]] = plan.kept | {task.name: task.segments for task in plan.tasks}
    names = sorted(name for name in parts if parts[name])
    columns = {
        "name": pa.array(names, pa.string()),
        "size": pa.array([sum(s.size for s in parts[name]) for name in names], pa.int64()),
        "is_seekable": pa.array([parts[name][0].is_seekable for name in names], pa.bool_()),
        "done_rows": pa.array([plan.done_rows(name) for name in names], pa.int64()),
        "is_stored": pa.array([bool(plan.kept.get(name)) for name in names], pa.bool_()),
        "has_task": pa.array([name in tasks for name in names], pa.bool_()),
        "task": pa.array([encode(tasks.get(name)) for name in names], pa.large_binary()),
    }
    pq.write_table(pa.table(columns), sink, compression=COMPRESSION)


def _read_share(stream: pa.NativeFile, shard: Shard) -> StoredShare:
    file = pq.ParquetFile(stream, pre_buffer=True)
    parts = file.read(file.schema_arrow.names[:-1]).to_pydict()
    owners = assign(parts["size"], parts["is_seekable"], shard.of)
    is_own = [owner == shard.number for owner in owners]
    batches = file.iter_batches(_TASKS_AT_ONCE, columns=["task"], use_threads=False)
    encoded = zip(chain.from_iterable(b["task"] for b in batches), parts["has_task"], strict=True)
    return StoredShare(
        [decode(text.as_py(), Task) for text, has_task in compress(encoded, is_own) if has_task],
        sum(compress(parts["done_rows"], is_own)),
        set(compress(parts["name"], parts["has_task"])),
        set(compress(parts["name"], parts["is_stored"])),
    )
