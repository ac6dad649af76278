"""Options of the commands that read labelled files."""

import logging
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

from batchner.cli.shared_options import comma_separated, stacked
from batchner.learn.gold.examples import GoldOptions

if TYPE_CHECKING:
    from batchner.learn.gold.read import Gold

log = logging.getLogger(__name__)


gold_options = stacked(
    click.option("--text-column", metavar="NAME", help="Where the text, or the list of words, is."),
    click.option(
        "--label-column",
        metavar="NAME",
        help="Where the labels are; a number for CoNLL.  [default: told by its content]",
    ),
    click.option(
        "--tag-names",
        metavar="O,B-PER,...",
        callback=comma_separated,
        help="The tags in id order, for gold that holds only ids.",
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
    return GoldOptions(**{each.name: arguments.pop(each.name) for each in fields(GoldOptions)})


def read_and_report(patterns: Sequence[str], options: GoldOptions) -> "Gold":
    from batchner.learn.gold.read import read_gold

    gold = read_gold(patterns, options)
    for line in gold.notes.lines():
        log.warning("%s", line)
    return gold
