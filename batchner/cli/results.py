"""`batchner show`, `report` and `export`: the commands that read an output."""

import logging
import sys
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from batchner.cli.shared_options import (
    annotator_options,
    json_option,
    min_score_option,
    stacked,
    state_dir_option,
    take_options,
    types_option,
)
from batchner.cli.terminal import Command, say_json
from batchner.errors import UsageError
from batchner.options import Options
from batchner.printable import counted

if TYPE_CHECKING:
    from batchner.results.reader import Results
    from batchner.results.selection import Selection

log = logging.getLogger(__name__)

_COUNT = click.IntRange(min=0)
_search_options = stacked(
    click.option(
        "--match",
        multiple=True,
        metavar="TEXT",
        help="Only entities whose text or name contains this, in any case. May be repeated.",
    ),
    click.option(
        "--max-score",
        type=float,
        default=1.0,
        metavar="X",
        help="Only entities with at most this score.",
    ),
)


@click.command(cls=Command, example="batchner show out --types PER --match curie")
@click.argument("output", metavar="[OUT]", required=False)
@click.option(
    "--text",
    "texts",
    multiple=True,
    metavar="TEXT",
    help="Try the model on this text, instead of reading OUT. May be repeated.",
)
@_search_options
@click.option(
    "-n",
    "--limit",
    type=_COUNT,
    default=10,
    show_default=True,
    metavar="N",
    help="Documents to show; 0 for all.",
)
@click.option(
    "--max-chars",
    type=_COUNT,
    default=2000,
    show_default=True,
    metavar="N",
    help="Characters to show of each text in OUT; 0 for all.",
)
@click.option("--scores", is_flag=True, help="Show each entity's score.")
@click.option("--words", is_flag=True, help="Also show each word's tag; with --text, subwords too.")
@annotator_options
@state_dir_option
@json_option
def show(
    output: str | None,
    texts: tuple[str, ...],
    limit: int,
    max_chars: int,
    scores: bool,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Print documents with their entities marked.

    Reads the output OUT, or tries a model on --text.

    --types, --match, --min-score and --max-score choose entities, and leave out the documents
    that have none of them. The options that choose and tune a model go with --text.
    """
    from batchner.cli.highlight import Printer
    from batchner.results.reader import try_texts

    if (output is None) == (not texts):
        raise UsageError(
            'Give either OUT, or --text "a sentence" to try. To search OUT, use --match.'
        )
    selection = _selection_in(arguments)
    options, is_filtered = take_options(arguments), selection.is_filter
    if output is None:
        tried = try_texts(options, texts)
        selection = replace(selection, types=None)  # the annotator knows what --types means
        batches, columns, limit = iter([tried]), tried.text_columns, 0
    else:
        results = _opened(output, arguments["state_dir"], options)
        batches, columns = selection.documents(results), results.text_columns
    pairs = (pair for each in batches for pair in zip(each, selection.narrowed(each), strict=True))
    shown = islice(pairs, limit or None)

    printer = Printer(columns, scores, options.words, is_filtered)
    if as_json:
        say_json({"documents": [printer.record(whole, narrowed) for whole, narrowed in shown]})
    elif output is None:
        for _, document in shown:
            printer.text(document.texts[0], sys.maxsize)
    else:
        for _, document in shown:
            printer.document(document, max_chars or sys.maxsize)
        if not printer.count:
            log.info("No document in %s%s.", output, " has such an entity" * is_filtered)
        elif printer.count == limit:
            log.info("Stopped at --limit %d.", limit)


def _opened(output: str, state_dir: str | None, options: Options) -> "Results":
    from batchner.results.reader import Results

    usable = vars(Options(words=options.words, types=options.types, min_score=options.min_score))
    for name, value in vars(options).items():
        if value != usable[name]:
            raise UsageError(
                f"--{name.replace('_', '-')} goes with --text, and {output} is annotated already. "
                "Leave the option out."
            )
    results = Results(output, state_dir)
    if options.words and not any(column.words for column in results.text_columns):
        raise UsageError(f"{output} holds no word tags. Annotate with --words to store them.")
    return results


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
    least confident entities, rejects, files that were not read, and the model and options.
    """
    log.info("Reading %s.", output)
    from batchner.results.pages import check_page, report_page, save_page
    from batchner.results.reader import Results
    from batchner.results.statistics import compute_statistics

    results = Results(output, state_dir)
    target = check_page(page, results.output)
    results.require_entities()
    status, figures = results.status(), compute_statistics(results)
    save_page(report_page(results, status, figures), target, results.files)
    entities = counted(figures.entities, "entity", "entities")
    log.info("Wrote %s: %s in %s.", page, entities, counted(status.done, "document"))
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
                "documents": status.done,
                "documents_with_entities": figures.documents_with_entities,
                "entities": figures.entities,
                "rejected": status.rejected,
                "passed_over": status.passed_over,
                "unread": status.unread,
                "partly_read": status.partly_read,
                "types": types,
            }
        )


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
@types_option
@min_score_option
@_search_options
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
    from batchner.results.export import STDOUT, Export
    from batchner.results.reader import Results

    if as_json and name == STDOUT:
        raise UsageError("--json and -o - both write to stdout. Leave one out.")
    results = Results(output, state_dir)
    job = Export(results, name, format, overwrite)
    job.run(_selection_in(arguments), least_sure)
    documents = counted(job.counts["documents"], "document")
    entities = counted(job.counts["entities"], "entity", "entities")
    written = f"{entities} in {documents}" if results.fields else documents
    log.info("Wrote %s: %s.", "to stdout" if name == STDOUT else name, written)
    if as_json:
        say_json({"format": job.format, **job.counts})


def _selection_in(arguments: dict[str, Any]) -> "Selection":
    from batchner.results.selection import Selection

    min_score = arguments["min_score"] or 0.0
    return Selection(arguments["types"], arguments["match"], min_score, arguments["max_score"])
