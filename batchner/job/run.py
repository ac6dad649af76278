"""The life of a job: plan, open, repair, run and close."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from functools import cache

import pyarrow as pa

from batchner.corpus.discover import Listing
from batchner.errors import BatchnerError, UsageError
from batchner.job.history import History
from batchner.job.plan import Plan, Repair, make_plan
from batchner.job.rejects import judge_rejects
from batchner.job.request import Job, Shard
from batchner.job.scan import Scanner
from batchner.job.settings import outdated, read_options, wanted_settings
from batchner.job.shards import Array, Share, list_inputs, team_of
from batchner.job.summary import Summary, UnfinishedError
from batchner.job.workers.pool import Pool
from batchner.options import Options
from batchner.output.footer import Part, Settings
from batchner.output.location import Output
from batchner.progress import Progress

log = logging.getLogger(__name__)

# Parts are swapped in together, so that the folder is of two schemas for a moment only.
_PARTS_PER_SWAP = 512
_FAILURES_SHOWN = 20


def run_job(job: Job, started: float | None = None) -> Summary:
    """Annotate what the output still lacks. `started` is a `time.monotonic()` to count from."""
    started = time.monotonic() if started is None else started
    output, summary = Output(job.output, job.state_dir), Summary()
    team = team_of(job, output)
    pool = Pool(job, output)
    with _holding(job, output, team.listing, shared=bool(job.shard)), closing(pool):
        share = None
        while share is None:
            with team.turn_to_open() as is_my_turn:
                if is_my_turn:
                    plan = plan_for(job, output, team.listing())
                    _open(plan, output, summary)
                    # Before any stored row is dropped, in case the model does not load.
                    settings = pool.start(plan.settings, len(plan.tasks))
                    _repair(plan.repairs, output)
                    summary.dropped = plan.dropped
                    team.post(plan, settings)
            share = team.share()

        settings = pool.start(share.settings, len(share.tasks))
        summary.startup_seconds = time.monotonic() - started
        failures = share.failures | _work(pool, share, summary)

        problem = None
        with team.turn_to_close(has_written=bool(share.tasks)) as is_my_turn:
            if is_my_turn:
                plan = share.final or plan_for(job, output, team.listing(), settings, failures)
                failures = plan.failures
                problem = _close(job, plan, output, summary)
            else:
                summary.complete = output.store.is_complete()
            team.leave(has_closed=is_my_turn and not plan.tasks, has_failed=bool(failures))

    summary.note_failures(failures)
    summary.seconds = time.monotonic() - started
    if problem := failure_of(failures.values()) or problem:
        raise UnfinishedError(problem, summary)
    return summary


def fix_plan(job: Job, summary: Summary) -> Plan:
    """Plan and open a job for the shards that follow. Files that fail are only noted."""
    output = Output(job.output, job.state_dir)
    array = Array(job, output, Shard(0, 1))
    listing = cache(lambda: list_inputs(job, output, output.is_begun()))
    with _holding(job, output, listing, shared=True), output.locks.turn(lambda: True):
        # A call that says nothing of the model leaves judging it to the shards.
        is_silent = job.options == Options() and not job.overwrite
        plan = plan_for(job, output, listing(), as_recorded=is_silent)
        _open(plan, output, summary)
        array.fix(listing())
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
    log.info("Scanning the inputs.")
    return output.writing(job.inputs, lambda: (file.path for file in listing().files), shared)


def _open(plan: Plan, output: Output, summary: Summary) -> None:
    """Say what the plan found, and withdraw the claim to be complete."""
    summary.note_inputs(plan)
    output.state.save("manifest", plan.manifest)
    if plan.repairs or not plan.is_complete:
        output.store.mark_incomplete()


def _repair(repairs: Sequence[Repair], output: Output) -> None:
    store = output.store

    def rows(old: Part | None, new: Part) -> pa.Table:
        layout = new.footer.layout
        if old is None or not new.footer.segments:
            return layout.schema.empty_table()
        table = layout.adopt(store.read(old), old.footer.layout)
        return pa.concat_tables(old.cut(table, new.footer.segments))

    for repair in repairs:
        if repair.old and not repair.new:
            store.delete(repair.old)
    staying = [(repair.old, repair.new) for repair in repairs if repair.new]
    for first in range(0, len(staying), _PARTS_PER_SWAP):
        store.publish((new, rows(old, new)) for old, new in staying[first:][:_PARTS_PER_SWAP])


def _work(pool: Pool, share: Share, summary: Summary) -> dict[str, BatchnerError]:
    """Returns, by path, the files that failed."""
    summary.skipped = share.done_rows
    if not share.tasks:
        return {}
    segments = [todo.segment for task in share.tasks for todo in task.todo]
    documents = round(sum((s.stop - s.start) * (s.sample or 1) for s in segments))
    progress = Progress(sum(segment.size for segment in segments), documents)
    with closing(pool), closing(progress):
        outcome = pool.run(share.tasks, share.layout, progress.advance)
    summary.note_counts(outcome.counts)
    return outcome.failures


def _close(job: Job, plan: Plan, output: Output, summary: Summary) -> BatchnerError | None:
    """Judge the output by a plan made after the work, and mark it complete if it is."""
    problem = None
    if not plan.tasks:
        _repair(plan.repairs, output)
        problem = judge_rejects(job, plan, output, summary)
    elif not (job.shard or plan.failures):
        problem = BatchnerError(
            f"Parts that were written are missing from {job.output}. Check that every machine "
            "sees the same storage there and that nothing removes files, and run again."
        )
    output.state.save("manifest", plan.manifest)
    summary.complete = plan.is_complete and problem is None
    output.store.finish(summary.complete)
    return problem
