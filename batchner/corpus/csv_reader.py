"""CSV and TSV files as tables of strings: find the header, choose the quoting, read the cells."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice, starmap, zip_longest
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from batchner.corpus.column_paths import find_text_paths, or_default, text_column_error
from batchner.corpus.csv_grammar import (
    BACKSLASH,
    DOUBLED,
    LINE,
    REORDERED_HEADER,
    UNQUOTED,
    Extent,
    Grammar,
    Header,
    Kind,
    grammar_of,
    header_names,
)
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import (
    BLOCK_BYTES,
    MAX_DOCUMENT_BYTES,
    NO_RECORDS,
    SPREADSHEET_REFUSAL,
    Block,
    Chunk,
    ReadOptions,
    Reject,
    Survey,
    changed_while_read,
    pack_schema,
    too_long,
)
from batchner.corpus.row_texts import RowTexts
from batchner.corpus.schema import spellings
from batchner.corpus.stream import BlockReader, Utf8Stream, decoded, refuse_utf16
from batchner.errors import UsageError

_DELIMITERS = ",;\t|"
_EXCEL_DECLARATION = re.compile(rb"sep=([!#-~\t])\r?\n", re.IGNORECASE)
_SPREADSHEET_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_HEAD_BYTES = 1 << 20
_MOST_TITLE_LINES = 20
# Arrow's parser takes a while to start.
_ARROW_FROM_BYTES = 4 << 10


class CsvReader(BlockReader):
    @classmethod
    def survey(cls, file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        top = _read_top(file, options.encoding, or_default(options.text_columns))
        if not top.header.names:
            return NO_RECORDS
        if top.rival_line:
            raise text_column_error(
                "The header names no text column",
                f", only {', '.join(map(repr, top.header.names))[:300]}",
                f", but line {top.rival_line} names one. If the lines above it are a title, put a "
                "blank line below them. Otherwise name the right column with --text-column.",
            )
        schema = pa.schema([pa.field(name, pa.string()) for name in top.header.names])
        paths = find_text_paths(schema, options.text_columns)
        scan = _chosen_scan(file, options.encoding, top, dialect)
        dialect = f"{scan.header.quoting}:{scan.rows}"
        return Survey(scan.rows, pack_schema(schema), tuple(scan.blocks), paths, dialect=dialect)

    def begin(self, stream: Utf8Stream) -> None:
        """A survey is stored, so it has no names but those of the columns that are written."""
        header = _top_of(stream, or_default(self.options.text_columns)).header
        if not set(self.wanted_columns) <= set(header.names):
            raise changed_while_read()
        self._header = header._replace(quoting=self.found.dialect.partition(":")[0])

    def parse(self, data: bytes, block: Block) -> Chunk:
        separator, quoting, names = self._header
        # Arrow would keep the space after a delimiter and drop every backslash, and NUL upsets it.
        suits_arrow = (
            len(data) >= _ARROW_FROM_BYTES
            and len(separator) == 1
            and not (quoting == BACKSLASH and b"\\" in data)
            and b"\0" not in data
        )
        if block.regular and suits_arrow:
            return self._chunk(self._parse_with_arrow(data), [])
        good, rejects = [], []
        records = _records_in(data, self._header, block.line)
        for row, (line, record, extent) in enumerate(records, block.first_row):
            if extent.problem:
                rejects.append(Reject(row, line, extent.problem, record.rstrip("\r\n").encode()))
            else:
                good.append((record, extent.kind is Kind.REGULAR))
        if good and suits_arrow and all(is_regular for _, is_regular in good):
            data = "".join(record for record, _ in good).encode()
            return self._chunk(self._parse_with_arrow(data), rejects)
        rows = starmap(grammar_of(self._header).cells, good)
        cells = dict(zip(names, zip(*rows, strict=False), strict=False))
        columns = {name: pa.array(cells.get(name, ()), pa.string()) for name in self.wanted_columns}
        return self._chunk(pa.table(columns), rejects)

    def _chunk(self, table: pa.Table, rejects: list[Reject]) -> Chunk:
        return Chunk(table, RowTexts.of(table, self.text_paths), tuple(rejects))

    def _parse_with_arrow(self, data: bytes) -> pa.Table:
        separator, quoting, names = self._header
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, quote_char=quoting != UNQUOTED and '"', newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), include_columns=self.wanted_columns
            ),
        )

    def record_ends(self, data: bytes) -> Iterator[int]:
        text, position = data.decode(), 0
        for start, end, kind, _ in grammar_of(self._header).split(text):
            record = text[start:end].encode()
            if kind is not Kind.NO_RECORD:
                yield position + len(record.rstrip(b"\r\n"))
            position += len(record)


class CsvRecord(NamedTuple):
    line: int
    raw: bytes
    cells: list[str]
    problem: str | None  # why it is a reject


def read_csv_records(
    file: InputFile, encoding: str = "utf-8", expected: Sequence[str] = ()
) -> Iterator[tuple[Header, CsvRecord]]:
    """The header is the first line, or one below a title that has an `expected` column."""
    scan = _chosen_scan(file, encoding, _read_top(file, encoding, expected))
    for record in _records_of(file, encoding, scan):
        yield scan.header, record


def separator_of(file: InputFile, encoding: str) -> str:
    return _read_top(file, encoding, ()).header.separator


def _records_of(file: InputFile, encoding: str, scan: "CsvScan") -> Iterator[CsvRecord]:
    header, grammar = scan.header, grammar_of(scan.header)
    with Utf8Stream(file, encoding) as stream:
        for block in scan.blocks:
            stream.seek(block.offset)
            for line, text, extent in _records_in(stream.read(block.length), header, block.line):
                cells = grammar.cells(text, extent.kind is Kind.REGULAR)[: grammar.width]
                yield CsvRecord(line, text.rstrip("\r\n").encode(), cells, extent.problem)


def _records_in(data: bytes, header: Header, line: int) -> Iterator[tuple[int, str, Extent]]:
    """The records of one block, each with the line on which it starts."""
    text = decoded(data, line)
    for extent in grammar_of(header).split(text):
        record = text[extent.start : extent.end]
        if extent.kind is not Kind.NO_RECORD:
            yield line, record, extent
        line += _line_ends(record)


def _line_ends(text: str) -> int:
    ends = text.count("\n")
    return ends + text.count("\r") - text.count("\r\n") if "\r" in text else ends


class _HeaderLine(NamedTuple):
    header: Header
    start: int
    end: int


class Top(NamedTuple):
    """The header, and where the records begin."""

    header: Header
    is_quoted: bool
    offset: int
    line: int
    #: A later line that names an expected column, where the header names none.
    rival_line: int | None


def _read_top(file: InputFile, encoding: str, expected: Sequence[str]) -> Top:
    with Utf8Stream(file, encoding) as stream:
        return _top_of(stream, expected)


def _top_of(stream: Utf8Stream, expected: Sequence[str]) -> Top:
    stream.skip_byte_order_mark()
    (head, is_all), offset = stream.peek_lines(_HEAD_BYTES), stream.position
    if not head and not is_all:
        raise UsageError("The first line is over 1 MiB long. Put a header above the records.")
    if head.startswith(_SPREADSHEET_SIGNATURES):
        raise UsageError(SPREADSHEET_REFUSAL)
    refuse_utf16(head)
    declared = _EXCEL_DECLARATION.match(head)
    usual = "\t" * (stream.file.format == "tsv") + _DELIMITERS
    delimiters = declared[1].decode() if declared else usual
    text = head.decode(errors="surrogateescape")
    lines = LINE.finditer(text, declared.end() if declared else 0)
    filled = (line for line in lines if line[1].strip(f' "{_DELIMITERS}').strip())
    above: list[re.Match[str]] = []
    found = _HeaderLine(Header(delimiters[0]), len(text), len(text))
    rival_line = None
    for line in islice(filled, _MOST_TITLE_LINES + 1 if expected else 1):
        candidate = _as_header(text, line.start(), delimiters, expected)
        is_header = _has_any(candidate.header.names, expected)
        if not above or (is_header and _is_title(above, candidate, text)):
            found = candidate
        elif is_header:
            rival_line = 1 + _line_ends(text[: line.start()])
        if is_header:
            break
        above.append(line)
    top = text[: found.end].encode(errors="surrogateescape")
    is_quoted = '"' in text[found.start : found.end] and '"' not in "".join(found.header.names)
    first_line = 1 + _line_ends(decoded(top, 1))
    return Top(found.header, is_quoted, offset + len(top), first_line, rival_line)


def _has_any(names: Sequence[str], expected: Sequence[str]) -> bool:
    return any(spellings(names, name) for name in expected)


def _as_header(text: str, start: int, delimiters: str, expected: Sequence[str]) -> _HeaderLine:
    def cut(separator: str) -> tuple[list[str], bool, int]:
        grammar = grammar_of(Header(separator))
        record = grammar.record.match(text, start)
        end = (record or next(LINE.finditer(text, start))).end()
        return grammar.cells(text[start:end]), bool(record), end

    def merit(delimiter: str) -> tuple[bool, bool, int]:
        cells, is_well_quoted, _ = cut(delimiter)
        return _has_any(cells, expected), is_well_quoted, len(cells)

    separator = max(delimiters, key=merit)
    later = [cell for cell in cut(separator)[0][1:] if cell]
    if later and all(cell.startswith(" ") for cell in later):
        separator += " "
    cells, _, end = cut(separator)
    return _HeaderLine(Header(separator, DOUBLED, header_names(cells)), start, end)


def _is_title(lines: Sequence[re.Match[str]], below: _HeaderLine, text: str) -> bool:
    """Whether they stand apart from the table, or are too narrow to be its header themselves.

    Otherwise `below` is a record, one of whose cells happens to spell the name of a column.
    """
    if lines[-1].end() < below.start and not text.startswith(("\r", "\n"), below.end):
        return True
    separator = below.header.separator
    grammar = grammar_of(Header(separator))
    # A comma with a space after it is the title's own punctuation.
    titles = (line[1].replace(", ", " ") if separator == "," else line[1] for line in lines)
    # A header may leave its first column unnamed, as pandas does.
    widths = (1 + sum(bool(cell.strip()) for cell in grammar.cells(t)[1:]) for t in titles)
    widest, width = max(widths), len(below.header.names)
    # No title is narrower than a table of one column.
    return widest < width or len(lines) == widest == width == 1


@dataclass
class CsvScan:
    """A file's records under one way of quoting."""

    header: Header
    rows: int = 0
    blocks: list[Block] = field(default_factory=list)
    #: How much speaks against this way of quoting, in lines.
    faults: float = 0
    has_backslash_escape: bool = False
    #: Why the file cannot be read this way.
    error: UsageError | None = None


def _chosen_scan(file: InputFile, encoding: str, top: Top, dialect: str = "") -> CsvScan:
    """Under the best quoting, unless that changes the records that `dialect` stands for."""
    scan = _best_scan(file, encoding, top)
    old_quoting, _, old_rows = dialect.partition(":")
    if old_quoting in {DOUBLED, BACKSLASH, UNQUOTED} - {scan.header.quoting}:
        old = _scan(file, encoding, top, old_quoting, math.inf)
        if not _begin_alike(file, encoding, old, scan, int(old_rows or old.rows)):
            scan = old
    if scan.error:
        raise scan.error
    return scan


def _begin_alike(file: InputFile, encoding: str, old: CsvScan, new: CsvScan, rows: int) -> bool:
    """Whether so many records are the same lines in both, and the same ones are rejects."""

    def outline(scan: CsvScan) -> Iterator[object]:
        for record in islice(_records_of(file, encoding, scan), rows):
            yield record.line, record.raw, bool(record.problem)

    return all(before == now for before, now in zip_longest(outline(old), outline(new)))


def _best_scan(file: InputFile, encoding: str, top: Top) -> CsvScan:
    """Under the quoting that leaves the whole file with the fewest faults."""
    first = best = _scan(file, encoding, top, DOUBLED, math.inf)
    is_possible = {
        BACKSLASH: first.has_backslash_escape,
        UNQUOTED: top.header.separator[0] == "\t" and not top.is_quoted,
    }
    for other in filter(is_possible.get, is_possible):
        if best.faults:
            scan = _scan(file, encoding, top, other, best.faults)
            best = scan if scan.faults < best.faults else best
    return best


def _scan(file: InputFile, encoding: str, top: Top, quoting: str, enough: float) -> CsvScan:
    """Gives up at `enough` faults."""
    scan = CsvScan(top.header._replace(quoting=quoting))
    grammar = grammar_of(scan.header)
    line, size, is_last = top.line, BLOCK_BYTES, False
    with Utf8Stream(file, encoding) as stream:
        stream.seek(top.offset)
        while not is_last and scan.faults < enough:
            data, is_last = stream.peek_lines(size)
            text = decoded(data, line)
            is_all = (lambda: not file.is_growing()) if is_last else (lambda: False)
            if size > MAX_DOCUMENT_BYTES and not is_last and grammar.is_unclosed(text):
                rest = stream.position + len(data)
                is_all = cache(partial(_never_closes, file, encoding, rest, grammar))
            # What follows a long record goes into blocks of the usual size.
            most = 1 if size > BLOCK_BYTES else None
            if extents := list(islice(grammar.split(text, is_all), most)):
                length = len(data) - len(text[extents[-1].end :].encode())
                text = text[: extents[-1].end]
                seekable = stream.is_seekable or not scan.blocks
                regular = all(each.kind is Kind.REGULAR for each in extents)
                block = Block(scan.rows, length, seekable, stream.position, length, line, regular)
                _add(scan, block, text, extents)
                stream.skip(length)
                line, size = line + _line_ends(text), BLOCK_BYTES
                is_last = is_last and not most
            elif size > MAX_DOCUMENT_BYTES and not is_last:
                # Another way of quoting may yet find its end.
                scan.faults, scan.error = math.inf, too_long(f"The record on line {line}")
            else:
                size = min(2 * size, MAX_DOCUMENT_BYTES + 2)
    return scan


def _never_closes(file: InputFile, encoding: str, offset: int, grammar: Grammar) -> bool:
    """Whether the quote that is open at `offset` is a stray one, and not that of a long cell."""
    with Utf8Stream(file, encoding) as stream:
        stream.seek(offset)
        while data := stream.peek_lines(BLOCK_BYTES)[0] or stream.peek(BLOCK_BYTES):
            cell = '"' + data.decode(errors="replace")
            if not grammar.is_unclosed(cell):
                return not grammar.record.match(cell)
            stream.skip(len(data))
    return True


def _add(scan: CsvScan, block: Block, text: str, extents: list[Extent]) -> None:
    if not block.regular:
        extents = [each for each in extents if each.kind is not Kind.NO_RECORD]
        for each in extents:
            if each.problem == REORDERED_HEADER:  # no fault of the quoting
                scan.error = UsageError(REORDERED_HEADER)
            elif each.problem:
                scan.faults += 1 + _line_ends(text[each.start : each.end].rstrip("\r\n"))
    if extents:
        scan.blocks.append(block)
        scan.rows += len(extents)
    scan.has_backslash_escape |= '\\"' in text
    if scan.header.separator[0] == "\t" and '"' in text:
        grammar = grammar_of(scan.header)
        records = (text[each.start : each.end] for each in extents if not each.problem)
        for record in (record.rstrip("\r\n") for record in records if '"' in record):
            scan.faults += grammar.doubts_in_tsv(record)
