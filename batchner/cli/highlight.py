"""Annotated documents as `show` prints them. Colour adds nothing that the text lacks."""

import os
import unicodedata
from collections.abc import Sequence
from typing import Any

import click

from batchner.printable import counted, printable
from batchner.results.documents import PLACE, Document, Text, TextColumn, has_several_texts
from batchner.results.excerpts import Piece, excerpt, spans_within

_COLOURS = ("blue", "yellow", "green", "magenta", "cyan", "red")
_WIDEST_CELL = 24


class Printer:
    def __init__(
        self, columns: Sequence[TextColumn], scores: bool, words: bool, is_filtered: bool
    ) -> None:
        self._columns, self._has_places = columns, has_several_texts(columns)
        self._scores, self._words, self._is_filtered = scores, words, is_filtered
        self._colours: dict[str, str] = {}
        #: The documents printed so far.
        self.count = 0

    def record(self, whole: Document, narrowed: Document) -> dict[str, Any]:
        """For --json. What a filter chose stands beside all the entities."""

        def fields(text: Text, selected: Text) -> dict[str, Any]:
            arrays = {"entities": text.entities}
            if self._is_filtered:
                arrays["selected"] = selected.entities
            if self._words:
                arrays["words"] = text.words
            lists = {name: None if a is None else a.to_pylist() for name, a in arrays.items()}
            return ({PLACE: text.place} if self._has_places else {}) | {"text": text.text} | lists

        texts = list(map(fields, whole.texts, narrowed.texts))
        record: dict[str, Any] = {"index": whole.index, "source": whole.source, **whole.names}
        return record | ({"texts": texts} if self._has_places else texts[0])

    def document(self, document: Document, length: int) -> None:
        if self.count:
            _echo("")
        self.count += 1
        _echo(click.style(_one_line(document.title), dim=True))
        for text in document.texts:
            if text.entities or not self._is_filtered:
                # Indented, a document's lines cannot pass for headings.
                self.text(text, length, "  ")

    def text(self, text: Text, length: int, indent: str = "") -> None:
        shown = excerpt(text, length, text.first_start)
        lines = ["".join(map(self._piece, shown.pieces))] if shown.pieces else []
        if text.entities is None and (remark := self._why_null(text)):
            lines.append(click.style(remark, dim=True))
        lines = lines or [click.style("(no entities)", dim=True)]
        if shown.entities_left_out:
            more = counted(shown.entities_left_out, "more entity", "more entities")
            lines.append(click.style(f"({more}; --max-chars 0 shows all)", dim=True))
        if self._words and text.words is not None:
            words = spans_within(text.words, shown.start, shown.end).to_pylist()
            lines += ["", *self._word_table(words)] if words else []
        if self._has_places:
            _echo(indent + click.style(f"{_one_line(text.place)}:", dim=True))
            indent *= 2
        for line in "\n".join(lines).split("\n"):
            _echo(indent + line if line else "")

    def _why_null(self, text: Text) -> str | None:
        """Why the text has no list of entities. In an output of `redact`, none has one."""
        if text.text is None:
            is_kept = all(column.path for column in self._columns)
            return "(null text)" if is_kept else "(null text, or not read by any model)"
        return "(not read by any model)" if self._columns[0].entities else None

    def _piece(self, piece: Piece) -> str:
        if piece.label is None:
            return printable(piece.text)
        score = f" {piece.score:.2f}" * self._scores
        name = f" = {_one_line(piece.name)}" if piece.name else ""
        colour = self._colour(piece.label)
        opening = click.style(f"[{_one_line(piece.label)}{score} : ", colour)
        return (
            opening
            + click.style(printable(piece.text), colour, bold=True)
            + click.style(f"{name}]", colour)
        )

    def _colour(self, label: str) -> str:
        return self._colours.setdefault(label, _COLOURS[len(self._colours) % len(_COLOURS)])

    def _word_table(self, words: Sequence[dict[str, Any]]) -> list[str]:
        rows = [["word", "tag", "score", "subwords" * ("subwords" in words[0])]]
        for word in words:
            subwords = " | ".join(
                f"{each['text']} {each['label']} {each['score']:.2f}"
                for each in word.get("subwords", ())
            )
            cells = [word["text"], word["label"], f"{word['score']:.2f}", subwords]
            rows.append(list(map(_one_line, cells)))
        widths = [min(max(map(_width, column)), _WIDEST_CELL) for column in zip(*rows, strict=True)]
        heading, *lines = ("  ".join(map(_padded, row, widths)).rstrip() for row in rows)
        return [click.style(heading, dim=True), *lines]


def _echo(line: str) -> None:
    click.echo(line, color=False if os.environ.get("NO_COLOR") else None)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _width(text: str) -> int:
    """In the terminal's cells: two for an ideograph, none for an accent."""
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(c) in ("W", "F")) for c in spacing)
