"""The job from start to end, on this machine."""

import logging
import time
from contextlib import closing
from typing import TYPE_CHECKING

from batchner.corpus.output.footer import Settings
from batchner.corpus.output.location import Output
from batchner.errors import UsageError
from batchner.job.closing import accepted_rows, close_job, restore_rejects
from batchner.job.fingerprints import Fingerprints
from batchner.job.plan import Plan, make_plan
from batchner.job.progress import Progress
from batchner.job.repair import repair, repairs_needed
from batchner.job.request import Job
from batchner.job.settings import annotator_options, settled_by
from batchner.job.shard import run_shard
from batchner.job.status import note_inputs
from batchner.job.summary import Summary, UnfinishedError

if TYPE_CHECKING:
    from batchner.annotator import Annotator

log = logging.getLogger(__name__)


def run_job(job: Job, started: float | None = None) -> Summary:
    """Annotate what the output still lacks. `started` is a `time.monotonic()` to count from."""
    started = time.monotonic() if started is None else started
    output = Output(job.output, job.state_dir)
    output.refuse_to_cover(job.inputs)
    with output.writing():
        prints = Fingerprints(output.state)
        plan = make_plan(job, output, prints)
        prints.save()
        summary = _opening_summary(plan)
        accepted = accepted_rows(output, plan.parts)
        repairs, parts = repairs_needed(plan), plan.parts
        note_inputs(plan, output)
        if plan.tasks or repairs or plan.failures or plan.is_cut_short:
            output.state.save("accepted", accepted)
            output.store.mark_incomplete()

        # Before any stored row is dropped, in case the model does not load.
        annotator = _load_annotator(job, plan.settings) if plan.tasks else None
        summary.startup_seconds = time.monotonic() - started
        repair(repairs, output)
        if annotator is not None:
            _annotate(plan, annotator, output, summary)
        if plan.tasks or repairs:
            parts = output.store.parts()
        restore_rejects(plan, parts, output, prints)
        problem = close_job(job, plan, parts, output, accepted, summary)
        if summary.failed:
            note_inputs(plan, output)
    summary.seconds = time.monotonic() - started
    if problem is not None:
        raise UnfinishedError(problem, summary)
    return summary


def _opening_summary(plan: Plan) -> Summary:
    gone = [entry.segment.source for entry in plan.kept if entry.input is None]
    return Summary(
        skipped=sum(entry.segment.rows for entry in plan.kept if entry.input is not None),
        removed=list({s.id: s.name for s in gone if s.path not in plan.failures}.values()),
        copies=plan.copies,
        passed_over=dict(plan.passed_over),
    )


def _load_annotator(job: Job, settings: Settings) -> "Annotator":
    from batchner.annotator import Annotator
    from batchner.model.hardware import gpu_count

    if settings.device == "cuda" and job.options.device == "auto" and not gpu_count():
        raise UsageError(
            f"The output {job.output} was begun on a GPU, and torch finds none now. "
            "Check the driver, or add --device cpu to go on without one."
        )
    annotator = Annotator(**annotator_options(settings))
    chosen = annotator.options
    log.info(
        "%s on %s in %s (%s), scheme %s, windows of %d tokens",
        chosen.model,
        chosen.device,
        chosen.precision,
        annotator.tagger.engine,
        chosen.scheme,
        chosen.window,
    )
    return annotator


def _annotate(plan: Plan, annotator: "Annotator", output: Output, summary: Summary) -> None:
    pieces = [piece for task in plan.tasks for piece in task.pieces]
    settings = settled_by(annotator, plan.settings)
    progress = Progress(sum(p.size for p in pieces), sum(p.stop - p.start for p in pieces))
    with closing(progress):
        outcome = run_shard(plan.tasks, plan.layout, settings, annotator, output, progress.advance)
    vars(summary).update(outcome.counts)
    plan.failures.update(outcome.failures)
