"""Options of the commands that read labelled files."""

import logging
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

from batchner.cli.shared_options import list_option, stacked
from batchner.learn.gold.examples import OFFSET_UNITS, GoldOptions

if TYPE_CHECKING:
    from batchner.learn.gold.read import Gold

log = logging.getLogger(__name__)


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
