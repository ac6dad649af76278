"""Sharing one plan among the shards of a job array. A lone run is shard 0 of 1."""

import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

from msgspec import Struct, structs

from batchner.corpus.discover import Listing, find_inputs
from batchner.corpus.input_file import InputFile
from batchner.corpus.s3 import is_url
from batchner.errors import BatchnerError, UsageError
from batchner.job.plan import Plan
from batchner.job.request import Job, Shard
from batchner.job.settings import differences, differences_from, other_settings, wanted_settings
from batchner.job.shares import read_share, write_shares
from batchner.job.tasks import Task, Todo
from batchner.output.footer import Part, Segment, Settings, digest_of
from batchner.output.layout import Layout
from batchner.output.location import Output
from batchner.output.store import PartFolder

_FAILED = b"failed"


@dataclass(frozen=True)
class Share:
    """What one shard has to do."""

    settings: Settings
    layout: Layout
    tasks: list[Task]
    #: Its rows that are done already.
    done_rows: int
    failures: dict[str, BatchnerError]
    #: The plan, where it changes nothing and so describes the output at the end as well.
    final: Plan | None = None


class Team(Protocol):
    """The shards of a job, as one of them sees it. They meet only to open and to close the job."""

    def turn_to_open(self) -> AbstractContextManager[bool]:
        """Gives whether it falls to this shard to plan. The others then wait."""

    def listing(self) -> Listing:
        """The files to plan for."""

    def post(self, plan: Plan, settings: Settings) -> None:
        """Publish the plan, with the settings as its models have settled them."""

    def share(self) -> Share | None:
        """None if a part has been lost since the plan was made, which calls for a new one."""

    def turn_to_close(self, has_written: bool) -> AbstractContextManager[bool]:
        """Gives whether it falls to this shard to judge the whole output."""

    def leave(self, has_closed: bool, has_failed: bool) -> None: ...


def team_of(job: Job, output: Output) -> Team:
    return _Alone(job, output) if job.shard is None else Array(job, output, job.shard)


def list_inputs(job: Job, output: Output, may_be_empty: bool) -> Listing:
    return find_inputs(job.inputs, [str(output.path), str(output.state.path)], may_be_empty)


class _Alone(Team):
    def __init__(self, job: Job, output: Output) -> None:
        self._job, self._output = job, output

    def turn_to_open(self) -> AbstractContextManager[bool]:
        return nullcontext(True)

    def listing(self) -> Listing:
        return self._listing

    @cached_property
    def _listing(self) -> Listing:
        # An inbox that was emptied is a night without news, not a wrong call.
        return list_inputs(self._job, self._output, self._output.is_begun())

    def post(self, plan: Plan, settings: Settings) -> None:
        for note in ("plan", "listing"):
            self._output.state.delete(note)
        final = None if plan.tasks or plan.repairs else plan
        self._share = Share(
            settings, plan.layout, plan.tasks, plan.done_rows(), plan.failures, final
        )

    def share(self) -> Share:
        return self._share

    def turn_to_close(self, has_written: bool) -> AbstractContextManager[bool]:
        return nullcontext(True)

    def leave(self, has_closed: bool, has_failed: bool) -> None:
        """Nobody is left to tell."""


class _StoredListing(Struct):
    inputs: str
    listing: Listing
    #: By `batchner plan`.
    is_fixed: bool


class _Posted(Struct, frozen=True):
    """A plan that shards are working on. Its tasks lie in a file of their own."""

    id: str
    inputs: str
    #: The digest of the file list, or None where `batchner plan` has fixed the list.
    listed: str | None
    #: The options that shaped the tasks, apart from the settings.
    shape: str
    settings: Settings
    layout: Layout
    failures: dict[str, BatchnerError]
    #: The size of the array that finished it.
    closed_by: int | None = None


class Array(Team):
    """Shards that know each other only through the state folder."""

    def __init__(self, job: Job, output: Output, shard: Shard) -> None:
        if not isinstance(output.store, PartFolder):
            raise UsageError(
                f"The output {output.path} is one file, which shards cannot share. "
                "Give a folder: a name that does not end in .parquet."
            )
        self._job, self._output, self._shard, self._store = job, output, shard, output.store
        self._state, self._files = output.state, output.state.folder.subfolder("plans")
        inputs = [n if is_url(n) else str(Path(n).expanduser().absolute()) for n in job.inputs]
        self._inputs = digest_of(ascii(inputs))
        self._veil = _Veil(job, lambda: self._own_listing)
        self._posted: _Posted | None = None
        self._is_fixed = False
        #: The id of a plan that counts on a lost part.
        self._outdated: str | None = None
        #: Where this shard made the plan: in full, which a private job does not store.
        self._own_failures: dict[str, BatchnerError] = {}

    def fix(self, listing: Listing) -> None:
        """Have the next array work on these files, whatever arrives meanwhile."""
        self._state.delete("plan")
        self._state.save("listing", _StoredListing(self._inputs, listing, is_fixed=True))

    def turn_to_open(self) -> AbstractContextManager[bool]:
        return self._turn(lambda: not self._join())

    def listing(self) -> Listing:
        stored, posted = self._state.load("listing", _StoredListing), self._newest()
        if stored and self._posted:  # to close the job
            return self._veil.lifted_listing(stored.listing)
        is_current = posted is None or not self._is_spent(posted)
        if stored and stored.is_fixed and stored.inputs == self._inputs and is_current:
            self._is_fixed = True
            return stored.listing
        # Afresh: against an older look than the last plan's, a file that grew would seem cut.
        return list_inputs(self._job, self._output, self._output.is_begun())

    def post(self, plan: Plan, settings: Settings) -> None:
        listing, last = plan.scan.listing, self._newest()
        listed = None if self._is_fixed else _digest(listing)
        self._own_listing, self._own_failures = listing, plan.failures
        self._posted = _Posted(
            uuid.uuid4().hex,
            self._inputs,
            listed,
            self._shape,
            settings,
            plan.layout,
            self._job.recorded_failures(plan.failures),
        )
        # A shard that is just starting may be about to open the last plan's tasks.
        for name in self._files.names():
            if not (last and name.startswith(last.id)):
                self._files.delete(name)
        tasks = [_with_files(task, self._veil.hidden) for task in plan.tasks]
        self._files.publish([(f"{self._posted.id}.parquet", partial(write_shares, plan, tasks))])
        listing = self._veil.hidden_listing(listing)
        self._state.save("listing", _StoredListing(self._inputs, listing, self._is_fixed))
        self._state.save("plan", self._posted)

    def share(self) -> Share | None:
        posted = self._own_plan
        with self._files.open(f"{posted.id}.parquet") as stream:
            tasks, done_rows, self._to_write, counted_on = read_share(stream, self._shard)
        names = set(self._store.names())
        if not counted_on <= names:
            self._outdated, self._posted = posted.id, None
            return None
        settings = self._wanted(posted)
        names &= {task.name for task in tasks}
        stored = {part.name: part for part in self._store.load(sorted(names))}
        unfinished = []
        for task in tasks:
            if (rows := _finished_rows(task, stored.get(task.name), settings)) is None:
                unfinished.append(_with_files(task, self._veil.lifted))
            done_rows += rows or 0
        failures = self._own_failures or posted.failures
        return Share(settings, posted.layout, unfinished, done_rows, failures)

    def turn_to_close(self, has_written: bool) -> AbstractContextManager[bool]:
        def is_open() -> bool:
            newest = self._newest() or self._own_plan
            # Parts of an older plan may have other columns, or rows that are there already.
            return newest.closed_by is None or (has_written and newest.id != self._own_plan.id)

        # Each shard looks after its own last write, so of two that end together one sees all.
        is_last = self._to_write <= set(self._store.names())
        return self._turn(is_open) if is_last else nullcontext(False)

    def leave(self, has_closed: bool, has_failed: bool) -> None:
        if has_closed and (newest := self._newest()):
            self._state.save("plan", structs.replace(newest, closed_by=self._shard.of))
        self._files.write(self._report_name(self._own_plan), _FAILED * has_failed)

    @property
    def _own_plan(self) -> _Posted:
        assert self._posted is not None
        return self._posted

    @property
    def _shape(self) -> str:
        job = self._job
        return repr(
            (job.part_rows, job.limit, job.sample, job.overwrite, job.append, job.accept_missing)
        )

    @cached_property
    def _own_listing(self) -> Listing:
        return list_inputs(self._job, self._output, may_be_empty=True)

    def _turn(self, is_needed: Callable[[], bool]) -> AbstractContextManager[bool]:
        return self._output.locks.turn(is_needed) if is_needed() else nullcontext(False)

    def _newest(self) -> _Posted | None:
        return self._state.load("plan", _Posted)

    def _join(self) -> bool:
        """Take up the posted plan, if it is the one that this shard would make."""
        posted = self._newest()
        if posted is None or posted.id == self._outdated:
            return False
        if posted.inputs != self._inputs or self._is_spent(posted):
            return False
        if differing := differences(self._wanted(posted), posted.settings):
            if self._job.overwrite:
                return False
            raise other_settings(self._job, differing)
        has_same_files = posted.listed is None or posted.listed == _digest(self._own_listing)
        if has_same_files and posted.shape == self._shape:
            self._posted = posted
        return self._posted is not None

    def _wanted(self, posted: _Posted) -> Settings:
        return wanted_settings(self._job, [posted.settings], self._state)

    def _is_spent(self, posted: _Posted) -> bool:
        """A plan outlasts the job's end for those of its shards that have yet to start."""
        report = self._files.read(self._report_name(posted))
        if posted.closed_by is None:
            return report == _FAILED
        return report is not None or posted.closed_by != self._shard.of

    def _report_name(self, posted: _Posted) -> str:
        return f"{posted.id}-{self._shard.number}-of-{self._shard.of}"


class _Veil:
    """Keeps the paths of a private job out of the stored plan. Each shard finds them itself."""

    def __init__(self, job: Job, own_listing: Callable[[], Listing]) -> None:
        self._job, self._own_listing = job, own_listing
        self._is_needed = job.product.is_private

    def hidden(self, file: InputFile) -> InputFile:
        if not self._is_needed:
            return file
        return InputFile(self._job.recorded(file.path), "", file.size, file.mtime_ns, file.format)

    def lifted(self, file: InputFile) -> InputFile:
        if not self._is_needed:
            return file
        if file.path not in self._own_files:
            raise BatchnerError("The inputs have changed since the job was planned. Run again.")
        return structs.replace(self._own_files[file.path], size=file.size, mtime_ns=file.mtime_ns)

    def hidden_listing(self, listing: Listing) -> Listing:
        return Listing(list(map(self.hidden, listing.files))) if self._is_needed else listing

    def lifted_listing(self, listing: Listing) -> Listing:
        if not self._is_needed:
            return listing
        return replace(self._own_listing(), files=list(map(self.lifted, listing.files)))

    @cached_property
    def _own_files(self) -> dict[str, InputFile]:
        return {self._job.recorded(file.path): file for file in self._own_listing().files}


def _with_files(task: Task, change: Callable[[InputFile], InputFile]) -> Task:
    todo = (
        Todo(segment, structs.replace(each, file=change(each.file))) for segment, each in task.todo
    )
    return structs.replace(task, todo=tuple(todo))


def _digest(listing: Listing) -> str:
    return digest_of(ascii((listing.files, sorted(listing.failures))))


def _finished_rows(task: Task, stored: Part | None, wanted: Settings) -> int | None:
    """The rows that the task gave, or None unless the stored part holds them all."""

    def key(segment: Segment) -> tuple[str, int, int, float | None]:
        return segment.source.id, segment.start, segment.stop, segment.sample

    differences_of = differences_from(wanted)
    segments = stored.footer.segments if stored else ()
    rows = {key(segment): segment.rows for segment in segments if not differences_of(segment)}
    keys = [key(todo.segment) for todo in task.todo]
    return sum(rows[each] for each in keys) if all(each in rows for each in keys) else None
