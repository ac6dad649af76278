"""An evaluation as text for the terminal."""

from collections.abc import Sequence

from batchner.cli.terminal import say
from batchner.learn.evaluate import Evaluation
from batchner.learn.mistakes import NOTHING, OTHER_EDGES, Mention, Mistake
from batchner.learn.scores import SCORE_HEADINGS, score_cells

_WIDEST_GRID = 10
_ROWS_SHOWN = 10


def print_evaluation(result: Evaluation) -> None:
    print_scores(result)
    say(f"\nConfusion: {NOTHING} is no entity, {OTHER_EDGES} one that only overlaps")
    _print_confusion(result.confusion)
    if result.mistakes:
        say("\nCommonest errors")
        for mistake in result.mistakes[:_ROWS_SHOWN]:
            _print_mistake(mistake)
    if result.comparison:
        say("\nAggregations and decoders, from one pass of the model")
        rows = [
            [f"{v.aggregation}, {v.decode}", *score_cells(v.overall)] for v in result.comparison
        ]
        _print_table([["", *SCORE_HEADINGS], *rows])


def print_scores(result: Evaluation) -> None:
    say(f"Exact spans{', strictly read,' * result.strict} in {result.scored_on}\n")
    scores = [*result.types.items(), ("overall", result.overall)]
    _print_table([["", *SCORE_HEADINGS], *([name, *score_cells(each)] for name, each in scores)])
    say(f"\nToken accuracy: {result.token_accuracy:.2%}")


def _print_confusion(confusion: dict[str, dict[str, int]]) -> None:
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


def _print_mistake(mistake: Mistake) -> None:
    def named(side: str, mention: Mention | None) -> list[str]:
        return [f"{side} {mention.label} {mention.text!r}"] if mention else []

    sides = ", ".join(named("gold", mistake.gold) + named("model", mistake.predicted))
    context = " ".join(f"{mistake.before}[{mistake.stretch}]{mistake.after}".split())
    say(f"{mistake.count:>5,} x {mistake.kind}: {sides}")
    say(f"        {context}  ({mistake.place.rpartition('/')[2]})")


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        say("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
