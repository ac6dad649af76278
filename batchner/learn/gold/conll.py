"""CoNLL columns: a word on each line, and a blank line after each sentence."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from batchner.corpus.columns import fold
from batchner.corpus.input_file import InputFile
from batchner.errors import UsageError
from batchner.learn.gold.examples import Example, GoldOptions, Notes
from batchner.learn.gold.rivals import ambiguity, are_rivals, likeliest_gold, says_gold
from batchner.learn.gold.tagged_words import (
    Sentence,
    are_tags,
    could_be_types,
    entity_words,
    examples_of,
    is_tag,
    runs_of_types,
)

_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")
_RAW_TEXT = re.compile(r"#\s*text\s*=\s*(.*)")
_NEW_DOCUMENT = re.compile(r"#\s*(newdoc\b(?!\t)|(\w+:)?document_id\s*=)|-DOCSTART-")
_WORD_HEADING = re.compile(r"(word|token|form|text|char|character)s?")
_TAG_HEADING = re.compile(r"(ner?|bio|iob2?)?[-_ ]?(tag|label|ner?|entity)s?")
_SENTENCE_HEADING = re.compile(r"(sent(ence)?|doc(ument)?)[-_ ]?(#|id|idx|no|num|number)?")
_ID_HEADING = re.compile(r"(.*[-_ ])?(#|id|idx|index|no|number)?")
_QUOTED = re.compile(r'"((?:[^"]|"")+)"')


class Line(NamedTuple):
    number: int
    text: str
    cells: list[str]

    @property
    def is_plain(self) -> bool:
        """Certainly a word or a header: a line that starts with # may be a comment or a hashtag."""
        return bool(self.cells) and not self.cells[0].startswith(("#", "-DOCSTART-"))


class _Layout(NamedTuple):
    """Which column holds what."""

    width: int
    word: int
    tag: int
    #: Those that name the word's sentence or document.
    sentence: list[int]
    #: Whether the first column counts the words, as in CoNLL-U.
    is_numbered: bool
    header: list[str]
    tags: frozenset[str]


class _Table:
    """The lines that are certainly words and have the usual number of columns."""

    def __init__(self, lines: Sequence[Line], path: str) -> None:
        self.path = path
        self.plain = [line for line in lines if line.is_plain]
        self.width = Counter(len(line.cells) for line in self.plain).most_common(1)[0][0]
        self.lines = [line for line in self.plain if len(line.cells) == self.width]
        has_header = _is_header([line.cells for line in self.lines])
        self.header = self.lines.pop(0).cells if has_header else []
        self.names = [fold(name) for name in self.header]
        self.columns = [[line.cells[index] for line in self.lines] for index in range(self.width)]
        self.counts = [Counter(column) for column in self.columns]

    def named(self, heading: re.Pattern[str]) -> list[int]:
        return [index for index, name in enumerate(self.names) if heading.fullmatch(name)]

    def chosen(self, option: str, choice: str) -> int:
        for choices in (self.names, [str(number) for number in range(1, self.width + 1)]):
            if fold(choice) in choices:
                return choices.index(fold(choice))
        raise UsageError(
            f"{self.path} has no column {choice!r}. Give {option} a number from 1 to {self.width}"
            + (f", or one of {', '.join(self.header)}." if self.header else ".")
        )

    def title(self, index: int) -> str:
        return repr(self.header[index]) if self.header else f"column {index + 1}"

    def numbers_in(self, index: int) -> int:
        return sum(n for cell, n in self.counts[index].items() if _WORD_NUMBER.fullmatch(cell))

    def repeats(self, index: int) -> bool:
        """Whether a value mostly stays the same from word to word, as a document's name does."""
        same = [
            above.cells[index : index + 1] == below.cells[index : index + 1]
            for above, below in pairwise(self.plain)
            if above.number + 1 == below.number
        ]
        return 2 * sum(same) > len(same)


def split_lines(texts: Sequence[str], file: InputFile) -> list[Line]:
    if texts and texts[0].startswith("#FORMAT=WebAnno"):
        raise UsageError(
            f"{file.path} is WebAnno TSV, which batchner does not read. "
            'In INCEpTION or WebAnno, export the documents as "CoNLL 2002" instead.'
        )
    head = "".join([text for text in texts if not text.startswith("#")][:20])
    is_spreadsheet = file.format == "csv" or (file.format == "tsv" and not {" ", "\t"} & set(head))
    separator = max("\t,;", key=head.count) if is_spreadsheet else None
    lines = [Line(n, text, _cells(text, separator)) for n, text in enumerate(texts, 1)]
    _lift_tags_from_attributes([line.cells for line in lines if line.is_plain])
    return lines


def has_tag_columns(lines: Sequence[Line]) -> bool:
    """A table of texts may have a column of S, M and L too, but not beside single words."""
    rows = [line.cells for line in lines if line.is_plain]
    short = [row for row in rows if row[1:] and all(cell.count(" ") < 2 for cell in row)]
    tagged = [row for row in short if any(is_tag(cell) and cell != "0" for cell in row)]
    # Bare types may have few O, but there is then no text, list or bracket to read instead.
    has_only_words = short == rows and not any("[" in cell[:-1] for row in rows for cell in row)
    if short and has_only_words and (any("O" in row for row in tagged) or _are_headings(rows[0])):
        return True
    # The first row may be a header.
    return bool(tagged) and 2 * len(tagged) >= len(rows)


def read_conll(
    lines: Sequence[Line], path: str, options: GoldOptions, notes: Notes
) -> list[Example]:
    if not any(line.is_plain for line in lines):
        return []
    layout = _find_layout(_Table(lines, path), options, notes)
    return list(examples_of(list(_sentences(lines, path, layout)), options.strict))


def _cells(text: str, separator: str | None) -> list[str]:
    if separator:
        # A longer line is no word, and `csv` might refuse it.
        cells = next(csv.reader([text[: csv.field_size_limit()]], delimiter=separator), [])
    elif "\t" in text:
        cells = [_unquoted(cell) for cell in re.split("\t+", text.rstrip(" \t"))]
    else:
        cells = re.split(" +", text.strip(" "))
        if text.startswith(" ") and len(cells) == 1:
            cells = [" ", *cells]
    # Where each character has a line, the space has one too.
    cells = [cell.strip(" ") or cell[:1] for cell in cells]
    return cells if any(map(str.strip, cells)) else []


def _unquoted(cell: str) -> str:
    """A spreadsheet saves the word `"` as four of them."""
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def _lift_tags_from_attributes(rows: Sequence[list[str]]) -> None:
    """Make CoNLL-U's last column, as in `SpaceAfter=No|name=B-LOC`, a column of tags."""
    if not any("=" in row[-1] for row in rows if len(row) > 2):
        return
    attributes = [dict(part.rpartition("=")[::2] for part in row[-1].split("|")) for row in rows]
    values: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for each in attributes:
        for name, value in each.items():
            values[name][value] += 1
    if names := [name for name, column in values.items() if _are_entity_tags(column)]:
        name = max(names, key=lambda name: entity_words(values[name]))
        for row, each in zip(rows, attributes, strict=True):
            row[-1] = each.get(name, "O")


def _find_layout(table: _Table, options: GoldOptions, notes: Notes) -> _Layout:
    word = tag = None
    if options.label_column is not None:
        tag = table.chosen("--label-column", options.label_column)
    if options.text_column and (table.header or options.text_column.isdecimal()):
        word = table.chosen("--text-column", options.text_column)
    elif options.text_column:
        # The name may be meant for the tables that are read along with this file.
        notes.add("Files without a header, for which --text-column must be a number", table.path)

    sentence = table.named(_SENTENCE_HEADING)
    counts_words = table.numbers_in(0) >= max(len(table.lines) - 1, 1)
    is_numbered = table.width > 2 and 0 not in sentence and counts_words
    if word is None:
        word = _find_words(table, tag, is_numbered)
    if tag is None:
        tag = _find_tags(table, word)
    if word == tag:
        raise UsageError(
            f"{table.path}: column {tag + 1} cannot hold both the words and the tags. "
            "Name one with --text-column and another with --label-column."
        )
    tags = frozenset(table.counts[tag])
    return _Layout(table.width, word, tag, sentence, is_numbered and word > 0, table.header, tags)


def _find_words(table: _Table, tag: int | None, is_numbered: bool) -> int:
    """The column that is headed so, or else the first that holds no tags, numbers or ids."""
    if headed := [index for index in table.named(_WORD_HEADING) if index != tag]:
        return headed[0]
    columns = [index for index in range(table.width) if index != tag]
    columns = [index for index in columns if not all(map(is_tag, table.counts[index]))] or columns
    if columns and table.width <= 2:
        return columns[0]
    ids = [*table.named(_SENTENCE_HEADING), *table.named(_ID_HEADING)]
    if is_numbered:
        ids.append(0)
    for index in columns:
        if not (
            index in ids or table.numbers_in(index) == len(table.lines) or table.repeats(index)
        ):
            return index
    raise UsageError(
        f"{table.path} has no column of words, only tags, numbers and values that repeat. "
        "If one of them is the words, give its number with --text-column."
    )


def _find_tags(table: _Table, word: int) -> int:
    others = [index for index in range(table.width) if index != word]
    candidates = [index for index in others if _are_entity_tags(table.counts[index])]
    # Bare types with few O need a heading, or else an O and no plainer column of entities.
    doubtful = [index for index, name in enumerate(table.names) if _heads_tags(name)]
    if not any(entity_words(table.counts[index]) for index in candidates):
        doubtful += [index for index in others if {"O", "o"} & table.counts[index].keys()]
    for index in sorted(set(doubtful) - {word, *candidates}):
        if could_be_types(table.columns[index], table.columns[word]):
            candidates.append(index)
    if not candidates:
        raise UsageError(
            f"{table.path} has no column of tags such as O and B-PER. Put a word and its tag on "
            "each line, with a tab or space between them. If the tags are bare types such as "
            "CITY, give their column's number with --label-column."
        )
    return _choose_gold(table, sorted(candidates))


def _choose_gold(table: _Table, candidates: list[int]) -> int:
    if table.names:
        preferred = likeliest_gold([table.names[index] for index in candidates])
        candidates = [index for index in candidates if table.names[index] in preferred]
    # A column of nested entities is the emptier one.
    main = max(candidates, key=lambda index: entity_words(table.counts[index]))
    runs = {index: runs_of_types(table.columns[index]) for index in candidates}
    if rivals := [index for index in candidates if are_rivals(runs[main], runs[index])]:
        raise ambiguity(table.path, map(table.title, sorted([main, *rivals])))
    return main


def _is_header(rows: Sequence[list[str]]) -> bool:
    """Either it has the usual names, or it has no tag above a column of nothing else."""
    first, *later = rows
    if any(map(is_tag, first)) or not later:
        return False
    if _are_headings(first) or any(_TAG_HEADING.fullmatch(fold(cell)) for cell in first[1:]):
        return True
    columns = list(map(set, zip(*later, strict=True)))
    return any(all(map(is_tag, column)) and column - {"O", "0"} for column in columns)


def _are_headings(row: Sequence[str]) -> bool:
    """One for the words and one for the tags. `text` may also head a table of whole texts."""
    names = [name for name in map(fold, row) if name != "text"]
    return any(map(_WORD_HEADING.fullmatch, names)) and any(map(_heads_tags, names))


def _heads_tags(name: str) -> bool:
    return bool(_TAG_HEADING.fullmatch(name)) or says_gold(name)


def _are_entity_tags(column: Counter[str]) -> bool:
    """Syntactic chunks are written like entities."""
    return are_tags(column) and "B-NP" not in column and "I-NP" not in column


def _sentences(lines: Sequence[Line], path: str, layout: _Layout) -> Iterator[Sentence]:
    current: Sentence | None = None
    text = document = None
    sentence_name = ""
    for line in [*lines, Line(0, "", [])]:
        cells, place = line.cells, f"{path}:{line.number}"
        opens_document = _NEW_DOCUMENT.match(line.text.lstrip())
        is_word = bool(cells) and not opens_document and _is_word(line, layout, place)
        name = " ".join(cells[index] for index in layout.sentence).strip() if is_word else ""
        if current and (opens_document or not cells or name not in ("", sentence_name)):
            yield current
            current = text = None
        sentence_name = name or sentence_name
        if opens_document:
            document = place
        elif is_word:
            current = current or Sentence([], [], place, text, document)
            current.words.append(cells[layout.word] or " ")  # an editor may have trimmed it
            current.tags.append(cells[layout.tag])
        elif match := _RAW_TEXT.match(line.text):
            text = match[1].strip()


def _is_word(line: Line, layout: _Layout, place: str) -> bool:
    cells = line.cells
    if cells == layout.header or _is_comment(cells, layout):
        return False
    if layout.is_numbered and cells[0][:1].isdigit() and not cells[0].isdigit():
        return False  # "1-2" repeats the words below it
    is_short = len(cells) <= max(layout.word, layout.tag, *layout.sentence)
    if is_short or (len(cells) > layout.width and "\t" not in line.text):
        raise UsageError(
            f"{place}: {line.text.strip()!r} has {len(cells)} columns, and most lines have "
            f"{layout.width}. Give each word its tag, and start a comment with #."
        )
    return True


def _is_comment(cells: list[str], layout: _Layout) -> bool:
    if not cells[0].startswith("#"):
        return False
    if layout.word or len(cells) != layout.width:
        return True
    return not (is_tag(cells[layout.tag]) or cells[layout.tag] in layout.tags)
