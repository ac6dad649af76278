"""`batchner evaluate`, and what `train` shares with it: the gold's options and the scores."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from batchner.cli.redact import hiding_options
from batchner.cli.shared_options import (
    annotator_options,
    encoding_option,
    json_option,
    list_option,
    stacked,
    take_fields,
    take_options,
)
from batchner.cli.terminal import Command, say, say_json
from batchner.errors import UsageError
from batchner.learn.gold.examples import OFFSET_UNITS, Example, GoldOptions, as_documents
from batchner.printable import counted

if TYPE_CHECKING:
    from batchner.learn.evaluate import Evaluation
    from batchner.learn.gold.read import Gold
    from batchner.learn.leaks import HidingScore
    from batchner.learn.scores import Mistake, Phrase, Score

log = logging.getLogger(__name__)

_WIDEST_GRID = 10
_ROWS_SHOWN = 10
_LEAKS_SHOWN = 30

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
    encoding_option,
)


def take_gold_options(arguments: dict[str, Any]) -> GoldOptions:
    return GoldOptions(**take_fields(GoldOptions, arguments))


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
    "--redact",
    is_flag=True,
    help="Score what redact hides, with its default models and patterns. --types then chooses the "
    "gold's labels that count.",
)
@hiding_options
@click.option(
    "-o", "--output", "page", metavar="REPORT.html", help="Also write the results as a page."
)
@gold_options
@json_option
def evaluate(
    gold: tuple[str, ...],
    documents: bool,
    compare: bool,
    redact: bool,
    page: str | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Score a model, or a redaction, on labelled examples.

    GOLD is files of such examples: CoNLL columns; brackets such as [city : Oslo]; tokens with
    ner_tags; or character spans from doccano, Label Studio, Prodigy, spaCy or batchner.

    Only exact spans count, as in seqeval. Gold that is split into words is scored on those words,
    sentence by sentence.
    """
    from batchner.results.pages import check_page, evaluation_page, save_page

    reading = take_gold_options(arguments)
    source_of = click.get_current_context().get_parameter_source
    given = {k: value for k, value in arguments.items() if source_of(k) != ParameterSource.DEFAULT}
    if redact and (compare or page):
        raise UsageError("--compare and -o are for exact spans. Leave them out with --redact.")
    if not redact and given.keys() & {"caution", "cues"}:
        raise UsageError("--caution and --cues say what redact hides. Add --redact.")
    path = None if page is None else check_page(page)
    labelled = read_and_report(gold, reading)
    examples = as_documents(labelled.examples) if documents else labelled.examples
    if redact:
        _evaluate_redaction(examples, given, labelled.notes.lines(), as_json)
        return

    options = take_options(arguments)

    from batchner.annotator.annotator import Annotator
    from batchner.learn.evaluate import evaluate

    result = evaluate(Annotator.of(options), examples, compare, reading.strict)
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


def _evaluate_redaction(
    examples: Sequence[Example], given: dict[str, Any], notes: list[str], as_json: bool
) -> None:
    """`given` has only the user's own options, so that the defaults are those of `redact`."""
    from batchner.learn.leaks import evaluate_redaction
    from batchner.text.language import unread_of, unread_warning

    result, counts = evaluate_redaction(examples, **given)
    if warning := unread_warning(counts):
        log.warning("%s", warning)
        notes = [*notes, warning]
    if as_json:
        say_json(asdict(result) | {"unread": unread_of(counts), "notes": notes})
    else:
        _print_hiding(result)


def _print_hiding(result: "HidingScore") -> None:
    scores = [(name, each.hidden_whole, each.identifiers) for name, each in result.types.items()]
    scores.append(("overall", result.hidden_whole, result.identifiers))
    rows = [[name, f"{100 * share:.1f}", f"{count:,}"] for name, share, count in scores]
    say(f"Redaction of {counted(result.examples, 'text')}\n")
    _print_table([["", "hidden whole", "identifiers"], *rows])
    parts = ", ".join(f"{share:.2%} as {label}" for label, share in result.lost_to.items())
    say(f"\nOther text lost: {result.lost:.2%}" + (f" ({parts})" if parts else ""))
    if result.leaks:
        say(f"\n{counted(len(result.leaks), 'leak')}, with * for what was hidden")
    for leak in result.leaks[:_LEAKS_SHOWN]:
        say(f"  {leak.label}: {_in_context(leak.before, leak.left, leak.after, leak.place)}")
    if result.leaks[_LEAKS_SHOWN:]:
        say("  ... --json lists them all.")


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
    say(f"{mistake.count:>5,} x {mistake.kind}: {sides}")
    say(f"        {_in_context(mistake.before, mistake.stretch, mistake.after, mistake.place)}")


def _in_context(before: str, stretch: str, after: str, place: str) -> str:
    context = " ".join(f"{before}[{stretch}]{after}".split())
    return f"{context}  ({place.rpartition('/')[2]})"


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        say("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
