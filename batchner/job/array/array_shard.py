"""One shard of a job array. Shards meet only to plan, to agree on the model, and to close."""

from contextlib import ExitStack

from batchner.errors import BatchnerError, UsageError
from batchner.job.array.frozen import (
    FrozenPlan,
    PlanStore,
    absolute_inputs,
    listing_digest,
    shape_of,
)
from batchner.job.closing import accepted_rows, close_job, failure_of
from batchner.job.opening import describe_inputs, open_job
from batchner.job.planning.fingerprints import Fingerprints
from batchner.job.planning.plan import list_inputs, make_plan, other_settings
from batchner.job.planning.repair import repair, repairs_needed
from batchner.job.planning.settings import differences, wanted_settings
from batchner.job.planning.tasks import Task
from batchner.job.request import Job, Shard
from batchner.job.runners import Runner, carry_out, start_runner
from batchner.job.summary import Summary
from batchner.output.footer import Settings
from batchner.output.location import Output
from batchner.output.parts import Part, PartFolder


def part_folder(output: Output) -> PartFolder:
    if not isinstance(output.store, PartFolder):
        raise UsageError(
            f"The output {output.path} is one file, which shards cannot share. "
            "Give a folder: a name that does not end in .parquet."
        )
    return output.store


class ArrayShard:
    def __init__(self, job: Job, shard: Shard, output: Output, summary: Summary) -> None:
        self._job, self._shard, self._output, self._summary = job, shard, output, summary
        self._parts, self._plans = part_folder(output), PlanStore(output.state)
        self._runner: Runner | None = None
        self._running = ExitStack()

    def run(self, started: float) -> BatchnerError | None:
        """Returns what keeps this shard, or the job if it finishes last, from success."""
        with self._running:
            frozen = self._join()
            own = self._plans.assignment(frozen, self._shard)
            self._summary.skipped = own.done_rows
            tasks = self._unfinished(own.tasks, self._wanted(frozen))
            failures = dict(frozen.failures)
            if tasks:
                runner = self._runner or self._start_agreed(frozen, len(tasks))
                self._summary.note_startup(started)
                failures |= carry_out(runner, tasks, frozen.layout, self._summary)
        self._summary.note_failures(failures)
        problem = failure_of(list(failures.values())) if failures else None
        # Each shard looks after its own last write, so of two that end together one sees all.
        if own.all_names <= set(self._parts.names()):
            with self._output.locks.turn():
                problem = self._close(frozen, failures, bool(tasks)) or problem
        self._plans.note_finish(frozen, self._shard, bool(self._summary.failed))
        return problem

    def _join(self) -> FrozenPlan:
        if (frozen := self._current()) and self._fits(frozen):
            return frozen
        with self._output.locks.turn():
            if (frozen := self._current()) and self._fits(frozen):
                return frozen
            listing = self._plans.listing() if frozen and frozen.listed is None else None
            prints = Fingerprints(self._output.state)
            plan = make_plan(self._job, self._output, prints, listing, self._plans.agreed())
            self._refuse_disagreement(plan.settings)
            describe_inputs(plan, self._summary)
            repairs = open_job(plan, self._output)
            if repairs and plan.tasks:
                # Before any stored row is dropped, in case the model does not load.
                self._plans.agree(self._start(plan.settings, len(plan.tasks)).settings)
            repair(repairs, self._output)
            return self._plans.freeze(self._job, plan, listing is not None, needs_repairs=False)

    def _current(self) -> FrozenPlan | None:
        """The stored plan, if its files are the ones to work on."""
        frozen = self._plans.load()
        if frozen is None or frozen.inputs != absolute_inputs(self._job):
            return None
        if self._plans.is_spent(frozen, self._shard):
            return None
        if frozen.listed is None:
            return frozen
        listing = list_inputs(self._job, self._output, may_be_empty=True)
        return frozen if frozen.listed == listing_digest(listing) else None

    def _fits(self, frozen: FrozenPlan) -> bool:
        wanted, has_parts = self._wanted(frozen), bool(frozen.recorded)
        return (
            not frozen.needs_repairs
            and frozen.shape == shape_of(self._job, wanted, has_parts)
            # Only stored parts make the tasks depend on the model.
            and not (has_parts and differences(wanted, frozen.settings))
        )

    def _wanted(self, frozen: FrozenPlan) -> Settings:
        known = [*self._plans.agreed(), *frozen.recorded]
        wanted = wanted_settings(self._job, known, self._output.state)
        self._refuse_disagreement(wanted)
        return wanted

    def _refuse_disagreement(self, wanted: Settings) -> None:
        for agreed in self._plans.agreed():
            if not self._job.overwrite and (differing := differences(wanted, agreed)):
                raise other_settings(self._job, differing)

    def _unfinished(self, tasks: list[Task], wanted: Settings) -> list[Task]:
        names = set(self._parts.names()) & {task.name for task in tasks}
        stored = {part.name: part for part in self._parts.load(sorted(names))}
        unfinished = []
        for task in tasks:
            if (rows := _finished_rows(task, stored.get(task.name), wanted)) is None:
                unfinished.append(task)
            self._summary.skipped += rows or 0
        return unfinished

    def _start_agreed(self, frozen: FrozenPlan, tasks: int) -> Runner:
        """The first shard to load the model settles its commit, precision and scheme for all."""
        if not self._is_agreed(frozen):
            with self._output.locks.turn():
                if not self._is_agreed(frozen):
                    runner = self._start(self._wanted(frozen), tasks)
                    self._plans.agree(runner.settings)
                    return runner
        return self._start(self._wanted(frozen), tasks)

    def _is_agreed(self, frozen: FrozenPlan) -> bool:
        return any(not differences(self._wanted(frozen), each) for each in self._plans.agreed())

    def _start(self, settings: Settings, tasks: int) -> Runner:
        runner = start_runner(self._job, settings, self._output, tasks)
        self._runner = self._running.enter_context(runner)
        return self._runner

    def _close(
        self, frozen: FrozenPlan, failures: dict[str, BatchnerError], has_written: bool
    ) -> BatchnerError | None:
        """Judge the whole output by its footers, against the newest plan's files."""
        job, output, newest = self._job, self._output, self._plans.load() or frozen
        if newest.closed_by and (newest.id == frozen.id or not has_written):
            self._summary.complete = self._parts.is_complete()
            return None
        prints = Fingerprints(output.state)
        plan = make_plan(job, output, prints, self._plans.listing(), self._plans.agreed())
        if plan.tasks:
            return None
        plan.failures.update(failures)
        accepted, parts = accepted_rows(output, plan.parts), plan.parts
        # A shard that followed an older plan may have left other columns, or rows twice.
        if repairs := repairs_needed(plan):
            repair(repairs, output)
            parts = self._parts.parts()
        problem = close_job(job, plan, parts, output, prints, accepted, self._summary)
        self._plans.close(newest, self._shard)
        return problem


def _finished_rows(task: Task, stored: Part | None, wanted: Settings) -> int | None:
    """The rows that the task's pieces gave, or None unless the stored part holds them all."""
    held = {
        (each.source.key, each.start, each.stop): each.rows
        for each in (stored.footer.segments if stored else ())
        if not differences(wanted, each.settings)
    }
    keys = [(piece.source.key, piece.start, piece.stop) for piece in task.pieces]
    return sum(held[key] for key in keys) if all(key in held for key in keys) else None
