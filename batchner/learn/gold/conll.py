"""CoNLL columns: a word on each line, and a blank line after each sentence."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from batchner.corpus.columns import fold
from batchner.corpus.input_file import InputFile
from batchner.errors import UsageError
from batchner.learn.gold.examples import Example, GoldOptions
from batchner.learn.gold.tagged_words import Sentence, are_tags, entity_words, examples_of, is_tag

_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")
_RAW_TEXT = re.compile(r"#\s*text\s*=\s*(.*)")
_NEW_DOCUMENT = re.compile(r"#\s*(newdoc\b(?!\t)|(\w+:)?document_id\s*=)|-DOCSTART-")
_WORD_HEADING = re.compile(r"(word|token|form|text|char|character)s?")
_TAG_HEADING = re.compile(r"(ner?|bio|iob2?)?[-_ ]?(tag|label|ner?|entity)s?")
_SENTENCE_HEADING = re.compile(r"(sent(ence)?|doc(ument)?)[-_ ]?(#|id|idx|no|number)?")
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
    tagged = [row for row in rows if any(is_tag(cell) and cell != "0" for cell in row)]
    tagged = [row for row in tagged if row[1:] and all(cell.count(" ") < 2 for cell in row)]
    # The first row may be a header.
    return bool(tagged) and 2 * len(tagged) >= len(rows)


def read_conll(lines: Sequence[Line], path: str, options: GoldOptions) -> list[Example]:
    if not (rows := [line.cells for line in lines if line.is_plain]):
        return []
    layout = _find_layout(rows, path, options)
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


def _find_layout(rows: list[list[str]], path: str, options: GoldOptions) -> _Layout:
    width = Counter(map(len, rows)).most_common(1)[0][0]
    rows = [row for row in rows if len(row) == width]
    header = rows.pop(0) if _is_header(rows) else []
    names = [fold(name) for name in header]
    columns = [Counter(row[index] for row in rows) for index in range(width)]

    def named(heading: re.Pattern[str]) -> list[int]:
        return [index for index, name in enumerate(names) if heading.fullmatch(name)]

    def chosen(option: str, choice: str) -> int:
        for choices in (names, [str(number) for number in range(1, width + 1)]):
            if fold(choice) in choices:
                return choices.index(fold(choice))
        raise UsageError(
            f"{path} has no column {choice!r}. Give {option} a number from 1 to {width}"
            + (f", or one of {', '.join(header)}." if header else ".")
        )

    sentence = named(_SENTENCE_HEADING)
    numbers = sum(count for cell, count in columns[0].items() if _WORD_NUMBER.fullmatch(cell))
    is_numbered = width > 2 and 0 not in sentence and numbers >= max(len(rows) - 1, 1)
    if header and options.text_column:
        word = chosen("--text-column", options.text_column)
    elif headed := named(_WORD_HEADING):
        word = headed[0]
    else:
        unnumbered = set(range(int(is_numbered), width))
        word = min(unnumbered - {*sentence, *named(_ID_HEADING)}, default=0)

    if options.label_column is not None:
        tag = chosen("--label-column", options.label_column)
    elif candidates := [i for i in range(width) if i != word and _are_entity_tags(columns[i])]:
        # A column of nested entities is the emptier one.
        tag = max(candidates, key=lambda index: entity_words(columns[index]))
    else:
        raise UsageError(
            f"{path} has no column of tags such as O and B-PER. Put a word and its tag on "
            "each line, with a tab or space between them, or use another gold format."
        )
    is_numbered = is_numbered and word > 0
    return _Layout(width, word, tag, sentence, is_numbered, header, frozenset(columns[tag]))


def _is_header(rows: Sequence[list[str]]) -> bool:
    """Either it has the usual names, or it has no tag above a column of nothing else."""
    first, *later = rows
    if any(map(is_tag, first)) or not later:
        return False
    if any(_TAG_HEADING.fullmatch(fold(cell)) for cell in first[1:]):
        return True
    columns = list(map(set, zip(*later, strict=True)))
    return any(all(map(is_tag, column)) and column - {"O", "0"} for column in columns)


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
