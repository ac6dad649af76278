"""The lines or records of a gold file, each with its place."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from batchner.corpus.columns import fold
from batchner.corpus.formats import stream
from batchner.corpus.formats.csv_records import read_csv_records
from batchner.corpus.formats.json_records import read_json_records
from batchner.corpus.input_file import InputFile
from batchner.corpus.read import errors_naming, read_table
from batchner.errors import UsageError

# A string, or the last character of another item; then the gap, if the next item has no comma.
_ITEM_END = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\w.)\]}])(\s+(?=[-\w.'"(\[{]))?""")


class Row(NamedTuple):
    place: str
    #: By folded column name. A field of a nested object is also there as `a.b`.
    values: dict[str, Any]

    @classmethod
    def of(cls, place: str, record: dict[str, Any]) -> "Row":
        return cls(place, dict(_fields(record)))


def read_lines(file: InputFile, encoding: str) -> list[str]:
    with errors_naming(file):
        return stream.read_lines(file, encoding)


def read_rows(file: InputFile, encoding: str) -> list[Row]:
    """A broken record is an error: scores and models from part of the gold would mislead."""
    with errors_naming(file):
        records = list(_records(file, encoding))
    rows = []
    for place, values, problem in records:
        if problem:
            raise UsageError(f"{place}: {problem} Mend or remove the row.")
        rows.append(Row.of(place, values))
    for name in column_names(rows):
        _decode_lists(rows, name)
    return rows


def pair_as_record(value: Any) -> dict[str, Any] | None:
    """spaCy's `[text, {"entities": [...]}]`."""
    match value:
        case [str(text), dict(annotations)]:
            return {"entities": []} | annotations | {"text": text}
    return None


def column_names(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.values))


def find_column(rows: Sequence[Row], chosen: str | None, usual: Sequence[str]) -> str | None:
    """The column that the user chose, or else the first of the usual names that is there."""
    names = column_names(rows)
    if chosen is None:
        return next((name for name in usual if name in names), None)
    if fold(chosen) not in names:
        raise UsageError(
            f"{rows[0].place}: there is no column {chosen!r}. Choose one of {', '.join(names)}."
        )
    return fold(chosen)


def check_whole(row: Row, column: str) -> None:
    """Only the columns that are read must be whole: embeddings are often abbreviated too."""
    if isinstance(items := row.values.get(column), list) and ... in items:
        raise UsageError(
            f"{row.place}: NumPy abbreviated the list in {column!r} with '...', so part of it is "
            "lost. Save the data as Parquet or JSONL instead."
        )


def _records(file: InputFile, encoding: str) -> Iterator[tuple[str, dict[str, Any], str | None]]:
    if file.is_columnar:
        for number, values in enumerate(read_table(file).to_pylist(), 1):
            yield f"{file.path}, row {number}", values, None
    elif file.format in ("csv", "tsv"):
        for header, row in read_csv_records(file, encoding, expected=("text", "label", "tokens")):
            cells = dict(zip(header.names, row.cells, strict=False))
            hint = f" The first line is taken for the header: {', '.join(header.names)[:80]}."
            yield f"{file.path}:{row.line}", cells, row.problem and row.problem + hint
    else:
        for record in read_json_records(file, encoding):
            place = f"{file.path}:{record.line}"
            if record.problem and (pair := pair_as_record(_json_or_none(record.raw))):
                yield place, pair, None
            else:
                yield place, record.value, record.problem


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        yield prefix + fold(name), value
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{fold(name)}.")


def _decode_lists(rows: Sequence[Row], column: str) -> None:
    """CSV has no lists, so they are spelt out. One text that looks like a list is a text."""
    filled = [row.values for row in rows if row.values.get(column)]
    if all(isinstance(values[column], str) and values[column][0] == "[" for values in filled):
        lists = [_spelt_list(values[column]) for values in filled]
        if any(items is not None for items in lists):
            for values, items in zip(filled, lists, strict=True):
                # A broken cell stays a string, which the reader of that column refuses by row.
                values[column] = values[column] if items is None else items


def _spelt_list(cell: str) -> Any:
    """In JSON, or as Python or NumPy prints it. None for anything else."""
    if (items := _json_or_none(cell)) is not None:
        return items
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # NumPy writes no commas, and Python would read ['a' 'b'] as one string.
        items = ast.literal_eval(_ITEM_END.sub(lambda end: end[1] + "," * bool(end[2]), cell))
        if isinstance(items, list) and items != [...]:
            return [list(item) if isinstance(item, tuple) else item for item in items]
    return None


def _json_or_none(content: str | bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(content)
    return None
