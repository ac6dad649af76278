"""The life of a job: open it, work on it, and close it."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import cache, partial

from batchner.corpus.discover import Listing
from batchner.errors import BatchnerError, UsageError
from batchner.job.board import Board
from batchner.job.history import History
from batchner.job.plan import Plan, make_plan
from batchner.job.rejects import judge_rejects
from batchner.job.repairs import make_repairs
from batchner.job.request import Job
from batchner.job.scan import Scanner, list_inputs
from batchner.job.settings import outdated, read_options, wanted_settings
from batchner.job.shards import Array
from batchner.job.summary import Summary, UnfinishedError
from batchner.job.team import Alone, Share
from batchner.job.workers.pool import Pool
from batchner.options import Options
from batchner.output.footer import Settings
from batchner.output.location import Output
from batchner.progress import Progress

log = logging.getLogger(__name__)

_FAILURES_SHOWN = 20


def run_job(job: Job, started: float | None = None) -> Summary:
    """Annotate what the output still lacks. `started` is a `time.monotonic()` to count from."""
    output = Output(job.output, job.state_dir)
    started = time.monotonic() if started is None else started
    listing = cache(partial(list_inputs, job, output))
    with _holding(job, output, listing, shared=bool(job.shard)):
        if job.product.is_private:
            job = replace(job, salt=_salt(output, listing))
        team = Array(job, output, job.shard) if job.shard else Alone(output, listing())
        run = _Run(job, output, started)
        with closing(run.pool):
            share = team.start(run.open)
            run.work(share)
            team.finish(run.close, has_failed=bool(run.failures))
        is_complete = output.store.is_complete()
    return run.outcome(is_complete)


class _Run:
    """The steps of one process. In an array, only one shard opens the job, and one closes it."""

    _settings: Settings

    def __init__(self, job: Job, output: Output, started: float) -> None:
        self._job, self._output, self._started = job, output, started
        self._summary, self.pool = Summary(), Pool(job, output)
        #: By path, the files that failed; and what else keeps the output from being complete.
        self.failures: dict[str, BatchnerError] = {}
        self._problem: BatchnerError | None = None
        #: A plan that changes nothing, and so describes the output at the end as well.
        self._idle_plan: Plan | None = None

    def open(self, listing: Listing) -> Plan:
        """Plan, load the models, and make the repairs."""
        plan = plan_for(self._job, self._output, listing)
        _announce(plan, self._output, self._summary)
        # Before any stored row is dropped, in case the model does not load.
        settings = self.pool.start(plan.settings, len(plan.tasks))
        make_repairs(plan.repairs, self._output.store)
        self._summary.dropped = plan.dropped_rows
        if not (plan.tasks or plan.repairs or self._job.shard):
            self._idle_plan = plan
        return replace(plan, settings=settings)

    def work(self, share: Share) -> None:
        self._settings = self.pool.start(share.settings, len(share.tasks))
        self._summary.startup_seconds = time.monotonic() - self._started
        self._summary.skipped, self.failures = share.done_rows, share.failures
        if not share.tasks:
            return
        segments = [todo.segment for task in share.tasks for todo in task.todo]
        documents = round(sum((s.stop - s.start) * (s.sample or 1) for s in segments))
        progress = Progress(sum(segment.size for segment in segments), documents)
        with closing(self.pool), closing(progress):
            outcome = self.pool.run(share.tasks, share.layout, progress.advance)
        self._summary.note_counts(outcome.counts)
        self.failures = share.failures | outcome.failures

    def close(self, listing: Listing) -> Plan:
        """Plan again, and mark the output complete if nothing is left to do."""
        job, output = self._job, self._output
        plan = self._idle_plan or plan_for(job, output, listing, self._settings, self.failures)
        self.failures = plan.failures
        if not plan.tasks:
            make_repairs(plan.repairs, output.store)
            self._problem = judge_rejects(job, plan, output, self._summary)
        elif not (job.shard or plan.failures):
            self._problem = BatchnerError(
                f"Parts that were written are missing from {job.output}. Check that every machine "
                "sees the same storage there and that nothing removes files, and run again."
            )
        output.state.save("manifest", plan.manifest)
        output.store.finish(is_complete=plan.is_complete and self._problem is None)
        return plan

    def outcome(self, is_complete: bool) -> Summary:
        summary = self._summary
        summary.complete = is_complete
        summary.note_failures(self.failures)
        summary.seconds = time.monotonic() - self._started
        if problem := failure_of(self.failures.values()) or self._problem:
            raise UnfinishedError(problem, summary)
        return summary


def fix_plan(job: Job, summary: Summary) -> Plan:
    """Plan a job, and fix its files for the shards that follow. Files that fail are only noted."""
    output = Output(job.output, job.state_dir)
    listing = cache(partial(list_inputs, job, output))
    with _holding(job, output, listing, shared=True), output.locks.turn(lambda: True):
        # A call that says nothing of the model leaves judging it to the shards.
        is_silent = job.options == Options() and not job.overwrite
        plan = plan_for(job, output, listing(), as_recorded=is_silent)
        _announce(plan, output, summary)
        Board(job, output).fix_listing(listing())
    if not plan.tasks and (problem := failure_of(plan.failures.values())):
        raise problem
    summary.note_failures(plan.failures)
    return plan


def plan_for(
    job: Job,
    output: Output,
    listing: Listing,
    settings: Settings | None = None,
    failures: Mapping[str, BatchnerError] | None = None,
    as_recorded: bool = False,
) -> Plan:
    """Gather what a plan is made from. After its work, a run gives its settings and failures."""
    history = History.of(output)
    scanner = Scanner(job, output, history)
    scan = scanner.identify(listing)
    scan.failures.update(failures or {})
    if settings is None:
        # An --overwrite leaves its settings in the rows whose source is present, so those lead.
        held = history.sources.holders(scan.inputs)
        segments = sorted(history.segments, key=lambda s: s.source.content.key not in held)
        recorded = list(dict.fromkeys(segment.settings for segment in segments))
        is_given = as_recorded and recorded
        settings = recorded[0] if is_given else wanted_settings(job, recorded, output.state)
    unfinished = history.unfinished(outdated(job, settings))
    scanner.survey(scan, read_options(job, settings), unfinished)
    return make_plan(job, settings, scan, history)


def failure_of(errors: Iterable[BatchnerError]) -> BatchnerError | None:
    """One error for many files. It is worth a retry if any of them is."""
    errors = list(errors)
    kind = UsageError if all(isinstance(e, UsageError) for e in errors) else BatchnerError
    lines = list(dict.fromkeys(map(str, errors)))
    if len(lines) > _FAILURES_SHOWN:
        more = len(lines) - _FAILURES_SHOWN
        lines[_FAILURES_SHOWN:] = [f"More files failed: {more:,}. --json lists them."]
    return kind("\n".join(lines)) if lines else None


def _holding(
    job: Job, output: Output, listing: Callable[[], Listing], shared: bool
) -> AbstractContextManager[None]:
    if shared and output.is_file:
        raise UsageError(
            f"The output {output.path} is one file, which shards cannot share. "
            "Give a folder: a name that does not end in .parquet."
        )
    log.info("Scanning the inputs.")
    return output.writing(job.inputs, lambda: (file.path for file in listing().files), shared)


def _salt(output: Output, listing: Callable[[], Listing]) -> str:
    """Of shards that start together, only one makes it. Stored rows need the one that they had."""
    with output.locks.turn(lambda: not output.state.salt()) as is_missing:
        if is_missing and not History.of(output).segments:
            output.state.make_salt(file.path for file in listing().files)
    return output.state.salt()


def _announce(plan: Plan, output: Output, summary: Summary) -> None:
    """Say what the plan found, and withdraw the claim to be complete."""
    summary.note_inputs(plan)
    output.state.save("manifest", plan.manifest)
    if plan.repairs or not plan.is_complete:
        output.store.mark_incomplete()
