"""The scan that finds the types, blocks and text column of a JSON file."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa

from batchner.corpus.columns import DEFAULT_TEXT_COLUMN, find_text_path, spellings, wrong_text_type
from batchner.corpus.formats.json_records import JsonRecord, open_stretches, parse_records
from batchner.corpus.formats.json_types import find_misfits, infer_fields
from batchner.corpus.formats.stream import Stretch, Utf8Stream
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import MAX_DOCUMENT_BYTES, Block, ReadOptions, Survey
from batchner.corpus.widening import widen_fields
from batchner.errors import UsageError

MAX_COLUMNS = 10_000
_SAMPLE_RECORDS = 32
_NOT_A_STRING = "The text is neither a string nor null."


def survey_json(file: InputFile, options: ReadOptions) -> Survey:
    scan = _Scan(options.text_column or DEFAULT_TEXT_COLUMN)
    with closing(Utf8Stream(file, options.encoding)) as stream:
        layout, stretches = open_stretches(stream)
        for stretch in stretches:
            scan.add(stretch)
    if scan.texts_of_wrong_type and not scan.has_text:
        raise wrong_text_type(scan.text_column, "other JSON values")
    schema = pa.schema(scan.fields)
    path = find_text_path(schema, options.text_column) if scan.has_good_rows else ()
    if scan.respelled_line and len(names := spellings(schema.names, scan.text_column)) > 1:
        raise UsageError(
            f"The text is under {' or '.join(map(repr, names))}, and line {scan.respelled_line} "
            f"has no {scan.text_column!r}. Spell the key one way throughout the file."
        )
    return Survey(scan.rows, schema, tuple(scan.blocks), path, (layout,))


class _Scan:
    """The types and blocks of a file, so far."""

    def __init__(self, text_column: str) -> None:
        self.text_column = text_column
        self.fields: list[pa.Field] = []
        self.blocks: list[Block] = []
        self.rows = self.texts_of_wrong_type = self.respelled_line = 0
        self.has_good_rows = self.has_text = False

    def add(self, stretch: Stretch) -> None:
        rows, regular = 0, True
        # The first few records give the types against which the others are checked at speed.
        cut = 0 if self.blocks else _SAMPLE_RECORDS
        for part in (slice(cut), slice(cut, None)):
            items, lines = stretch.items[part], stretch.lines[part]
            if items and self.has_good_rows and stretch.size <= MAX_DOCUMENT_BYTES:
                misfits = find_misfits(self.fields, items)
                rows += len(items) - len(misfits)
                items, lines = [items[at] for at in misfits], [lines[at] for at in misfits]
            if items:
                more_rows, all_regular = self._infer(stretch._replace(items=items, lines=lines))
                rows, regular = rows + more_rows, regular and all_regular
        if rows:
            line = stretch.first_line
            self.blocks.append(Block(self.rows, stretch.size, stretch.offset, line, regular))
            self.rows += rows

    def _infer(self, stretch: Stretch) -> tuple[int, bool]:
        """Widen the types to fit; return the number of records and whether all are regular."""
        values, rows, regular = [], 0, True
        for record, text, problem in with_texts(stretch, self.text_column):
            rows += 1
            self.texts_of_wrong_type += problem == _NOT_A_STRING
            if problem or record.repaired:
                regular = False
            if not problem:
                values.append(record.value)
                self.has_good_rows = True
            if not problem and text is not None:
                self.has_text = True
                if self.text_column not in record.value:
                    self.respelled_line = self.respelled_line or record.line
        inferred = infer_fields(values)
        self.fields = widen_fields(self.fields, inferred) if self.fields else inferred
        if len(self.fields) > MAX_COLUMNS:
            raise UsageError(
                f"The records up to line {stretch.lines[-1]} have more than {MAX_COLUMNS:,} "
                "different keys. Move the keys that are data into a nested object."
            )
        return rows, regular


def with_texts(stretch: Stretch, column: str) -> Iterator[tuple[JsonRecord, Any, str | None]]:
    """Each record, its text, and the reason if it is a reject."""
    steps = column.split(".")
    for record in parse_records(stretch):
        text = record.value.get(column)
        if text is None:
            text = _look_up(record.value, [column])
        if text is None and len(steps) > 1:
            text = _look_up(record.value, steps)
        wrong = text is not None and type(text) is not str
        yield record, text, _NOT_A_STRING if wrong else record.problem


def _look_up(value: Any, steps: Sequence[str]) -> Any:
    for step in steps:
        if type(value) is not dict:
            return None if value is None else [value]  # neither a text nor its absence
        keys = [step] if step in value else spellings(value, step)
        value = value[keys[0]] if keys else None
    return value
