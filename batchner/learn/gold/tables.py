"""Gold in rows: which column holds the labels, in which format, and which the text."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from batchner.corpus.column_paths import DEFAULT_TEXT_COLUMN
from batchner.corpus.columnar import read_table
from batchner.corpus.input_file import InputFile
from batchner.corpus.schema import fold
from batchner.errors import UsageError
from batchner.learn.gold.character_spans import (
    OffsetRow,
    has_brackets,
    parse_span,
    read_brackets,
    read_offsets,
)
from batchner.learn.gold.examples import (
    OFFSET_UNITS,
    UNIT_COLUMN,
    Example,
    GoldOptions,
    Notes,
    Span,
    likeliest_gold,
    says_gold,
    which_column,
)
from batchner.learn.gold.tagged_words import Sentence, are_rivals, are_tags, examples_of

_TAGS, _OFFSETS, _BRACKETS = "tags", "offsets", "brackets"
#: For each format, the usual names of its labels and of its text, the likeliest first.
_LABEL_COLUMNS = {
    _TAGS: ("ner_tags", "ner", "tags", "labels", "label"),
    _OFFSETS: ("spans", "entities", "label", "labels", "ents", "annotations"),
}
_TEXT_COLUMNS = {
    _TAGS: ("tokens", "words"),
    _OFFSETS: ("text", "data"),
    _BRACKETS: ("text", "utt"),
}


class GoldRow(NamedTuple):
    place: str
    #: By folded column name. A field of a nested object is also there as `a.b`.
    values: dict[str, Any]


class _Labels(NamedTuple):
    column: str
    format: str


def names_in(rows: Sequence[GoldRow]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.values))


class GoldTable:
    """The rows of one file, and which of their columns holds the labels in which format."""

    def __init__(
        self, file: InputFile, rows: Sequence[GoldRow], options: GoldOptions, notes: Notes
    ) -> None:
        self._file, self._options, self._notes = file, options, notes
        self._places = [row.place for row in rows]
        self._columns = {name: [row.values.get(name) for row in rows] for name in names_in(rows)}
        #: None where no row has a label, so that the file cannot tell.
        self.labels = self._find_labels() if rows else None

    def examples(self, fellows: Sequence["GoldTable"]) -> list[Example]:
        """A file without any entity is read as its fellows are."""
        if not self._places:
            return []
        known = [table.labels for table in (self, *fellows) if table.labels]
        if not (usable := [labels for labels in known if labels.column in self._columns]):
            raise UsageError(
                f"{self._file.path}: no labels found in the columns {self._listing}. Give brackets "
                'as in [city : Oslo], a JSON list of spans as in [[0, 4, "LOC"]], lists of tokens '
                "and ner_tags, or a word and its tag on each line. Name other columns with "
                "--label-column."
            )
        column, kind = usable[0]
        text_column = self._text_column(kind)
        if kind == _BRACKETS:
            return list(read_brackets(self._bracket_rows(column, text_column), self._notes))
        if text_column is None:
            raise UsageError(
                f"{self._file.path} has labels in {column!r}, but no column "
                f"{' or '.join(_TEXT_COLUMNS[kind])}. Give --text-column one of {self._listing}."
            )
        if kind == _OFFSETS:
            return list(read_offsets(list(self._offset_rows(column, text_column)), self._notes))
        return list(examples_of(list(self._sentences(column, text_column)), self._options.strict))

    def _find_labels(self) -> _Labels | None:
        if self._options.label_column is not None:
            column = self._chosen(self._options.label_column)
            kinds = [kind for kind in _TEXT_COLUMNS if self._rows_labelled(column, kind)]
            return _Labels(column, kinds[0]) if kinds else None
        found = [_Labels(name, _TAGS) for name in self._tag_columns()]
        found += [_Labels(name, _OFFSETS) for name in self._span_columns()]
        found += [_Labels(name, _BRACKETS) for name in self._bracket_columns(found)]
        # The gold of one file among several may have no entity, while its predictions have.
        empty = [name for name, cells in self._columns.items() if [] in cells and not any(cells)]
        preferred = likeliest_gold([*(each.column for each in found), *filter(says_gold, empty)])
        if not (found := [each for each in dict.fromkeys(found) if each.column in preferred]):
            return None
        main, *others = found
        if rivals := [other for other in others if self._is_rival(main, other)]:
            raise which_column(self._file.path, [repr(each.column) for each in (main, *rivals)])
        return main

    def _rows_labelled(self, column: str, kind: str) -> int:
        if kind == _BRACKETS:
            return sum(map(has_brackets, self._cells(column)))
        label = str | int if kind == _TAGS else list | dict
        return sum(any(isinstance(item, label) for item in items) for items in self._lists(column))

    def _named_for(self, kind: str) -> list[str]:
        names = [*_LABEL_COLUMNS[kind], *filter(says_gold, self._columns)]
        return [name for name in names if self._rows_labelled(name, kind)]

    def _tag_columns(self) -> list[str]:
        """Ids are known only by their column's name, and tags also by their looks."""
        if self._columns.keys().isdisjoint(_TEXT_COLUMNS[_TAGS]):
            return []
        if not (named := self._named_for(_TAGS)):
            return []
        others = [name for name in self._columns if are_tags(self._tags(name))]
        return [named[0], *filter(says_gold, named), *others]

    def _span_columns(self) -> list[str]:
        found = self._named_for(_OFFSETS)
        for name in self._columns:
            if any(items and all(map(parse_span, items)) for items in self._lists(name)):
                found.append(name)
        # An output may have tagged words, and entities for other text columns than this one.
        own = fold(self._options.text_column or DEFAULT_TEXT_COLUMN).replace(".", "_") + "_entities"
        kinds = ("words", "entities") if own in self._columns else ("words",)
        results = {f"{name.replace('.', '_')}_{kind}" for name in self._columns for kind in kinds}
        return [name for name in found if name == own or name not in {"words", *results}]

    def _bracket_columns(self, others: Sequence[_Labels]) -> list[str]:
        """A stray "[sic: ...]" does not make labels of a column of plain text."""
        counts = {name: self._rows_labelled(name, _BRACKETS) for name in self._columns}
        most = max([0, *counts.values(), *(self._rows_labelled(*labels) for labels in others)])
        found = [name for name, n in counts.items() if 2 * n > most or (n and says_gold(name))]
        text = self._cells(self._text_column(_OFFSETS)) if others else None
        return [name for name in found if self._cells(name) != text]

    def _is_rival(self, main: _Labels, other: _Labels) -> bool:
        """Whether `other` might be the gold just as well, and says something else."""
        is_predicted = self._has_scores(main.column)
        if main.format != other.format:
            # Data sets often give the same labels in two formats.
            return is_predicted
        if main.format == _TAGS:
            return are_rivals(self._tags(main.column), self._tags(other.column))
        if main.format == _BRACKETS:
            return self._cells(main.column) != self._cells(other.column)
        these, those = self._spans(main.column), self._spans(other.column)
        # Beside a usual column, spans of wholly other types are a layer, such as noun phrases.
        is_layer = {span.label for _, span in these}.isdisjoint(span.label for _, span in those)
        usual = [each for each in (main, other) if each.column in _LABEL_COLUMNS[_OFFSETS]]
        return these != those and (is_predicted or usual != [main] or not is_layer)

    def _has_scores(self, column: str) -> bool:
        """Whether a model wrote its spans."""
        items = (item for items in self._lists(column) for item in items)
        return any(isinstance(item, dict) and "score" in item for item in items)

    def _bracket_rows(self, column: str, text_column: str | None) -> list[tuple[str, str, str]]:
        plain = self._cells(None if text_column == column else text_column)
        rows = zip(self._places, self._cells(column), plain, strict=True)
        return [(place, str(marked or ""), str(text or "")) for place, marked, text in rows]

    def _offset_rows(self, column: str, text_column: str) -> Iterator[OffsetRow]:
        is_predicted = self._has_scores(column)
        for place, text, spans, unit in self._whole_rows(text_column, column, UNIT_COLUMN):
            # A labelling tool may write null for no entities. For a model, it means not read.
            if text and spans is None and is_predicted:
                self._notes.add("Rows that no model has read, left out", place)
                continue
            if not (isinstance(text or "", str) and isinstance(spans or [], list)):
                raise UsageError(
                    f"{place}: {text_column!r} must be a string and {column!r} a list of spans. "
                    "Mend the row, or name other columns with --text-column and --label-column."
                )
            unit = self._options.offsets or (unit if unit in OFFSET_UNITS else None)
            yield OffsetRow(place, text or "", spans or [], unit)

    def _sentences(self, column: str, word_column: str) -> Iterator[Sentence]:
        for place, words, tags, text in self._whole_rows(word_column, column, "text"):
            words, tags = words or [], tags or []
            if not (isinstance(words, list) and isinstance(tags, list) and len(words) == len(tags)):
                raise UsageError(
                    f"{place}: {word_column!r} and {column!r} are not lists of the same length. "
                    "Give each word one tag."
                )
            if not all(isinstance(word, str | int | float) for word in words):
                raise UsageError(f"{place}: {word_column!r} holds more than words. Give strings.")
            tags = [self._tag_name(tag, column, place) for tag in tags]
            yield Sentence(list(map(str, words)), tags, place, text if type(text) is str else None)

    def _tag_name(self, tag: Any, column: str, place: str) -> str:
        if isinstance(tag, str) and not tag.strip().isdecimal():
            return tag.strip()
        if not (names := self._options.tag_names or self._class_names.get(column)):
            raise UsageError(
                f"{self._file.path}: {column!r} holds ids, and the file does not say what they "
                "mean. List the tags in id order, as in --tag-names O,B-PER,I-PER."
            )
        if not (str(tag).strip().isdecimal() and int(tag) < len(names)):
            raise UsageError(
                f"{place}: the tag {tag!r} is no id from 0 to {len(names) - 1}. "
                "Mend the row, or list all tags in id order with --tag-names."
            )
        return names[int(tag)]

    @cached_property
    def _class_names(self) -> dict[str, Sequence[str]]:
        """The `datasets` library keeps them in the file's schema, or in a file beside the data."""
        names, file = {}, self._file
        with suppress(OSError, ValueError, LookupError, TypeError):
            metadata = read_table(file).schema.metadata if file.is_columnar else None
            if metadata and b"huggingface" in metadata:
                info = json.loads(metadata[b"huggingface"])["info"]
            else:
                info = json.loads(Path(file.path).with_name("dataset_info.json").read_bytes())
            for column, feature in info["features"].items():
                match feature:
                    case [{"names": classes}] | {"feature": {"names": classes}}:
                        names[fold(column)] = classes
        return names

    def _whole_rows(self, *columns: str) -> Iterator[tuple[Any, ...]]:
        """Only the columns that are read must be whole: embeddings are often abbreviated too."""
        for place, *cells in zip(self._places, *map(self._cells, columns), strict=True):
            for column, cell in zip(columns, cells, strict=True):
                if isinstance(cell, list) and ... in cell:
                    raise UsageError(
                        f"{place}: NumPy abbreviated the list in {column!r} with '...', so part of "
                        "it is lost. Save the data as Parquet or JSONL instead."
                    )
            yield place, *cells

    def _text_column(self, kind: str) -> str | None:
        if self._options.text_column is not None:
            return self._chosen(self._options.text_column)
        return next((name for name in _TEXT_COLUMNS[kind] if name in self._columns), None)

    def _chosen(self, name: str) -> str:
        if fold(name) not in self._columns:
            raise UsageError(
                f"{self._places[0]}: there is no column {name!r}. Choose one of {self._listing}."
            )
        return fold(name)

    @property
    def _listing(self) -> str:
        return ", ".join(self._columns)[:300]

    def _cells(self, column: str | None) -> list[Any]:
        return self._columns[column] if column in self._columns else [None] * len(self._places)

    def _lists(self, column: str) -> list[list[Any]]:
        return [cell if isinstance(cell, list) else [] for cell in self._cells(column)]

    def _tags(self, column: str) -> list[str]:
        return [item for items in self._lists(column) for item in items if isinstance(item, str)]

    def _spans(self, column: str) -> set[tuple[int, Span]]:
        rows = enumerate(self._lists(column))
        return {(n, span) for n, items in rows for span in map(parse_span, items) if span}
