"""The life of a job: open it, work on it, and close it."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import islice

from msgspec import structs

from batchner.corpus.discover import Listing
from batchner.corpus.read import RowReader, survey
from batchner.errors import BatchnerError, TooManyRejectsError, UsageError
from batchner.job import audit
from batchner.job.history import History
from batchner.job.plan import Plan, make_plan
from batchner.job.request import Job
from batchner.job.scan import Scanner, list_inputs
from batchner.job.settings import outdated, wanted_settings
from batchner.job.shards import Alone, Array, Board, Share
from batchner.job.summary import Summary, UnfinishedError
from batchner.job.tasks import make_repairs
from batchner.job.workers import Pool
from batchner.options import Options
from batchner.output.footer import Segment, Settings
from batchner.output.location import Output
from batchner.progress import Progress

log = logging.getLogger(__name__)
_FAILURES_SHOWN = 20
_FILES_SHOWN = 10
_survey_once = lru_cache(maxsize=1)(survey)


def run_job(job: Job, started: float | None = None) -> Summary:
    """Annotate what the output still lacks. `started` is a `time.monotonic()` to count from."""
    output = job.open_output()
    started = time.monotonic() if started is None else started
    with _holding(job, output, shared=bool(job.shard)) as listing:
        if job.privacy.is_private:
            job = replace(job, salt=_salt(output, listing))
        team = Array(job, output, job.shard) if job.shard else Alone(output, listing())
        run = _Run(job, output, started)
        with closing(run.pool):
            share = team.start(run.open)
            run.work(share)
            team.finish(run.close, has_failed=bool(run.failures))
        is_complete = output.store.is_complete()
    return run.summary(is_complete)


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
        self._summary.note_inputs(plan)
        _announce(plan, self._output)
        # Before any stored row is dropped, in case the model does not load.
        settings = self.pool.start(plan.settings, len(plan.tasks))
        self._repair(plan)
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
            self._repair(plan)
            self._problem = _judge_rejects(job, plan, output, self._summary)
        elif not (job.shard or plan.failures):
            self._problem = BatchnerError(
                f"Parts that were written are missing from {job.output}. Check that every machine "
                "sees the same storage there and that nothing removes files, and run again."
            )
        output.state.save("manifest", plan.manifest)
        is_complete = plan.is_complete and self._problem is None
        if output.audit:
            output.audit.store.finish(is_complete)
        output.store.finish(is_complete)
        return plan

    def _repair(self, plan: Plan) -> None:
        if self._output.audit:
            audit.follow(self._output.audit, plan)
        make_repairs(plan.repairs, self._output.store)

    def summary(self, is_complete: bool) -> Summary:
        summary = self._summary
        summary.complete, summary.device_warning = is_complete, self.pool.device_warning
        summary.note_failures(self.failures)
        summary.seconds = time.monotonic() - self._started
        if problem := _failure_of(self.failures.values()) or self._problem:
            raise UnfinishedError(problem, summary)
        return summary


def fix_plan(job: Job) -> tuple[Plan, Summary]:
    """Plan a job, and fix its files for the shards that follow."""
    output = job.open_output()
    with _holding(job, output, shared=True) as listing, output.locks.turn(lambda: True):
        # A call that says nothing of the model leaves judging it to the shards.
        is_silent = job.options == Options() and not job.overwrite
        plan = plan_for(job, output, listing(), as_recorded=is_silent)
        _announce(plan, output)
        Board(job, output).fix_listing(listing())
    return plan, _summary_of(plan)


def preview_plan(job: Job) -> tuple[Plan, Summary]:
    """The plan that a run would make now. It changes no output, and binds no later run."""
    output = job.open_output()
    log.info("Scanning the inputs.")
    listing = list_inputs(job, output)
    paths = [file.path for file in listing.files]
    with output.writing(job.inputs, lambda: paths, shared=output.is_begun()):
        plan = plan_for(job, output, listing)
    return plan, _summary_of(plan)


def _summary_of(plan: Plan) -> Summary:
    """Files that fail are only noted, as long as there is other work."""
    if not plan.tasks and (problem := _failure_of(plan.failures.values())):
        raise problem
    summary = Summary()
    summary.note_inputs(plan)
    summary.note_failures(plan.failures)
    return summary


def plan_for(
    job: Job,
    output: Output,
    listing: Listing,
    settings: Settings | None = None,
    failures: Mapping[str, BatchnerError] | None = None,
    as_recorded: bool = False,
) -> Plan:
    """Gather what a plan is made from. After its work, a run gives its settings and failures."""
    history = History(*output.records(listing.files, job.overwrite), output.store.is_complete())
    scanner = Scanner(job, output.state, history)
    scan = scanner.identify(listing)
    scan.failures.update(failures or {})
    if settings is None:
        # An --overwrite leaves its settings in the rows whose source is present, so those lead.
        held = scan.holders(history.sources)
        segments = sorted(history.segments, key=lambda s: s.source.content.key not in held)
        recorded = list(dict.fromkeys(segment.settings for segment in segments))
        is_given = as_recorded and recorded
        settings = recorded[0] if is_given else wanted_settings(job, recorded, output.state)
    has_other_settings = outdated(job, settings)
    unaudited = audit.lacking(output.audit, history.parts, settings) if output.audit else set()

    def is_outdated(segment: Segment) -> bool:
        return has_other_settings(segment) or (segment.source.id, segment.start) in unaudited

    unfinished = history.unfinished(is_outdated)
    scan = scanner.survey(scan, settings.read_options(), unfinished)
    return make_plan(job, settings, scan, history, is_outdated)


def _failure_of(errors: Iterable[BatchnerError]) -> BatchnerError | None:
    """One error for many files. It is worth a retry if any of them is."""
    if not (errors := list(errors)):
        return None
    kind = UsageError if all(isinstance(e, UsageError) for e in errors) else BatchnerError
    shown = list({str(error): error for error in errors}.values())
    if (more := len(shown) - _FAILURES_SHOWN) > 0:
        shown[_FAILURES_SHOWN:] = [kind(f"More files failed: {more:,}. --json lists them.")]
    return kind("\n".join(map(str, shown)), "\n".join(error.sealed for error in shown))


@contextmanager
def _holding(job: Job, output: Output, shared: bool) -> Iterator[Callable[[], Listing]]:
    """Gives the inputs, listed at the first call: a shard that joins a plan may never need them."""
    if single := next((each for each in output.with_audit if shared and each.is_file), None):
        raise UsageError(
            f"The output {single.path} is one file, which shards cannot share. "
            "Give a folder: a name that does not end in .parquet."
        )
    log.info("Scanning the inputs.")
    listing = cache(partial(list_inputs, job, output))
    with ExitStack() as held:
        for each in output.with_audit:
            held.enter_context(
                each.writing(job.inputs, lambda: (f.path for f in listing().files), shared)
            )
        yield listing


def _salt(output: Output, listing: Callable[[], Listing]) -> str:
    """Of shards that start together, only one makes it. Stored rows need the one that they had."""
    with output.locks.turn(lambda: not output.state.salt()) as is_missing:
        if is_missing and not History.of(output).segments:
            output.state.make_salt(file.path for file in listing().files)
    return output.state.salt()


def _announce(plan: Plan, output: Output) -> None:
    """Store what the plan found, and withdraw the claim to be complete."""
    output.state.save("manifest", plan.manifest)
    if plan.repairs or not plan.is_complete:
        output.store.mark_incomplete()


def _judge_rejects(job: Job, plan: Plan, output: Output, summary: Summary) -> BatchnerError | None:
    """Count those that no complete run has accepted. Returns the error if they are too many."""
    segments = [segment for kept in plan.kept.values() for segment in kept]
    for segment in filter(plan.is_held, output.rejects.missing(segments)):
        _restore_rejects(job, plan, segment, output)
    output.rejects.keep_only(segments)

    records, fresh = 0, []
    # The rejects of a file that is gone can no longer be mended.
    for segment in filter(plan.is_held, segments):
        first = max(segment.start, plan.manifest.accepted.get(segment.source.id, 0))
        records += max(segment.stop - first, 0)
        fresh += [(segment, index) for index, row in enumerate(segment.rejected) if row >= first]
    summary.rejected = len(fresh)
    summary.rejected_total = sum(len(segment.rejected) for segment in segments)
    if job.allows(len(fresh), records):
        return None
    lines = [
        f"Rejected rows: {len(fresh):,}, more than --max-rejects {job.max_rejects} allows. They "
        f"are listed in {output.rejects.folder}. Run again with a higher --max-rejects, or mend "
        "the input and add --overwrite.",
        *_examples(fresh, plan, output),
    ]
    return TooManyRejectsError("\n".join(lines))


def _examples(rejects: Sequence[tuple[Segment, int]], plan: Plan, output: Output) -> Iterator[str]:
    """The first of each file. The list that a private job stores names no file."""
    firsts: dict[str, tuple[Segment, int]] = {}
    for segment, index in rejects:
        firsts.setdefault(plan.file_of(segment).path, (segment, index))
    for path, (segment, index) in islice(firsts.items(), _FILES_SHOWN):
        for each in output.rejects.index(segment)[index : index + 1]:
            yield f"{structs.replace(each, file=path).place}: {each.reason}"
    if len(firsts) > _FILES_SHOWN:
        yield f"More files have rejects: {len(firsts) - _FILES_SHOWN:,}."


def _restore_rejects(job: Job, plan: Plan, segment: Segment, output: Output) -> None:
    """Read again those that were lost with the state folder."""
    file = plan.file_of(segment)
    options = segment.settings.read_options()
    with suppress(BatchnerError):
        found = _survey_once(file, options, segment.source.dialect)
        with RowReader(file, found, plan.layout.inputs, options) as reader:
            rejects = [
                r for chunk in reader.read(segment.start, segment.stop) for r in chunk.rejects
            ]
        output.rejects.write(segment, file, rejects, job.privacy.keeps_rejected_bytes)
