"""`batchner report`."""

import logging

import click

from batchner.cli.help import Command
from batchner.cli.shared_options import json_option, state_dir_option
from batchner.cli.terminal import say_json
from batchner.printable import counted

log = logging.getLogger(__name__)


@click.command(cls=Command, example="batchner report out -o report.html")
@click.argument("output", metavar="OUT")
@click.option(
    "-o",
    "--output",
    "page",
    default="report.html",
    show_default=True,
    metavar="REPORT.html",
    help="Where the page goes.",
)
@state_dir_option
@json_option
def report(output: str, page: str, state_dir: str | None, as_json: bool) -> None:
    """Describe OUT in one HTML page that works offline.

    It has totals, the commonest entities of each type, scores and lengths, sample documents, the
    least confident entities, rejects, and the model and options.
    """
    log.info("Reading %s.", output)
    from batchner.job.status import read_status
    from batchner.report.overview import build_overview
    from batchner.report.pages import check_page, report_page, save_page
    from batchner.report.stored import Stored

    stored = Stored(output, state_dir)
    path = check_page(page, stored.output)
    overview = build_overview(stored, read_status(output, state_dir))
    save_page(report_page(overview), path, stored.files)
    documents, figures = overview.status.done, overview.statistics
    entities = counted(figures.entities, "entity", "entities")
    log.info("Wrote %s: %s in %s.", page, entities, counted(documents, "document"))
    if overview.vocabulary_warning:
        log.warning("%s", overview.vocabulary_warning)
    if as_json:
        types = {
            each.label: {
                "entities": each.count,
                "distinct": each.distinct,
                "mean_score": each.mean_score,
                "commonest": dict(each.commonest),
            }
            for each in figures.types
        }
        say_json(
            {
                "documents": documents,
                "documents_with_entities": figures.documents_with_entities,
                "entities": figures.entities,
                "rejected": overview.status.rejected,
                "types": types,
            }
        )
