"""Where the records of CSV or TSV text begin and end, under one way of quoting.

The `csv` module cannot tell where a broken record ends, and its limits hold for the whole process.
"""

import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from batchner.corpus.schema import fold
from batchner.printable import counted

#: A quote within a quoted cell is written "" as in RFC 4180, or \" as by Spark; or none is quoted.
DOUBLED, BACKSLASH, UNQUOTED = "doubled", "backslash", "unquoted"
#: The one problem of a record that fails its whole file.
REORDERED_HEADER = "The header recurs with its columns in another order. Split the file there."

LINE = re.compile(r"(?=.)([^\r\n]*+)(?:\r\n?|\n|\Z)", re.DOTALL)
_ESCAPE = re.compile(r'\\(["\\])')
_CELL_WITH_ESCAPE = re.compile(r'(?:^|\t)"[^"\t\\]*+(?:(?:""|\\.)[^"\t\\]*+)+"(?:\t|$)')
# What `str.strip` removes, less the line ends.
_SPACES = r"\t\v\f\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_BAD_QUOTE = "A quote is unclosed, or not escaped."
# So many lines in a row with the header's number of cells are records, and not part of a cell.
_CONVINCING_LINES = 5
_NAMES_THAT_MAY_OPEN_A_HEADER = 50
# More than the faults of any file.
_DECISIVE_DOUBT = 1 << 50


class Header(NamedTuple):
    separator: str  # the delimiter, and the space after it if the header has one throughout
    quoting: str = DOUBLED
    names: tuple[str, ...] = ()


class Kind(Enum):
    #: A record that any CSV parser reads right.
    REGULAR = auto()
    IRREGULAR = auto()
    #: Blank cells, or the header again.
    NO_RECORD = auto()


class Extent(NamedTuple):
    start: int
    end: int
    kind: Kind
    problem: str | None = None  # why it is a reject


def header_names(cells: list[str]) -> tuple[str, ...]:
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


class Grammar:
    def __init__(self, header: Header) -> None:
        self.header, self.width = header, len(header.names)
        self.delimiter = header.separator[0]
        self._folded_names = list(map(fold, header.names))
        mark, pad = re.escape(self.delimiter), " *+" * (len(header.separator) > 1)
        # Escapes are matched many at a time, or each would take memory to backtrack to.
        inside = r'[^"]*+(?>(?:""[^"]*+){1,999})*'
        if header.quoting == BACKSLASH:
            inside = r'[^"\\]*+(?>(?:\\(?s:.)[^"\\]*+){1,999})*'
        quote = "(?!)" if header.quoting == UNQUOTED else '"'
        bare = rf"(?!{quote})[^{mark}\r\n]*+"
        cell = rf'{pad}(?:{quote}{inside}"|{bare})'
        names = "|".join(map(re.escape, header.names[:_NAMES_THAT_MAY_OPEN_A_HEADER]))
        padding = f'[{_SPACES}"{mark}]*+'
        may_be_none = rf'\ufeff|{padding}(?:[\r\n]|\Z|(?i:{names})[ "]*(?:[{mark}\r\n]|\Z))'
        more_cells = rf"(?:{mark}{cell}){{{max(self.width - 1, 0)}}}"

        self._regular = re.compile(rf"(?!{may_be_none}){cell}{more_cells}(?:[\r\n]+|\Z)")
        self.record = re.compile(rf"{cell}(?:{mark}{cell})*(?:\r\n?|\n|\Z)")
        tidy_cell = rf'{pad}(?:"{inside}"|[^"{mark}]*+)'
        self._tidy = re.compile(rf"{tidy_cell}(?:{mark}{tidy_cell})*")
        self._unclosed = re.compile(rf"(?:{cell}{mark})*{pad}{quote}{inside}\\?\Z")
        self._cell = re.compile(rf'{pad}(?:{quote}({inside})"|({bare})){mark}')
        self._closes_cell = re.compile(rf'"(?:{mark}[^"]*+)?\Z')
        self._opens_later_cell = re.compile(rf'[^"]*{mark}{pad}"')

    def cells(self, record: str, is_well_quoted: bool = False) -> list[str]:
        """A record with a broken quote is cut at every delimiter."""
        record = record.rstrip("\r\n")
        if not is_well_quoted and not self.record.fullmatch(record):
            return record.split(self.delimiter)
        found = self._cell.findall(record + self.delimiter)
        if self.header.quoting == BACKSLASH:
            return [bare or _ESCAPE.sub(r"\1", quoted) for quoted, bare in found]
        return [bare or quoted.replace('""', '"') for quoted, bare in found]

    def split(self, text: str, is_all: Callable[[], bool] = lambda: True) -> Iterator[Extent]:
        """Whole lines, cut up without a gap. Stops at a record that more lines could change."""
        start, regular = 0, self._regular.match
        while start < len(text):
            if match := regular(text, start):
                extent = Extent(start, match.end(), Kind.REGULAR)
            elif match := self.record.match(text, start):
                extent = self._judge(text, start, match.end())
            elif broken := self._broken(text, start, is_all):
                extent = broken
            else:
                return
            yield extent
            start = extent.end

    def is_unclosed(self, text: str, start: int = 0) -> bool:
        """Whether the text ends within a quoted cell of the record at `start`."""
        return bool(self._unclosed.match(text, start))

    def _judge(self, text: str, start: int, end: int) -> Extent:
        cells = self.cells(text[start:end])
        if self._is_blank(text[start:end], cells):
            return Extent(start, end, Kind.NO_RECORD)
        if names := self._repeated_header(text[start:end]):
            if names == self._folded_names:
                return Extent(start, end, Kind.NO_RECORD)
            return Extent(start, end, Kind.IRREGULAR, REORDERED_HEADER)
        if len(cells) < self.width or any(map(str.strip, cells[self.width :])):
            problem = f"{counted(len(cells), 'cell')}, but the header has {self.width}."
            return Extent(start, end, Kind.IRREGULAR, problem)
        return Extent(start, end, Kind.IRREGULAR)

    def _is_blank(self, record: str, cells: list[str]) -> bool:
        """In a table of one column, "" is how pandas and the `csv` module write an empty text."""
        is_empty_text = self.width == 1 and record.startswith('""')
        return not is_empty_text and not any(map(str.strip, cells))

    def _repeated_header(self, record: str) -> list[str] | None:
        """Its folded names, if they are the header's, as in files that were joined end to end."""
        spelt = header_names(self.cells(record.removeprefix("\ufeff")))
        if self.width == 1 and spelt != self.header.names:
            return None  # below `text`, "Text" is a document
        names = list(map(fold, spelt))
        return names if sorted(names) == sorted(self._folded_names) else None

    def _broken(self, text: str, start: int, is_all: Callable[[], bool]) -> Extent | None:
        """A record with a stray quote runs to the line that closes its cell, if there is one."""
        if self.is_unclosed(text, start) and not is_all():
            return None
        lines = LINE.finditer(text, start)
        first = next(lines)
        end = first.end()
        if first[1].count('"') % 2 or not self._closes_cell.search(first[1]):
            fitting = 0
            for line in lines:
                opens_first_cell = line[1].startswith('"') and first[1].startswith('"')
                if opens_first_cell or self._opens_later_cell.match(line[1]):
                    break
                if line[1].count('"') % 2 and self._closes_cell.search(line[1]):
                    end = line.end()
                if line[1]:
                    fitting = fitting + 1 if self._fits_unquoted(line[1]) else 0
                if fitting == _CONVINCING_LINES:
                    break
            else:
                if not is_all():
                    return None
        return Extent(start, end, Kind.IRREGULAR, _BAD_QUOTE)

    def doubts_in_tsv(self, record: str) -> int:
        """Much TSV has no quoting, so a record that can be read may still be read the wrong way."""
        if self.header.quoting == UNQUOTED:
            return ('""' in record or '\\"' in record) and bool(_CELL_WITH_ESCAPE.search(record))
        if self.width > 1 and ("\n" in record or "\r" in record):
            fits = [self._fits_unquoted(line[1]) for line in LINE.finditer(record) if line[1]]
            if fits[0] and fits[-1] and 2 * sum(fits) > len(fits):
                # Rows between two stray quotes. The bad ones among them are faults either way.
                return 1 + fits.count(False)
        # A writer that quotes at all leaves no quote in a bare cell.
        if self._tidy.fullmatch(record):
            return 0
        # In one column, no count of cells can show that rows were joined.
        return _DECISIVE_DOUBT if self.width == 1 else 1

    def _fits_unquoted(self, line: str) -> bool:
        return line.count(self.delimiter) == self.width - 1


grammar_of = lru_cache(maxsize=64)(Grammar)
