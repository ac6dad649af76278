"""CoNLL columns: a word on each line, and a blank line after each sentence."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from batchner.corpus.schema import fold
from batchner.errors import UsageError
from batchner.learn.gold.examples import (
    Example,
    GoldOptions,
    Notes,
    likeliest_gold,
    says_gold,
    which_column,
)
from batchner.learn.gold.tagged_words import (
    Sentence,
    are_bare_types,
    are_rivals,
    are_tags,
    entity_words,
    examples_of,
    is_sure_tag,
    is_tag,
)

_WORD_HEADING = re.compile(r"(word|token|form|text|char|character)s?")
_TAG_HEADING = re.compile(r"(ner?|bio|iob2?)?[-_ ]?(tag|label|ner?|entity)s?")
_SENTENCE_HEADING = re.compile(r"(sent(ence)?|doc(ument)?)[-_ ]?(#|id|idx|no|num|number)?")
_ID_HEADING = re.compile(r"(.*[-_ ])?(#|id|idx|index|no|number)?")
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")
_RAW_TEXT = re.compile(r"#\s*text\s*=\s*(.*)")
_NEW_DOCUMENT = re.compile(r"#\s*(newdoc\b(?!\t)|(\w+:)?document_id\s*=)|-DOCSTART-")
# A spreadsheet saves the word `"` as four of them.
_QUOTED = re.compile(r'^"((?:[^"]|"")+)"$')


class Line(NamedTuple):
    number: int
    text: str
    cells: list[str]

    @property
    def is_plain(self) -> bool:
        """Certainly a word or a header: a line that starts with # may be a comment or a hashtag."""
        return bool(self.cells) and not self.cells[0].startswith(("#", "-DOCSTART-"))

    @property
    def is_tagged(self) -> bool:
        """Whether it has a tag, and no cell of three words or more."""
        is_short = all(cell.count(" ") < 2 for cell in self.cells)
        return is_short and len(self.cells) > 1 and any(map(is_sure_tag, self.cells))

    @property
    def has_headings(self) -> bool:
        """One for the words and one for the tags. `text` may also head a table of whole texts."""
        names = [name for name in map(fold, self.cells) if name != "text"]
        return any(map(_WORD_HEADING.fullmatch, names)) and any(map(_heads_tags, names))


def cut_into_cells(texts: Sequence[str], separator: str | None) -> list[Line]:
    """Without a `separator`, a line is cut at its tabs, or else at its spaces."""
    lines = [Line(n, text, _cells(text, separator)) for n, text in enumerate(texts, 1)]
    _lift_tags_from_attributes([line.cells for line in lines if line.is_plain])
    return lines


def _cells(text: str, separator: str | None) -> list[str]:
    if separator:
        # A longer line is no word, and `csv` might refuse it.
        cells = next(csv.reader([text[: csv.field_size_limit()]], delimiter=separator), [])
    elif "\t" in text:
        cells = re.split("\t+", text.rstrip(" \t"))
        cells = [_QUOTED.sub(lambda match: match[1].replace('""', '"'), cell) for cell in cells]
    else:
        cells = re.split(" +", text.strip(" "))
        if text.startswith(" ") and len(cells) == 1:
            cells = [" ", *cells]
    # Where each character has a line, the space has one too.
    cells = [cell.strip(" ") or cell[:1] for cell in cells]
    return cells if any(map(str.strip, cells)) else []


def _lift_tags_from_attributes(rows: Sequence[list[str]]) -> None:
    """Make CoNLL-U's last column, as in `SpaceAfter=No|name=B-LOC`, a column of tags."""
    if not any("=" in row[-1] for row in rows if len(row) > 2):
        return
    attributes = [dict(part.rpartition("=")[::2] for part in row[-1].split("|")) for row in rows]
    values: dict[str, list[str]] = {}
    for each in attributes:
        for name, value in each.items():
            values.setdefault(name, []).append(value)
    if names := [name for name, column in values.items() if _are_entity_tags(column)]:
        name = max(names, key=lambda name: entity_words(values[name]))
        for row, each in zip(rows, attributes, strict=True):
            row[-1] = each.get(name, "O")


def read_conll(
    lines: Sequence[Line], path: str, options: GoldOptions, notes: Notes
) -> list[Example]:
    if not any(line.is_plain for line in lines):
        return []
    lines = _without_title(lines)
    roles = _Roles(lines, path, options, notes)
    return list(examples_of(list(_sentences(lines, path, roles)), options.strict))


def _without_title(lines: Sequence[Line]) -> Sequence[Line]:
    """A spreadsheet may have a title above its header, or Excel's `sep=;`."""
    first = next((line for line in lines if line.has_headings or line.is_tagged), None)
    if first is None or first.is_tagged:
        return lines
    return [line for line in lines if line.number >= first.number or not line.is_plain]


class _Roles:
    """Which column holds what, judged by the lines that are certainly words."""

    def __init__(
        self, lines: Sequence[Line], path: str, options: GoldOptions, notes: Notes
    ) -> None:
        self._path = path
        plain = [line for line in lines if line.is_plain]
        self.width = Counter(len(line.cells) for line in plain).most_common(1)[0][0]
        self._lines = [line for line in plain if len(line.cells) >= self.width]
        self.header = self._lines.pop(0).cells if _has_header(self._lines) else []
        self._names = [fold(name) for name in self.header]
        self._columns = _columns(self._lines)
        #: The columns that name a word's sentence or document.
        self.sentence = self._headed(_SENTENCE_HEADING)

        word = tag = None
        if options.label_column is not None:
            tag = self._chosen("--label-column", options.label_column)
        if options.text_column and (self.header or options.text_column.isdecimal()):
            word = self._chosen("--text-column", options.text_column)
        elif options.text_column:
            # The name may be meant for the tables that are read along with this file.
            notes.add("Files without a header, for which --text-column must be a number", path)
        self.word = self._find_words(tag) if word is None else word
        self.tag = self._find_tags() if tag is None else tag
        if self.word == self.tag:
            raise UsageError(
                f"{path}: column {self.tag + 1} cannot hold both the words and the tags. "
                "Name one with --text-column and another with --label-column."
            )
        self.tags = frozenset(self._columns[self.tag])
        #: Whether the first column counts the words, as in CoNLL-U.
        self.is_numbered = 0 not in (self.word, self.tag, *self.sentence) and self._counts(0)

    def _headed(self, heading: re.Pattern[str]) -> list[int]:
        return [index for index, name in enumerate(self._names) if heading.fullmatch(name)]

    def _chosen(self, option: str, choice: str) -> int:
        for choices in (self._names, [str(number) for number in range(1, self.width + 1)]):
            if fold(choice) in choices:
                return choices.index(fold(choice))
        raise UsageError(
            f"{self._path} has no column {choice!r}. Give {option} a number from 1 to {self.width}"
            + (f", or one of {', '.join(self.header)}." if self.header else ".")
        )

    def _find_words(self, tag: int | None) -> int:
        """The column that is headed so, or else the first that holds no tags, numbers or ids."""
        if headed := [index for index in self._headed(_WORD_HEADING) if index != tag]:
            return headed[0]
        others = [index for index in range(self.width) if index != tag]
        others = [index for index in others if not all(map(is_tag, self._columns[index]))] or others
        ids = [*self.sentence, *self._headed(_ID_HEADING)]
        for index in others:
            if self.width <= 2 or not (index in ids or self._counts(index) or self._repeats(index)):
                return index
        raise UsageError(
            f"{self._path} has no column of words, only tags, numbers and values that repeat. "
            "If one of them is the words, give its number with --text-column."
        )

    def _counts(self, index: int) -> bool:
        """Whether it holds numbers. The first line may be a header that went unnoticed."""
        column = self._columns[index]
        return all(map(_WORD_NUMBER.fullmatch, column[1:] or column))

    def _repeats(self, index: int) -> bool:
        """Whether a value mostly stays the same from word to word, as a document's name does."""
        neighbours = [(a, b) for a, b in pairwise(self._lines) if a.number + 1 == b.number]
        return 2 * sum(a.cells[index] == b.cells[index] for a, b in neighbours) > len(neighbours)

    def _find_tags(self) -> int:
        columns = {index: each for index, each in enumerate(self._columns) if index != self.word}
        found = [index for index, column in columns.items() if _are_entity_tags(column)]
        # Bare types need a heading, or else an O and no plainer column of entities.
        doubtful = [index for index, name in enumerate(self._names) if _heads_tags(name)]
        if not any(entity_words(columns[index]) for index in found):
            doubtful += [index for index, column in columns.items() if "O" in column]
        words = self._columns[self.word]
        found += [i for i in columns if i in doubtful and are_bare_types(columns[i], words)]
        if not found:
            raise UsageError(
                f"{self._path} has no column of tags such as O and B-PER. Put a word and its tag "
                "on each line, or mark entities as in [city : Oslo]. If the tags are bare types "
                "such as CITY, give their column's number with --label-column."
            )
        titles = {i: repr(self.header[i]) if self.header else f"column {i + 1}" for i in found}
        preferred = likeliest_gold([fold(title) for title in titles.values()])
        found = [index for index in sorted(titles) if fold(titles[index]) in preferred]
        # A column of nested entities is the emptier one.
        main = max(found, key=lambda index: entity_words(columns[index]))
        if rivals := [index for index in found if are_rivals(columns[main], columns[index])]:
            raise which_column(self._path, [titles[index] for index in sorted([main, *rivals])])
        return main


def _has_header(lines: Sequence[Line]) -> bool:
    """Either it has the usual names, or it has no tag above a column of nothing else."""
    first, *later = lines
    if any(map(is_tag, first.cells)) or not later:
        return False
    if first.has_headings or any(_TAG_HEADING.fullmatch(fold(cell)) for cell in first.cells[1:]):
        return True
    return any(all(map(is_tag, column)) and entity_words(column) for column in _columns(later))


def _columns(lines: Sequence[Line]) -> list[tuple[str, ...]]:
    return list(zip(*(line.cells for line in lines), strict=False))


def _heads_tags(name: str) -> bool:
    return bool(_TAG_HEADING.fullmatch(name)) or says_gold(name)


def _are_entity_tags(column: Sequence[str]) -> bool:
    """Syntactic chunks are written like entities."""
    return are_tags(column) and "B-NP" not in column and "I-NP" not in column


def _sentences(lines: Sequence[Line], path: str, roles: _Roles) -> Iterator[Sentence]:
    current: Sentence | None = None
    text = document = None
    sentence_name = ""
    for line in [*lines, Line(0, "", [])]:
        cells, place = line.cells, f"{path}:{line.number}"
        # A spreadsheet's blank row may still have its number.
        if len(cells) == roles.width and not (cells[roles.word] or cells[roles.tag]):
            cells = []
        opens_document = _NEW_DOCUMENT.match(line.text.lstrip())
        is_word = bool(cells) and not opens_document and _is_word(line, roles, place)
        name = " ".join(cells[index] for index in roles.sentence).strip() if is_word else ""
        if current and (opens_document or not cells or name not in ("", sentence_name)):
            yield current
            current = text = None
        sentence_name = name or sentence_name
        if opens_document:
            document = place
        elif is_word:
            current = current or Sentence([], [], place, text, document)
            current.words.append(cells[roles.word] or " ")  # an editor may have trimmed it
            current.tags.append(cells[roles.tag])
        elif match := _RAW_TEXT.match(line.text):
            text = match[1].strip()


def _is_word(line: Line, roles: _Roles, place: str) -> bool:
    cells = line.cells
    if cells == roles.header or _is_comment(cells, roles):
        return False
    if roles.is_numbered and cells[0][:1].isdigit() and not cells[0].isdigit():
        return False  # "1-2" repeats the words below it
    is_short = len(cells) <= max(roles.word, roles.tag, *roles.sentence)
    if is_short or (len(cells) > roles.width and "\t" not in line.text):
        raise UsageError(
            f"{place}: {line.text.strip()!r} has {len(cells)} columns, and most lines have "
            f"{roles.width}. Give each word its tag, and start a comment with #."
        )
    return True


def _is_comment(cells: list[str], roles: _Roles) -> bool:
    if not cells[0].startswith("#"):
        return False
    if roles.word or len(cells) != roles.width:
        return True
    return not (is_tag(cells[roles.tag]) or cells[roles.tag] in roles.tags)
