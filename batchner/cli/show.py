"""`batchner show`."""

import logging
import sys
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from batchner.cli.shared_options import (
    annotator_options,
    json_option,
    state_dir_option,
    take_options,
)
from batchner.cli.terminal import say, say_json
from batchner.errors import UsageError
from batchner.options import Options

if TYPE_CHECKING:
    from batchner.report.documents import Document
    from batchner.report.selection import Selection

log = logging.getLogger(__name__)

_COUNT = click.IntRange(min=0)


@click.command()
@click.argument("output", metavar="[OUT]", required=False)
@click.option("--text", metavar="TEXT", help="Try the model on this text, instead of reading OUT.")
@click.option("--match", metavar="TEXT", help="Keep only entities that contain this, in any case.")
@click.option(
    "--max-score",
    type=float,
    default=1.0,
    metavar="X",
    help="Keep only entities with at most this score.",
)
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
    help="Characters to show of each stored document; 0 for all.",
)
@click.option("--scores", is_flag=True, help="Show each entity's score.")
@click.option("--words", is_flag=True, help="Also show each word's tag; with --text, subwords too.")
@annotator_options
@state_dir_option
@json_option
def show(
    output: str | None,
    text: str | None,
    limit: int,
    max_chars: int,
    scores: bool,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Print the documents of OUT with their entities marked, or try a model on --text.

    --types, --match, --min-score and --max-score choose entities, and leave out the documents
    that have none of them. The options that choose and tune a model go with --text.
    """
    from batchner.cli.highlight import Printer
    from batchner.report.excerpts import excerpt
    from batchner.report.selection import Selection

    options = take_options(arguments)
    selection = Selection(
        options.types, arguments["match"], options.min_score, arguments["max_score"]
    )
    if output is not None and text is None:
        documents = _stored(output, arguments["state_dir"], options, selection)
        documents = islice(documents, limit or None)
    elif text is not None and output is None:
        documents, max_chars = [_tried(text, options, selection)], 0
    else:
        raise UsageError(
            'Give either OUT, or --text "a sentence" to try. To search OUT, use --match.'
        )
    if as_json:
        say_json({"documents": [_as_json(each, options.words) for each in documents]})
        return

    printer, count = Printer(scores, options.words), 0
    for count, document in enumerate(documents, 1):
        if count > 1:
            say()
        if output:
            printer.heading(document)
        around = document.entities[0]["start"].as_py() if document.entities else 0
        shown = excerpt(document, max_chars or sys.maxsize, around)
        printer.body(document, shown, "  " * bool(output))
    if not count:
        log.info("No document in %s%s.", output, " has such an entity" * (selection != Selection()))
    elif output and count == limit:
        log.info("Stopped at --limit %d.", limit)


def _stored(
    output: str, state_dir: str | None, options: Options, selection: "Selection"
) -> Iterable["Document"]:
    from batchner.report.documents import Stored

    usable = vars(Options(words=options.words, types=options.types, min_score=options.min_score))
    for name, value in vars(options).items():
        if value != usable[name]:
            raise UsageError(
                f"--{name.replace('_', '-')} goes with --text, and {output} is annotated already. "
                "Leave the option out."
            )
    stored = Stored(output, state_dir)
    if options.words and not any(part.footer.has_words for part in stored.parts):
        raise UsageError(f"{output} holds no word tags. Annotate with --words to store them.")
    return stored.matching(selection)


def _tried(text: str, options: Options, selection: "Selection") -> "Document":
    from batchner.annotator.annotator import Annotator
    from batchner.report.trial import try_text

    return try_text(Annotator(**vars(options)), text, options.words).narrowed(selection)


def _as_json(document: "Document", words: bool) -> dict[str, Any]:
    arrays = {"entities": document.entities} | ({"words": document.words} if words else {})
    lists = {name: None if spans is None else spans.to_pylist() for name, spans in arrays.items()}
    return {"index": document.index, "source": document.source, "text": document.text} | lists
