"""The job from start to end."""

import time
from contextlib import ExitStack

from batchner.errors import BatchnerError
from batchner.job.array.array_shard import ArrayShard
from batchner.job.array.frozen import PlanStore
from batchner.job.closing import accepted_rows, close_job
from batchner.job.opening import describe_inputs, open_job
from batchner.job.planning.fingerprints import Fingerprints
from batchner.job.planning.plan import make_plan
from batchner.job.planning.repair import repair
from batchner.job.request import Job
from batchner.job.runners import carry_out, start_runner
from batchner.job.status import note_inputs
from batchner.job.summary import Summary, UnfinishedError
from batchner.output.location import Output


def run_job(job: Job, started: float | None = None) -> Summary:
    """Annotate what the output still lacks. `started` is a `time.monotonic()` to count from."""
    started = time.monotonic() if started is None else started
    output, summary = Output(job.output, job.state_dir), Summary()
    output.refuse_to_cover(job.inputs)
    shard = job.shard and ArrayShard(job, job.shard, output, summary)
    with output.writing(shared=shard is not None):
        problem = shard.run(started) if shard else _run_alone(job, output, summary, started)
    summary.seconds = time.monotonic() - started
    if problem is not None:
        raise UnfinishedError(problem, summary)
    return summary


def _run_alone(job: Job, output: Output, summary: Summary, started: float) -> BatchnerError | None:
    prints, plans = Fingerprints(output.state), PlanStore(output.state)
    plan = make_plan(job, output, prints)
    describe_inputs(plan, summary)
    summary.skipped = plan.done_rows
    accepted, parts = accepted_rows(output, plan.parts), plan.parts
    repairs = open_job(plan, output)
    with ExitStack() as running:
        # Before any stored row is dropped, in case the model does not load.
        if plan.tasks:
            runner = running.enter_context(
                start_runner(job, plan.settings, output, len(plan.tasks))
            )
        summary.note_startup(started)
        plans.discard()
        repair(repairs, output)
        if plan.tasks:
            plan.failures.update(carry_out(runner, plan.tasks, plan.layout, summary))
    if plan.tasks or repairs:
        parts = output.store.parts()
    problem = close_job(job, plan, parts, output, prints, accepted, summary)
    if summary.failed:
        note_inputs(plan, output)
    if not (problem or summary.complete or plan.is_cut_short):
        return BatchnerError(
            f"Parts that were written are missing from {job.output}. Check that every machine "
            "sees the same storage there and that nothing removes files, and run again."
        )
    return problem
