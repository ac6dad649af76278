"""`batchner evaluate`."""

import logging
from dataclasses import asdict
from typing import Any

import click

from batchner.cli.gold_options import gold_options, read_and_report, take_gold_options
from batchner.cli.help import Command
from batchner.cli.shared_options import annotator_options, json_option, take_options
from batchner.cli.terminal import say_json

log = logging.getLogger(__name__)


@click.command(cls=Command, example="batchner evaluate test.conll --model my-model")
@click.argument("gold", nargs=-1, required=True, metavar="GOLD...")
@annotator_options
@click.option("--documents", is_flag=True, help="Score whole documents as raw text.")
@click.option(
    "--strict",
    is_flag=True,
    help="Count no entity that its tags open or close wrongly, as seqeval's strict mode does.",
)
@click.option("--compare", is_flag=True, help="Also score every aggregation and decoder.")
@click.option(
    "-o", "--output", "page", metavar="REPORT.html", help="Also write the results as a page."
)
@gold_options
@json_option
def evaluate(
    gold: tuple[str, ...],
    documents: bool,
    compare: bool,
    page: str | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Score a model on labelled examples.

    GOLD is files of such examples: CoNLL columns; brackets such as [city : Oslo]; tokens with
    ner_tags; or character spans from doccano, Label Studio, Prodigy, spaCy or batchner.

    Only exact spans count, as in seqeval. Gold that is split into words is scored on those words,
    sentence by sentence.
    """
    from batchner.report.pages import check_page, evaluation_page, save_page

    options = take_options(arguments)
    path = None if page is None else check_page(page)
    reading = take_gold_options(arguments)
    labelled = read_and_report(gold, reading)

    from batchner.annotator.annotator import Annotator
    from batchner.cli.score_tables import print_evaluation
    from batchner.learn.evaluate import evaluate
    from batchner.learn.gold.examples import as_documents

    examples = as_documents(labelled.examples) if documents else labelled.examples
    result = evaluate(Annotator(**vars(options)), examples, compare, reading.strict)
    for note in result.notes:
        log.warning("%s", note)
    notes = [*labelled.notes.lines(), *result.notes]
    if path:
        save_page(evaluation_page(result, gold, notes), path, labelled.files)
        log.info("Wrote %s.", page)
    if as_json:
        content: dict[str, Any] = asdict(result) | {"notes": notes}
        say_json(content.pop("overall") | content)
    else:
        print_evaluation(result)
