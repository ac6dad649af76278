"""A user's term lists, read into one table."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.corpus.csv_reader import read_csv_records
from batchner.corpus.input_file import InputFile, format_of
from batchner.corpus.read import RowReader, errors_naming, survey
from batchner.corpus.records import ENCODING_REMEDY, ReadOptions
from batchner.corpus.schema import fold
from batchner.corpus.storage import is_url
from batchner.errors import UsageError
from batchner.ragged import offsets_of
from batchner.startup import expanded

log = logging.getLogger(__name__)

_ROW = pa.struct({"term": pa.string(), "label": pa.string(), "name": pa.string()})
_COMMA_REMEDY = "Put quotes around a term with a comma."
_BLANKS = r"[\p{Z}\p{Cc}\x{200B}\x{FEFF}]+"


def _term_file(path: str) -> InputFile:
    place = path if is_url(path) else str(expanded(path))
    if Path(place).exists() and not Path(place).is_file():
        raise UsageError(f"--terms {path} is not a file. Give a CSV file.")
    try:
        return InputFile.at(place, "tsv" if format_of(path) == "tsv" else "csv")
    except OSError as error:
        raise UsageError(f"--terms {path}: {error.strerror or error}. Check the path.") from None


def terms_digest(paths: Sequence[str]) -> str:
    """What a job records of its term lists, wherever they lie."""
    digests = hashlib.sha256()
    for file in map(_term_file, paths):
        with errors_naming(file), file.open() as stream:
            digests.update(hashlib.sha256(stream.read()).digest())
    return digests.hexdigest()[:16]


def read_terms(paths: Sequence[str]) -> pa.Table:
    """Each term once, with its `label` and `name`. Of two rows for one term, the first counts."""
    files = list(map(_term_file, paths))
    tables = list(map(_read, files))
    table = pa.concat_tables(tables).combine_chunks()
    numbers = table["term"].chunk(0).dictionary_encode().indices.to_numpy()
    firsts = np.unique(numbers, return_index=True)[1]
    overruled = np.flatnonzero(pc.not_equal(table["label"], table["label"].take(firsts[numbers])))
    if len(overruled):
        offsets = offsets_of(np.array([len(each) for each in tables]))
        number = np.searchsorted(offsets, overruled[0], "right") - 1
        line = _line_of(files[number], overruled[0] - offsets[number])
        log.warning(
            "Terms that have another label in an earlier row, which is the one that counts: "
            f"{len(overruled):,}. The first is on line {line} of {files[number].path}."
        )
    # From sorted terms, the automaton is built in half the time.
    in_order = firsts[pc.sort_indices(pc.utf8_lower(table["term"].take(firsts)))]
    return table.take(in_order)


def _read(file: InputFile) -> pa.Table:
    with errors_naming(file):
        try:
            rows = _regular_rows(file) or pa.table(pa.array(_rows(file), _ROW))
        except UsageError as error:
            raise UsageError(str(error).replace(ENCODING_REMEDY, "Save it as UTF-8.")) from None
        if not len(rows):
            raise UsageError("No terms. Put the header term,label first, and then a term a line.")
        term, label, name = (_tidied(rows[column]) for column in _ROW.names)
        for column, cells in {"term": term, "label": label}.items():
            is_blank = pc.match_substring_regex(cells, r"^[\p{Cf}\p{M} ]*$")
            if (row := pc.index(is_blank, True).as_py()) >= 0:
                raise UsageError(f"Line {_line_of(file, row)} has no {column}. Mend or remove it.")
        if (row := pc.index(_is_shifted(rows), True).as_py()) >= 0:
            line = _line_of(file, row)
            raise UsageError(f"Line {line} has its label in the column name. {_COMMA_REMEDY}")
    name = pc.if_else(pc.equal(name, ""), term, name)
    return pa.table([term, label, name], _ROW.names)


def _is_shifted(rows: pa.Table) -> pa.ChunkedArray:
    """`Smith, John,PER` has three cells too, and would give Smith the label John."""
    label, name = (pc.utf8_trim_whitespace(rows[column]) for column in ("label", "name"))
    labels = pa.concat_arrays([pc.unique(label), pa.array(["PER", "ORG", "LOC"])])
    name_is_a_label = pc.and_(pc.is_in(name, labels), pc.not_equal(name, label))
    return pc.and_(pc.starts_with(rows["label"], " "), name_is_a_label)


def _regular_rows(file: InputFile) -> pa.Table | None:
    """By Arrow's parser, which is ten times faster; None unless every row fits the header."""
    options = ReadOptions(("term",))
    try:
        found = survey(file, options)
    except UsageError:
        return None
    with RowReader(file, found, found.schema, options) as reader:
        chunks = list(reader.read(0, found.rows))
    if not chunks or any(chunk.rejects for chunk in chunks):
        return None
    table = pa.concat_tables(chunk.table for chunk in chunks)
    columns = [*table.columns, pa.repeat("", len(table))]
    return pa.table([columns[each] for each in _positions(table.column_names)], pa.schema(_ROW))


def _rows(file: InputFile) -> Iterator[tuple[str, str, str]]:
    positions = None
    for header, record in read_csv_records(file, expected=["term"]):
        term, label, name = positions = positions or _positions(header.names)
        cells = record.cells
        # People leave out the comma before a name that they do not give.
        is_short = len(cells) < len(header.names) and record.raw.count(b'"') % 2 == 0
        if record.problem and not is_short:
            raise UsageError(f"Line {record.line}: {record.problem} {_COMMA_REMEDY}")
        cells += [""] * (len(header.names) + 1 - len(cells))
        yield cells[term], cells[label], cells[name]


def _line_of(file: InputFile, row: int) -> int:
    _, record = next(islice(read_csv_records(file, expected=["term"]), row, None))
    return record.line


def _positions(header: Sequence[str]) -> list[int]:
    """Without a column `name`, the empty cell past the last stands in."""
    names = [*map(fold, header), "name"]
    if "term" not in names or "label" not in names:
        raise UsageError(
            "The first line must name the columns term, label and, if wanted, name. "
            "Add or mend that header."
        )
    return [names.index(column) for column in ("term", "label", "name")]


def _tidied(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim(pc.replace_substring_regex(cells, _BLANKS, " "), " ")
