"""`batchner train`."""

import logging
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from batchner.cli.evaluate import gold_options, print_scores, read_and_report, take_gold_options
from batchner.cli.shared_options import json_option, threads_option
from batchner.cli.terminal import Command, say_json
from batchner.errors import UsageError
from batchner.startup import keep_freed_memory

log = logging.getLogger(__name__)

_POSITIVE = click.IntRange(min=1)
_UNLABELLED_TOKENS = 80_000


@click.command(cls=Command, example="batchner train gold.jsonl -o my-model")
@click.argument("gold", nargs=-1, required=True, metavar="GOLD...")
@click.option(
    "--base",
    metavar="NAME_OR_DIR",
    help="The model to start from: a plain encoder, or a tagger with any labels.  "
    "[default: FacebookAI/roberta-base for English, else FacebookAI/xlm-roberta-base]",
)
@click.option("--revision", metavar="REV", help="A branch, tag or commit of a hub base.")
@click.option("-o", "--output", required=True, metavar="DIR", help="A new folder for the model.")
@click.option(
    "--dev",
    multiple=True,
    metavar="GOLD",
    help="Examples to score on; may be repeated.  [default: a tenth of GOLD]",
)
@click.option(
    "--unlabelled",
    multiple=True,
    metavar="CORPUS",
    help="Texts of the same kind without labels, to learn from too; may be repeated.",
)
@click.option(
    "--unlabelled-column", metavar="NAME", help="Where CORPUS has its texts.  [default: text]"
)
@click.option(
    "--epochs",
    type=_POSITIVE,
    metavar="N",
    help="Passes over the examples.  [default: 3 to 30, by their number]",
)
@click.option(
    "--patience",
    type=click.IntRange(min=0),
    metavar="N",
    help="Stop when the held-out F1 has not improved N times in a row; 0 for never.  "
    "[default: 3 for large gold without --epochs, else 0]",
)
@click.option(
    "--learning-rate",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="X",
    help="The encoder's peak rate.  [default: 7e-5 at base size, more for a narrower one]",
)
@click.option(
    "--batch-tokens",
    type=_POSITIVE,
    metavar="N",
    help="Tokens in a step.  [default: up to 2048, by the amount of data]",
)
@click.option(
    "--window",
    type=click.IntRange(min=8),
    metavar="N",
    help="Tokens that the model reads at once.  [default: 64 to 128, by the longest example]",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    metavar="N",
    default=0,
    help="Decides the split, the new weights and the order.  [default: 0]",
)
@click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"]),
    default="auto",
    show_default=True,
    help="Where to train.",
)
@click.option(
    "--precision",
    type=click.Choice(["auto", "fp32", "bf16", "fp16"]),
    default="auto",
    show_default=True,
    help="auto is mixed precision where the hardware has it.",
)
@threads_option
@click.option("--overwrite", is_flag=True, help="Replace a model that batchner trained into DIR.")
@gold_options
@json_option
def train(
    gold: tuple[str, ...],
    dev: tuple[str, ...],
    unlabelled: tuple[str, ...],
    unlabelled_column: str | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Fine-tune a model on labelled examples.

    GOLD is files of such examples, in the formats that evaluate reads. Some are held out, to score
    the model on. After an interruption, the same command goes on from the last checkpoint.
    """
    started = time.monotonic()
    reading = take_gold_options(arguments)
    examples = read_and_report(gold, reading).examples
    held_out = read_and_report(dev, reading).examples if dev else None
    texts = _sample(unlabelled, unlabelled_column, reading.encoding, arguments["seed"])
    keep_freed_memory()

    from batchner.learn.train import train

    trained = train(examples, held_out, unlabelled=texts, **arguments)
    seconds, result = time.monotonic() - started, trained.evaluation
    log.info(f"Saved the model to {arguments['output']} after {seconds:.0f} s. {trained.scored}")
    if as_json:
        content = asdict(trained)
        types = content.pop("evaluation")["types"]
        extras = {"types": types, "held_out_examples": result.examples, "seconds": seconds}
        say_json(asdict(result.overall) | extras | content)
    else:
        print_scores(result)


def _sample(corpus: Sequence[str], column: str | None, encoding: str, seed: int) -> list[str]:
    from batchner.corpus.records import ReadOptions
    from batchner.learn.sample import sample_documents

    if not corpus:
        return []
    try:
        reading = ReadOptions((column,) if column else (), None, encoding)
        return sample_documents(corpus, reading, _UNLABELLED_TOKENS, seed)
    except UsageError as error:
        # Here --text-column is the gold's.
        raise UsageError(str(error).replace("--text-column", "--unlabelled-column")) from None
