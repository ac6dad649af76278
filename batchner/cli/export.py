"""`batchner export`."""

import logging
from typing import Any

import click

from batchner.cli.help import Command
from batchner.cli.selection_options import selection_in, selection_options
from batchner.cli.shared_options import json_option, state_dir_option
from batchner.cli.terminal import say_json
from batchner.errors import UsageError
from batchner.printable import counted

log = logging.getLogger(__name__)


@click.command(cls=Command, example="batchner export out -o people.csv --types PER")
@click.argument("output", metavar="OUT")
@click.option(
    "-o", "--output", "name", required=True, metavar="FILE", help="Where to write; - for a pipe."
)
@click.option(
    "--format",
    type=click.Choice(("entities", "jsonl", "conll", "doccano", "label-studio")),
    help="[default: by FILE's ending; .csv and .parquet mean entities]",
)
@click.option(
    "--least-sure",
    type=click.IntRange(min=1),
    metavar="N",
    help="Only the N documents most worth correcting, each with all its entities.",
)
@selection_options
@click.option("--overwrite", is_flag=True, help="Replace FILE even if it is not an earlier export.")
@state_dir_option
@json_option
def export(
    output: str,
    name: str,
    format: str | None,
    least_sure: int | None,
    overwrite: bool,
    state_dir: str | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Write entities as a table, or documents for correcting.

    The format entities has a row for each entity, with its sentence. The others hold whole texts:
    there --types and --min-score drop entities, while --match and --max-score only choose the
    documents.
    """
    log.info("Reading %s.", output)
    from batchner.export.export import Export
    from batchner.export.target import STDOUT, Target
    from batchner.report.stored import Stored

    if as_json and name == STDOUT:
        raise UsageError("--json and -o - both write to stdout. Leave one out.")
    stored = Stored(output, state_dir)
    target = Target.check(name, format, stored, overwrite)
    job = Export(stored, target, selection_in(arguments), least_sure)
    stored.warn_if_incomplete()
    target.publish(job.write, stored)
    documents = counted(job.counts["documents"], "document")
    entities = counted(job.counts["entities"], "entity", "entities")
    written = documents if stored.is_redacted else f"{entities} in {documents}"
    log.info("Wrote %s: %s.", "to stdout" if name == STDOUT else name, written)
    if as_json:
        say_json({"format": target.format, **job.counts})
