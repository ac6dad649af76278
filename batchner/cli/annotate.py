"""`batchner annotate`."""

import logging
import time
from collections.abc import Collection
from itertools import islice
from typing import Any

import click

from batchner.cli.config import config_option
from batchner.cli.shared_options import (
    annotator_options,
    comma_separated,
    json_option,
    state_dir_option,
    take_options,
)
from batchner.cli.terminal import say_json
from batchner.job.summary import Summary, UnfinishedError
from batchner.options import DEFAULT_PART_ROWS

log = logging.getLogger(__name__)

_NAMES_SHOWN = 10


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    help="A folder for Parquet parts, or one file ending in .parquet.",
)
@annotator_options
@click.option("--words/--no-words", help="Also write each word with its tag.")
@click.option(
    "--text-column",
    metavar="NAME",
    help="Where the text is; a.b for a nested field.  [default: text]",
)
@click.option(
    "--output-column",
    metavar="NAME",
    default="entities",
    show_default=True,
    help="Where the entities go.",
)
@click.option(
    "--keep-columns",
    metavar="A,B",
    callback=comma_separated,
    help="Pass only these input columns through.",
)
@click.option(
    "--encoding",
    metavar="NAME",
    default="utf-8",
    show_default=True,
    help="The encoding of JSON, CSV and text files.",
)
@click.option(
    "--part-rows",
    type=click.IntRange(min=1),
    metavar="N",
    default=DEFAULT_PART_ROWS,
    show_default=True,
    help="The most rows in a part.",
)
@click.option(
    "--max-rejects",
    metavar="N|N%",
    default="0",
    show_default=True,
    help="Bad rows to accept before exiting 3.",
)
@click.option("--overwrite/--no-overwrite", help="Redo the parts whose input or settings differ.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Try only the first N rows.")
@state_dir_option
@config_option
@json_option
def annotate(as_json: bool, **arguments: Any) -> None:
    """Find the entities in files, folders or globs, and write annotated Parquet.

    Reads Parquet, JSONL, JSON, CSV, TSV and .txt files. Running the same command again does only
    what is missing.
    """
    started = time.monotonic()
    from batchner.job.request import Job
    from batchner.job.run import run_job

    job = Job(options=take_options(arguments), **arguments)
    try:
        summary = run_job(job, started)
    except UnfinishedError as error:
        _report(error.summary, as_json)
        raise
    _report(summary, as_json)
    if not summary.complete:
        log.info("The output is not complete, because of --limit. Run without it for the rest.")


def _report(summary: Summary, as_json: bool) -> None:
    _list("Removed from the input, with their annotations kept", summary.removed)
    _list("Not annotated again", [f"{a} (a copy of {b})" for a, b in summary.copies.items()])
    _list("Passed over", [f"{name} ({why})" for name, why in summary.passed_over.items()])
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
    if as_json:
        say_json(vars(summary))


def _list(heading: str, names: Collection[str]) -> None:
    if names:
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        log.warning("%s: %s%s.", heading, ", ".join(islice(names, _NAMES_SHOWN)), more)
