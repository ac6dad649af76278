"""`batchner plan`."""

import logging
from typing import Any

import click

from batchner.cli.help import Command
from batchner.cli.job_options import job_from, job_options
from batchner.cli.summary import report_inputs
from batchner.cli.terminal import say, say_json
from batchner.printable import counted

log = logging.getLogger(__name__)


@click.command(cls=Command, example="batchner plan articles/ -o annotated --estimate")
@job_options
def plan(as_json: bool, **arguments: Any) -> None:
    """Scan the inputs, say what there is to do, and fix the file list for an array of shards.

    Takes the options of annotate. It loads the model only for --estimate.
    """
    from batchner.job.run import fix_plan
    from batchner.job.summary import Summary

    planned = fix_plan(job_from(arguments), summary := Summary())
    report_inputs(summary)
    for message in summary.failed.values():
        log.warning("%s", message)
    segments = [todo.segment for task in planned.tasks for todo in task.todo]
    files, done, parts = len(planned.scan.inputs), planned.done_rows(), len(planned.tasks)
    rows, size = sum(s.stop - s.start for s in segments), sum(s.size for s in segments)
    columns = {field.name: str(field.type) for field in planned.layout.inputs}
    if as_json:
        counts = {"files": files, "done": done, "rows": rows, "bytes": size, "parts": parts}
        say_json(counts | {"columns": columns, "failed": summary.failed})
        return
    say(f"files      {files:,}")
    say(f"done       {counted(done, 'row')}")
    say(f"remaining  {counted(rows, 'row')}, {size / 1e6:,.1f} MB, in {counted(parts, 'part')}")
    say(f"columns    {', '.join(f'{name}: {kind}' for name, kind in columns.items())}")
