"""`batchner plan`."""

import logging
from typing import Any

import click

from batchner.cli.annotate import report_inputs
from batchner.cli.job_options import job_from, job_options
from batchner.cli.terminal import say, say_json
from batchner.job.summary import Summary

log = logging.getLogger(__name__)


@click.command()
@job_options
def plan(as_json: bool, **arguments: Any) -> None:
    """Scan the inputs once, and fix the file list and the columns for all shards.

    Takes the options of annotate, and does not load the model.
    """
    from batchner.job.array.preview import freeze_plan

    found = freeze_plan(job_from(arguments), summary := Summary())
    report_inputs(summary)
    for message in summary.failed.values():
        log.warning("%s", message)
    if as_json:
        say_json(vars(found) | {"failed": summary.failed})
        return
    say(f"files      {found.files:,}")
    say(f"done       {found.done:,} rows")
    say(f"remaining  {found.rows:,} rows, {found.bytes / 1e6:,.1f} MB, in {found.parts:,} parts")
    say(f"columns    {', '.join(f'{name}: {kind}' for name, kind in found.columns.items())}")
