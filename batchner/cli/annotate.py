"""`batchner annotate`."""

import sys
import time
from typing import Any

import click

from batchner.cli.help import Command
from batchner.cli.job_options import job_from, job_options
from batchner.cli.summary import report_work, run_and_report
from batchner.errors import UsageError


@click.command(
    cls=Command,
    example="batchner annotate articles/ -o annotated --text-column title --text-column body",
)
@job_options
def annotate(as_json: bool, **arguments: Any) -> None:
    """Find entities, and write them as Parquet.

    INPUT is files, folders, globs or s3:// URLs of Parquet, Arrow, Delta, JSONL, JSON, CSV, TSV
    or .txt. Running the same command again does only what is missing.

    `annotate - -o -` reads JSONL from stdin, and writes each line to stdout with its entities.
    """
    from batchner.job.pipe import is_pipe, run_pipe
    from batchner.job.summary import UnfinishedError

    started, job = time.monotonic(), job_from(arguments)
    if not is_pipe(job):
        run_and_report(job, started, as_json)
        return
    if as_json:
        raise UsageError("--json cannot be used in a pipe, whose stdout holds the rows. Drop it.")
    try:
        report_work(job, run_pipe(job, sys.stdin.fileno(), sys.stdout.buffer, started), False)
    except UnfinishedError as error:
        report_work(job, error.summary, False)
        raise
