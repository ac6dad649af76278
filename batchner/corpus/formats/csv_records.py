"""Parse CSV and TSV records one by one, each with its line. Cells stay strings."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import NamedTuple

from batchner.corpus.columns import spellings
from batchner.corpus.formats.source import too_long, undecodable
from batchner.corpus.formats.stream import Utf8Stream, line_stretches
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import BLOCK_BYTES, MAX_DOCUMENT_BYTES

_DELIMITERS = ",;\t|"
_EXCEL_DECLARATION = re.compile(rb"sep=([!-~\t])\r?\n", re.IGNORECASE)


class Header(NamedTuple):
    separator: str  # the delimiter, and the space after it if the header has one throughout
    names: tuple[str, ...]


class CsvRecord(NamedTuple):
    line: int
    offset: int
    raw: bytes
    cells: list[str]
    problem: str | None = None  # why it is a reject


def read_csv_records(
    file: InputFile, encoding: str = "utf-8"
) -> Iterator[tuple[Header, CsvRecord]]:
    with closing(Utf8Stream(file, encoding)) as stream:
        header, records = open_records(stream, file.format)
        for record in records:
            yield header, record


def open_records(
    stream: Utf8Stream, file_format: str, expected: str = ""
) -> tuple[Header, Iterator[CsvRecord]]:
    """The header and the records below it. An `expected` column helps to tell the delimiter."""
    stream.skip_byte_order_mark()
    head, line = stream.peek(BLOCK_BYTES), 1
    if b"\x00" in head[:4]:  # UTF-16 without a byte order mark passes for UTF-8
        raise undecodable(1)
    if declared := _EXCEL_DECLARATION.match(head):
        stream.read(declared.end())
        separator, line = declared[1].decode(), 2
    else:
        separator = _find_separator(head, "\t" if file_format == "tsv" else ",", expected)
    lines = chain.from_iterable(part.items for part in line_stretches(stream, keep_ends=True))
    records = _split_records(lines, separator, line, stream.position)
    first = next(records, None)
    names = _column_names(first.cells) if first else ()
    return Header(separator, names), _fitted(records, len(names))


def parse_records(data: bytes, header: Header, line: int) -> Iterator[CsvRecord]:
    """The records in a stretch of the file that holds only whole ones."""
    records = _split_records(data.splitlines(keepends=True), header.separator, line, 0)
    return _fitted(records, len(header.names))


def _find_separator(head: bytes, usual: str, expected: str) -> str:
    first_line = re.search(rb"[^\r\n]*[^\s,;|][^\r\n]*", head)
    text = first_line[0].decode(errors="replace") if first_line else ""
    csv.field_size_limit(MAX_DOCUMENT_BYTES)
    cells = {
        delimiter: next(csv.reader(io.StringIO(text), delimiter=delimiter), [])
        for delimiter in usual + _DELIMITERS
    }
    best = max(
        cells, key=lambda d: (bool(expected and spellings(cells[d], expected)), len(cells[d]))
    )
    later = [cell for cell in cells[best][1:] if cell]
    return f"{best} " if later and all(cell.startswith(" ") for cell in later) else best


def _column_names(cells: list[str]) -> tuple[str, ...]:
    """Every column gets a name of its own. Separators at the end of the header make no column."""
    while cells and not cells[-1].strip():
        cells = cells[:-1]
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, 1):
        name = cell.strip() or f"column_{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    return tuple(names)


def _split_records(
    lines: Iterable[bytes], separator: str, line: int, offset: int
) -> Iterator[CsvRecord]:
    source = iter(lines)
    taken: list[bytes] = []
    again: deque[bytes] = deque()

    def feed() -> Iterator[str]:
        while raw := again.popleft() if again else next(source, b""):
            taken.append(raw)
            try:
                yield raw.decode()
            except UnicodeDecodeError:
                raise undecodable(line + len(taken) - 1) from None

    csv.field_size_limit(MAX_DOCUMENT_BYTES)
    dialect = csv.reader([], delimiter=separator[0], skipinitialspace=len(separator) > 1).dialect
    reader = csv.reader(feed(), dialect, strict=True)
    while True:
        try:
            cells, problem = next(reader), None
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(f"The cell that opens on line {line}") from None
            # A stray quote must not swallow the lines below, so they are read again.
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            reader = csv.reader(feed(), dialect, strict=True)
            # Much TSV is written without quoting, so there a stray quote is just a character.
            cells = taken[0].decode().rstrip("\r\n").split(separator[0])
            problem = None if separator[0] == "\t" else "A quote is unclosed, or not doubled."
        raw = b"".join(taken)
        if len(raw) > MAX_DOCUMENT_BYTES:
            raise too_long(f"The record on line {line}")
        if any(map(str.strip, cells)):
            yield CsvRecord(line, offset, raw, cells, problem)
        line, offset = line + len(taken), offset + len(raw)
        taken.clear()


def _fitted(records: Iterable[CsvRecord], width: int) -> Iterator[CsvRecord]:
    for record in records:
        cells = record.cells
        if len(cells) == width or record.problem:
            yield record
        elif len(cells) > width and not any(map(str.strip, cells[width:])):
            yield record._replace(cells=cells[:width])
        else:
            yield record._replace(problem=f"{len(cells)} cells, but the header has {width}.")
