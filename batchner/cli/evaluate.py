"""`batchner evaluate`, and what `train` shares with it: the gold's options and the scores."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import click

from batchner.cli.shared_options import (
    annotator_options,
    json_option,
    list_option,
    stacked,
    take_options,
)
from batchner.cli.terminal import Command, say, say_json
from batchner.learn.gold.examples import OFFSET_UNITS, GoldOptions, as_documents

if TYPE_CHECKING:
    from batchner.learn.evaluate import Evaluation
    from batchner.learn.gold.read import Gold
    from batchner.learn.scores import Mistake, Phrase, Score

log = logging.getLogger(__name__)

_WIDEST_GRID = 10
_ROWS_SHOWN = 10

gold_options = stacked(
    click.option(
        "--text-column",
        metavar="NAME",
        help="Where the text or the words are, by name or CoNLL number.",
    ),
    click.option(
        "--label-column",
        metavar="NAME",
        help="Where the labels are, by name or CoNLL number.  [default: detected]",
    ),
    list_option("--tag-names", "O,B-PER,...", "The tags in id order, for gold that has only ids."),
    list_option("--rename", "OLD=NEW,...", "Other names for the gold's types."),
    click.option(
        "--offsets",
        type=click.Choice(OFFSET_UNITS),
        help="What the gold's offsets count.  [default: detected]",
    ),
    click.option(
        "--encoding",
        metavar="NAME",
        default="utf-8",
        show_default=True,
        help="The encoding of the gold.",
    ),
)


def take_gold_options(arguments: dict[str, Any]) -> GoldOptions:
    names = [each.name for each in fields(GoldOptions) if each.name in arguments]
    return GoldOptions(**{name: arguments.pop(name) for name in names})


def read_and_report(patterns: Sequence[str], options: GoldOptions) -> "Gold":
    from batchner.learn.gold.read import read_gold

    gold = read_gold(patterns, options)
    for line in gold.notes.lines():
        log.warning("%s", line)
    return gold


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
    from batchner.results.pages import check_page, evaluation_page, save_page

    options = take_options(arguments)
    path = None if page is None else check_page(page)
    reading = take_gold_options(arguments)
    labelled = read_and_report(gold, reading)

    from batchner.annotator.annotator import Annotator
    from batchner.learn.evaluate import evaluate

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
        _print_evaluation(result)


def _print_evaluation(result: "Evaluation") -> None:
    print_scores(result)
    _print_confusion(result.confusion)
    if result.mistakes:
        say("\nCommonest errors")
        for mistake in result.mistakes[:_ROWS_SHOWN]:
            _print_mistake(mistake)
    if result.comparison:
        say("\nAggregations and decoders, from one pass of the model")
        _print_score_table([(f"{v.aggregation}, {v.decode}", v.overall) for v in result.comparison])


def print_scores(result: "Evaluation") -> None:
    say(f"Exact spans{', strictly read,' * result.strict} in {result.scored_on}\n")
    _print_score_table([*result.types.items(), ("overall", result.overall)])
    say(f"\nToken accuracy: {result.token_accuracy:.2%}")


def _print_score_table(scores: Sequence[tuple[str, "Score"]]) -> None:
    from batchner.learn.scores import SCORE_HEADINGS, score_cells

    _print_table([["", *SCORE_HEADINGS], *([name, *score_cells(each)] for name, each in scores)])


def _print_confusion(confusion: dict[str, dict[str, int]]) -> None:
    from batchner.learn.scores import NOTHING, OTHER_EDGES

    say(f"\nConfusion: {NOTHING} is no entity, {OTHER_EDGES} one that only overlaps")
    names = {*confusion, *(name for row in confusion.values() for name in row)}
    types = sorted(names - {NOTHING, OTHER_EDGES})
    if len(types) <= _WIDEST_GRID:
        columns = [*types, OTHER_EDGES, NOTHING]
        rows = [
            [name, *(f"{confusion[name].get(column, 0):,}" for column in columns)]
            for name in [*types, NOTHING]
            if name in confusion
        ]
        _print_table([["gold \\ model", *columns], *rows])
        return
    cells = [(n, gold, got) for gold, row in confusion.items() for got, n in row.items()]
    worst = sorted((cell for cell in cells if cell[1] != cell[2]), key=lambda cell: -cell[0])
    rows = [[gold, got, f"{count:,}"] for count, gold, got in worst[:_ROWS_SHOWN]]
    _print_table([["gold", "model", "count"], *rows])


def _print_mistake(mistake: "Mistake") -> None:
    def named(side: str, phrase: "Phrase | None") -> list[str]:
        return [f"{side} {phrase.label} {phrase.text!r}"] if phrase else []

    sides = ", ".join(named("gold", mistake.gold) + named("model", mistake.predicted))
    context = " ".join(f"{mistake.before}[{mistake.stretch}]{mistake.after}".split())
    say(f"{mistake.count:>5,} x {mistake.kind}: {sides}")
    say(f"        {context}  ({mistake.place.rpartition('/')[2]})")


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        say("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
