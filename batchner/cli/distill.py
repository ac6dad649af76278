"""`batchner distill`."""

import logging
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from batchner.cli.shared_options import (
    encoding_option,
    json_option,
    model_options,
    take_options,
    text_column_option,
)
from batchner.cli.terminal import Command, say, say_json
from batchner.startup import keep_freed_memory

if TYPE_CHECKING:
    from batchner.learn.distill import Distilled

log = logging.getLogger(__name__)

_SHARE = click.FloatRange(0, 1, min_open=True)


@click.command(cls=Command, example="batchner distill corpus/ -o draft --precision int8")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("-o", "--output", required=True, metavar="DIR", help="A new folder for the draft.")
@model_options
@click.option(
    "--agreement",
    type=_SHARE,
    default=0.98,
    show_default=True,
    metavar="X",
    help="The share of entities that must match the full model's (F1).",
)
@click.option(
    "--sample-tokens",
    type=click.IntRange(min=1),
    default=600_000,
    show_default=True,
    metavar="N",
    help="How much of the corpus to learn from.",
)
@click.option(
    "--layers",
    type=click.IntRange(min=1),
    metavar="N",
    help="The draft's depth.  [default: 2, or a sixth of a deep model's]",
)
@click.option(
    "--width",
    type=_SHARE,
    default=0.25,
    show_default=True,
    metavar="X",
    help="The share of feed-forward neurons to keep.",
)
@click.option(
    "--epochs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Passes over the sample.  [default: 2 to 5, by its size]",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    metavar="N",
    help="Decides the sample and its order.",
)
@text_column_option
@encoding_option
@click.option("--overwrite", is_flag=True, help="Replace a model that batchner trained into DIR.")
@json_option
def distill(
    inputs: tuple[str, ...],
    sample_tokens: int,
    text_column: str | None,
    encoding: str,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Train a small draft that makes a model faster.

    It learns from a sample of an unlabelled corpus, and is for annotate --draft. Give the options
    that annotate will run with, since agreement and speed are measured with them.
    """
    from batchner.corpus.records import ReadOptions
    from batchner.learn.sample import sample_documents

    options = take_options(arguments)
    reading = ReadOptions((text_column,) if text_column else (), None, encoding)
    documents = sample_documents(inputs, reading, sample_tokens, arguments["seed"])
    keep_freed_memory()

    from batchner.learn.distill import distill

    result = distill(documents, options=options, **arguments)
    log.info(f"Saved the draft to {arguments['output']} after {result.seconds:.0f} s.")
    if result.agreement < arguments["agreement"]:
        log.warning(
            f"Even the full model agrees only {result.agreement:.1%} in {options.precision}. "
            "Lower --agreement, or use --precision auto."
        )
    if not result.break_even_tokens:
        log.warning(
            f"This draft will not pay: it sends {result.full_model_share:.0%} of the tokens to the "
            f"full model, and runs at {result.speedup:.2f} times its speed. Annotate without it, "
            "or distill again with a lower --agreement or more --sample-tokens."
        )
    if as_json:
        say_json(asdict(result))
    else:
        _show(result)


def _show(result: "Distilled") -> None:
    say(f"agreement   {result.agreement:.1%} on held-back text with {result.spans:,} entities")
    say(f"full model  reads {result.full_model_share:.0%} of the tokens")
    say(f"speed-up    {result.speedup:.2f}x")
    if result.break_even_tokens and result.break_even_bytes:
        size = f"{result.break_even_bytes / 1e6:,.1f} MB of text"
        say(f"pays off    from {result.break_even_tokens:,} tokens ({size}); for less, do without")
    else:
        say("pays off    never")
