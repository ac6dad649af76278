"""`batchner show`."""

import logging
import sys
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import click

from batchner.cli.help import Command
from batchner.cli.selection_options import search_options, selection_in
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
    from batchner.cli.highlight import Printer
    from batchner.report.documents import Document, Text
    from batchner.report.selection import Selection
    from batchner.report.stored import Stored

log = logging.getLogger(__name__)

_COUNT = click.IntRange(min=0)


@click.command(cls=Command, example="batchner show out --types PER --match curie")
@click.argument("output", metavar="[OUT]", required=False)
@click.option("--text", metavar="TEXT", help="Try the model on this text, instead of reading OUT.")
@search_options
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
    """Print documents with their entities marked.

    Reads the output OUT, or tries a model on --text.

    --types, --match, --min-score and --max-score choose entities, and leave out the documents
    that have none of them. The options that choose and tune a model go with --text.
    """
    from batchner.cli.highlight import Printer

    selection = selection_in(arguments)
    options = take_options(arguments)
    printer = None if as_json else Printer(scores, options.words)
    if output is not None and text is None:
        stored = _opened(output, arguments["state_dir"], options, selection)
        _show_stored(stored, selection, limit, max_chars, options.words, printer)
    elif text is not None and output is None:
        _show_tried(text, options, selection, printer)
    else:
        raise UsageError(
            'Give either OUT, or --text "a sentence" to try. To search OUT, use --match.'
        )


def _opened(
    output: str, state_dir: str | None, options: Options, selection: "Selection"
) -> "Stored":
    from batchner.report.stored import Stored

    usable = vars(Options(words=options.words, types=options.types, min_score=options.min_score))
    for name, value in vars(options).items():
        if value != usable[name]:
            raise UsageError(
                f"--{name.replace('_', '-')} goes with --text, and {output} is annotated already. "
                "Leave the option out."
            )
    stored = Stored(output, state_dir)
    stored.check(selection)
    if options.words and not any(column.words for column in stored.text_columns):
        raise UsageError(f"{output} holds no word tags. Annotate with --words to store them.")
    return stored


def _show_stored(
    stored: "Stored",
    selection: "Selection",
    limit: int,
    max_chars: int,
    words: bool,
    printer: "Printer | None",
) -> None:
    from batchner.report.excerpts import excerpt

    matching = (documents.matching(selection) for documents in stored.documents())
    documents = islice(chain.from_iterable(matching), limit or None)
    if printer is None:
        records = [_record(each, selection, words, stored.has_several_texts) for each in documents]
        say_json({"documents": records})
        return

    count = 0
    for count, document in enumerate(documents, 1):
        if count > 1:
            say()
        printer.heading(document)
        for whole in document.texts:
            text = whole.narrowed(selection)
            if text.entities or not selection.is_filter:
                shown = excerpt(text, max_chars or sys.maxsize, text.first_start)
                printer.body(text, shown, "  ", place=stored.has_several_texts)
    if not count:
        log.info("No document in %s%s.", stored.name, " has such an entity" * selection.is_filter)
    elif count == limit:
        log.info("Stopped at --limit %d.", limit)


def _show_tried(
    given: str, options: Options, selection: "Selection", printer: "Printer | None"
) -> None:
    from batchner.annotator.annotator import Annotator
    from batchner.report.documents import Document
    from batchner.report.excerpts import excerpt
    from batchner.report.trial import try_text

    whole = try_text(Annotator(**vars(options)), given, options.words)
    if printer is None:
        say_json({"documents": [_record(Document(0, "", [whole]), selection, options.words)]})
    else:
        text = whole.narrowed(selection)
        printer.body(text, excerpt(text, sys.maxsize))


def _record(
    document: "Document", selection: "Selection", words: bool, has_several_texts: bool = False
) -> dict[str, Any]:
    """The whole document. What a filter chose stands beside all its entities."""

    def fields(text: "Text") -> dict[str, Any]:
        arrays = {"entities": text.entities}
        if selection.is_filter:
            arrays["selected"] = text.narrowed(selection).entities
        if words:
            arrays["words"] = text.words
        lists = {name: None if each is None else each.to_pylist() for name, each in arrays.items()}
        return {"text": text.text} | lists

    record: dict[str, Any] = {"index": document.index, "source": document.source}
    if has_several_texts:
        return record | {"texts": [{"text_column": t.place} | fields(t) for t in document.texts]}
    return record | fields(document.texts[0])
