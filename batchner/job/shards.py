"""One shard of a job array. It takes up the posted plan if it can, and else makes one."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from msgspec import structs

from batchner.corpus.discover import Listing
from batchner.job.board import DONE, FAILED, Board, PostedPlan
from batchner.job.request import Job, Shard
from batchner.job.scan import list_inputs
from batchner.job.settings import differences, differences_from, other_settings, wanted_settings
from batchner.job.shares import StoredShare
from batchner.job.tasks import Task
from batchner.job.team import Share, Step, Team
from batchner.output.footer import Part, Segment, Settings
from batchner.output.location import Output


class Array(Team):
    #: The plan that this shard works on, the parts to be written for it, and whether it has any.
    _posted: PostedPlan
    _to_write: set[str]
    _has_tasks: bool

    def __init__(self, job: Job, output: Output, shard: Shard) -> None:
        self._job, self._output, self._shard = job, output, shard
        self._board = Board(job, output)
        #: The id of a plan that counts on a part that has been lost since.
        self._broken: str | None = None

    def start(self, open_job: Step) -> Share:
        while True:
            with self._turn(lambda: not self._join()) as is_first:
                if is_first:
                    self._open(open_job)
            stored = self._board.share(self._posted, self._shard)
            written = set(self._board.store.names())
            if stored.counted_on <= written:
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
