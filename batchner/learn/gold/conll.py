"""CoNLL columns: a word on each line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from batchner.errors import UsageError
from batchner.learn.gold.examples import Example
from batchner.learn.gold.tagged_words import Sentence, examples_of, is_tag

_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")
_RAW_TEXT = re.compile(r"#\s*text\s*=\s*(.*)")
_NEW_DOCUMENT = re.compile(r"#\s*newdoc\b|-DOCSTART-")
_HEADING = re.compile(r"(ner?|bio|iob2?)?[-_ ]?(tag|label|ner?|entity)s?", re.IGNORECASE)


class _Layout(NamedTuple):
    word: int
    tag: int
    width: int
    tags: frozenset[str]


def has_tag_columns(lines: Sequence[str]) -> bool:
    rows = _plain_rows(lines)
    return 2 * sum(any(is_tag(c) and c != "0" for c in row[1:]) for row in rows) > len(rows)


def read_conll(lines: Sequence[str], path: str, label_column: str | None) -> list[Example]:
    if not (rows := _plain_rows(lines)):
        return []
    layout = _find_layout(rows, path, label_column)
    return list(examples_of(list(_sentences(lines, path, layout))))


def _cells(line: str) -> list[str]:
    if not line.strip():
        return []
    line = line.rstrip(" \t")
    return [cell.strip(" ") for cell in re.split("\t+" if "\t" in line else " +", line.lstrip(" "))]


def _plain_rows(lines: Sequence[str]) -> list[list[str]]:
    """The rows that are certainly words: one that starts with # may be a comment or a hashtag."""
    rows = map(_cells, lines)
    return [row for row in rows if row and not row[0].startswith(("#", "-DOCSTART-"))]


def _find_layout(rows: list[list[str]], path: str, label_column: str | None) -> _Layout:
    width = Counter(map(len, rows)).most_common(1)[0][0]
    columns = [Counter(row[index] for row in rows if len(row) == width) for index in range(width)]
    numbers = sum(count for cell, count in columns[0].items() if _WORD_NUMBER.fullmatch(cell))
    word = int(width > 2 and numbers >= max(columns[0].total() - 1, 1))
    later = range(word + 1, width)
    if label_column is not None:
        if label_column not in [str(index + 1) for index in later]:
            raise UsageError(
                f"{path} has {width} unnamed columns, with the word in column {word + 1}, and "
                f"--label-column is {label_column!r}. Give the number of the column of tags."
            )
        tag = int(label_column) - 1
    else:
        tag = max(later, key=lambda index: _likeness_to_tags(columns[index]), default=word)
        if tag == word or not any(is_tag(cell) and not cell.isdigit() for cell in columns[tag]):
            raise UsageError(
                f"{path} has no column of tags such as O and B-PER. Put a word and its tag on "
                "each line, with a tab or space between them, or use another gold format."
            )
    return _Layout(word, tag, width, frozenset(columns[tag]))


def _likeness_to_tags(column: Counter[str]) -> tuple[int, ...]:
    """Syntactic chunks look like entities, and a column of nested entities is the emptier one."""
    tags = sum(count for cell, count in column.items() if is_tag(cell) and cell != "0")
    is_chunks = "B-NP" in column or "I-NP" in column
    is_possible, is_mostly_tags = tags > 0 and not is_chunks, 2 * tags > column.total()
    return is_possible, len(column) > 1, is_mostly_tags, "O" in column, tags - column["O"]


def _sentences(lines: Sequence[str], path: str, layout: _Layout) -> Iterator[Sentence]:
    current: Sentence | None = None
    text = document = None
    is_first_row = True
    for number, line in enumerate([*lines, ""], 1):
        cells, place = _cells(line), f"{path}:{number}"
        opens_document = _NEW_DOCUMENT.match(line.lstrip()) and not line.startswith("#newdoc\t")
        if (opens_document or not cells) and current:
            yield current
            current = text = None
        if opens_document:
            document = place
        elif not cells or (layout.word and not cells[0].isdigit() and cells[0][:1].isdigit()):
            continue  # "1-2" repeats the words below it
        elif _is_comment(cells, layout):
            text = match[1].strip() if (match := _RAW_TEXT.match(line)) else text
        elif len(cells) <= layout.tag or (len(cells) > layout.width and "\t" not in line):
            raise UsageError(
                f"{place}: {line.strip()!r} has {len(cells)} columns, and most lines have "
                f"{layout.width}. Give each word its tag, and start a comment with #."
            )
        else:
            if not (is_first_row and _HEADING.fullmatch(cells[layout.tag])):
                current = current or Sentence([], [], place, text, document)
                current.words.append(cells[layout.word])
                current.tags.append(cells[layout.tag])
            is_first_row = False


def _is_comment(cells: list[str], layout: _Layout) -> bool:
    if not cells[0].startswith("#"):
        return False
    if layout.word or len(cells) != layout.width:
        return True
    return not (is_tag(cells[layout.tag]) or cells[layout.tag] in layout.tags)
