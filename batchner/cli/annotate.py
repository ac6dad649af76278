"""`batchner annotate`."""

import logging
import time
from collections.abc import Collection
from itertools import islice
from typing import Any

import click

from batchner.cli.job_options import job_from, job_options
from batchner.cli.terminal import say_json
from batchner.job.summary import Summary, UnfinishedError

log = logging.getLogger(__name__)

_NAMES_SHOWN = 10


@click.command()
@job_options
def annotate(as_json: bool, **arguments: Any) -> None:
    """Find the entities in files, folders, globs or s3:// URLs, and write annotated Parquet.

    Reads Parquet, JSONL, JSON, CSV, TSV and .txt files. Running the same command again does only
    what is missing.
    """
    started = time.monotonic()
    from batchner.job.run import run_job

    job = job_from(arguments)
    try:
        summary = run_job(job, started)
    except UnfinishedError as error:
        _report(error.summary, as_json)
        raise
    _report(summary, as_json)
    if job.shard and not summary.complete:
        log.info("Shard %d/%d is done. The output is not complete yet.", *job.shard)
    elif not summary.complete:
        log.info("The output is not complete, because of --limit. Run without it for the rest.")


def report_inputs(summary: Summary) -> None:
    _list("Removed from the input, with their annotations kept", summary.removed)
    _list("Not annotated again", [f"{a} (a copy of {b})" for a, b in summary.copies.items()])
    _list("Passed over", [f"{name} ({why})" for name, why in summary.passed_over.items()])


def _report(summary: Summary, as_json: bool) -> None:
    report_inputs(summary)
    line = f"Annotated {summary.documents:,} documents in {summary.seconds:.1f} s"
    if summary.documents:
        rate = summary.tokens / (summary.seconds - summary.startup_seconds)
        line += f": {summary.entities:,} entities, {rate:,.0f} tokens/s after start-up"
    notes = {
        "already done": summary.skipped,
        "rejected": summary.rejected,
        "with null text": summary.null_text,
        "with a lone surrogate replaced": summary.repaired,
    }
    log.info("%s.", "; ".join([line, *(f"{n:,} {what}" for what, n in notes.items() if n)]))
    if summary.agreement is not None:
        log.info(
            f"Agreement with the full model at its default precision: {summary.agreement:.1%}, "
            f"on a random sample with {summary.agreement_spans:,} entities."
        )
    if as_json:
        say_json(vars(summary))


def _list(heading: str, names: Collection[str]) -> None:
    if names:
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        log.warning("%s: %s%s.", heading, ", ".join(islice(names, _NAMES_SHOWN)), more)
