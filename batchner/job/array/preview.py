"""Planning without annotating: the scan that the shards of an array then share."""

from dataclasses import dataclass

from batchner.job.array.array_shard import part_folder
from batchner.job.array.frozen import PlanStore
from batchner.job.closing import failure_of
from batchner.job.opening import describe_inputs, open_job
from batchner.job.planning.fingerprints import Fingerprints
from batchner.job.planning.plan import make_plan
from batchner.job.request import Job
from batchner.job.summary import Summary
from batchner.options import Options
from batchner.output.location import Output


@dataclass(frozen=True)
class Preview:
    files: int
    done: int
    #: What is left to do: records, their decompressed bytes, and parts.
    rows: int
    bytes: int
    parts: int
    columns: dict[str, str]


def freeze_plan(job: Job, summary: Summary) -> Preview:
    """Files that fail must not hold up the others, so they are only noted, in `summary`."""
    output = Output(job.output, job.state_dir)
    output.refuse_to_cover(job.inputs)
    part_folder(output)
    with output.writing(shared=True), output.locks.turn():
        # A call that says nothing of the model leaves judging it to the shards.
        as_recorded = job.options == Options() and not job.overwrite
        plan = make_plan(job, output, Fingerprints(output.state), as_recorded=as_recorded)
        repairs = open_job(plan, output)
        PlanStore(output.state).freeze(job, plan, is_fixed=True, needs_repairs=bool(repairs))
    if plan.failures and not plan.tasks:
        raise failure_of(list(plan.failures.values()))
    describe_inputs(plan, summary)
    summary.note_failures(plan.failures)
    pieces = [piece for task in plan.tasks for piece in task.pieces]
    return Preview(
        files=len(plan.inputs),
        done=plan.done_rows,
        rows=sum(piece.stop - piece.start for piece in pieces),
        bytes=round(sum(piece.size for piece in pieces)),
        parts=len(plan.tasks),
        columns={field.name: str(field.type) for field in plan.layout.input_schema},
    )
