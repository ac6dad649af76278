"""The options by which `show` and `export` choose among stored entities."""

from typing import TYPE_CHECKING, Any

import click

from batchner.cli.shared_options import min_score_option, stacked, types_option

if TYPE_CHECKING:
    from batchner.report.selection import Selection

search_options = stacked(
    click.option(
        "--match",
        metavar="TEXT",
        help="Only entities whose text or name contains this, in any case.",
    ),
    click.option(
        "--max-score",
        type=float,
        default=1.0,
        metavar="X",
        help="Only entities with at most this score.",
    ),
)
selection_options = stacked(types_option, min_score_option, search_options)


def selection_in(arguments: dict[str, Any]) -> "Selection":
    from batchner.report.selection import Selection

    return Selection(*(arguments[name] for name in ("types", "match", "min_score", "max_score")))
