"""What the shards of an array leave for each other in the state folder.

That is a list of files, a plan for them, a table of its tasks, and a report from each shard.
"""

import uuid
from dataclasses import replace
from functools import cached_property, partial

from msgspec import Struct, structs

from batchner.corpus.discover import Listing
from batchner.corpus.input_file import InputFile
from batchner.corpus.s3 import is_url
from batchner.errors import BatchnerError
from batchner.job.plan import Plan
from batchner.job.request import Job, Shard
from batchner.job.scan import list_inputs
from batchner.job.shares import StoredShare, read_share, write_shares
from batchner.job.tasks import Task
from batchner.output.footer import Settings
from batchner.output.layout import Layout
from batchner.output.location import Output
from batchner.output.store import PartFolder
from batchner.startup import expanded

DONE, FAILED = b"", b"failed"


class PostedPlan(Struct, frozen=True):
    id: str
    #: The digest of the INPUT arguments.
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


class _PostedListing(Struct):
    inputs: str
    listing: Listing
    #: By `batchner plan`.
    is_fixed: bool


def clear_board(output: Output) -> None:
    for note in ("plan", "listing"):
        output.state.delete(note)


class Board:
    """A private job posts only digests of its paths, and each shard finds the files itself."""

    def __init__(self, job: Job, output: Output) -> None:
        assert isinstance(output.store, PartFolder)
        self.store = output.store
        self._job, self._output, self._is_private = job, output, job.product.is_private
        self._state, self._folder = output.state, output.state.folder.subfolder("plans")
        inputs = [n if is_url(n) else str(expanded(n).absolute()) for n in job.inputs]
        self.inputs = job.digest(ascii(inputs))
        self._shape = repr(
            (job.part_rows, job.limit, job.sample, job.overwrite, job.append, job.accept_missing)
        )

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
        if not self._is_private:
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
            self._job.recorded_failures(plan.failures),
        )
        # A shard that is just starting may be about to open the last plan's tasks.
        last = self.newest()
        for name in self._folder.names():
            if not (last and name.startswith(last.id)):
                self._folder.delete(name)
        tasks = plan.tasks
        if self._is_private:
            tasks = [task.with_files(self._hidden) for task in tasks]
            listing = Listing(list(map(self._hidden, listing.files)))
        self._folder.publish([(f"{posted.id}.parquet", partial(write_shares, plan, tasks))])
        self._state.save("listing", _PostedListing(self.inputs, listing, is_fixed))
        self._state.save("plan", posted)
        return posted

    def newest(self) -> PostedPlan | None:
        return self._state.load("plan", PostedPlan)

    def has_same_work(self, posted: PostedPlan) -> bool:
        """Whether it is for the files that are there now, cut as this job would cut them."""
        has_same_files = posted.listed is None or posted.listed == self._digest(self._own_listing)
        return has_same_files and posted.shape == self._shape

    def share(self, posted: PostedPlan, shard: Shard) -> StoredShare:
        with self._folder.open(f"{posted.id}.parquet") as stream:
            return read_share(stream, shard)

    def readable(self, task: Task) -> Task:
        """A task of a share, with the real paths of its files."""
        return task.with_files(self._revealed) if self._is_private else task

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
        return {self._job.recorded(file.path): file for file in self._own_listing.files}

    def _digest(self, listing: Listing) -> str:
        return self._job.digest(ascii((listing.files, sorted(listing.failures))))

    def _hidden(self, file: InputFile) -> InputFile:
        return InputFile(self._job.recorded(file.path), "", file.size, file.mtime_ns, file.format)

    def _revealed(self, file: InputFile) -> InputFile:
        if file.path not in self._own_files:
            raise BatchnerError("The inputs have changed since the job was planned. Run again.")
        return structs.replace(self._own_files[file.path], size=file.size, mtime_ns=file.mtime_ns)


def _report_name(posted: PostedPlan, shard: Shard) -> str:
    return f"{posted.id}-{shard.number}-of-{shard.of}"
