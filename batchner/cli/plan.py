"""`batchner plan`."""

import logging
from dataclasses import asdict
from typing import Any

import click

from batchner.cli.help import Command
from batchner.cli.job_options import job_from, job_options
from batchner.cli.summary import report_inputs
from batchner.cli.terminal import say, say_json
from batchner.errors import UsageError
from batchner.printable import counted

log = logging.getLogger(__name__)


@click.command(cls=Command, example="batchner plan articles/ -o annotated --estimate")
@job_options
@click.option(
    "--estimate",
    is_flag=True,
    help="Time a short random sample here, and give the tokens, hours and output size.",
)
def plan(as_json: bool, estimate: bool, **arguments: Any) -> None:
    """Say what a run would do, and what it would cost.

    Takes the options of annotate. It also stores the list of files, so that the shards of a job
    array all work on the same ones. With --estimate it loads the model, and stores no list.
    """
    from batchner.job.estimate import estimate_of, preview_plan
    from batchner.job.pipe import is_pipe
    from batchner.job.run import fix_plan
    from batchner.job.summary import Summary

    job, summary = job_from(arguments), Summary()
    if is_pipe(job):
        raise UsageError("A pipe cannot be planned. Give files, and an output.")
    planned = (preview_plan if estimate else fix_plan)(job, summary)
    report_inputs(summary)
    for message in summary.failed.values():
        log.warning("%s", message)
    segments = [todo.segment for task in planned.tasks for todo in task.todo]
    files, done, parts = len(planned.scan.inputs), planned.done_rows(), len(planned.tasks)
    rows, size = sum(s.stop - s.start for s in segments), sum(s.size for s in segments)
    columns = {field.name: str(field.type) for field in planned.layout.inputs}
    cost = estimate_of(job, planned) if estimate else None
    if as_json:
        counts = {"files": files, "done": done, "rows": rows, "bytes": size, "parts": parts}
        say_json(
            counts | (asdict(cost) if cost else {}) | {"columns": columns, "failed": summary.failed}
        )
        return
    say(f"files      {files:,}")
    say(f"done       {counted(done, 'row')}")
    say(f"remaining  {counted(rows, 'row')}, {size / 1e6:,.1f} MB, in {counted(parts, 'part')}")
    say(f"columns    {', '.join(f'{name}: {kind}' for name, kind in columns.items())}")
    if cost:
        say(f"tokens     about {_rounded(cost.tokens)}")
        say(f"time       about {_duration(cost.hours)} on this machine")
        say(f"output     about {_rounded(cost.output_bytes / 1e6)} MB")


def _rounded(number: float) -> str:
    """To three digits, which is more than an estimate can promise."""
    return f"{float(f'{number:.3g}'):,.12g}"


def _duration(hours: float) -> str:
    if hours >= 1:
        return f"{hours:,.1f} hours"
    return f"{60 * hours:.1f} minutes" if 60 * hours >= 1 else f"{3600 * hours:.1f} s"
