"""JSONL and JSON files as tables."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.json

from batchner.corpus.columns import (
    DEFAULT_TEXT_COLUMN,
    find_text_path,
    spellings,
    text_values,
    wrong_text_type,
)
from batchner.corpus.formats.json_records import LINES, JsonRecord, open_stretches, parse_records
from batchner.corpus.formats.json_types import all_fit, build_array, holds_json_text, infer_fields
from batchner.corpus.formats.json_values import split_values
from batchner.corpus.formats.stream import BlockSource, Stretch, Utf8Stream, split_lines
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import Block, Chunk, ReadOptions, Reject, Survey
from batchner.corpus.schema import match_names
from batchner.corpus.widening import widen_fields
from batchner.errors import UsageError

MAX_COLUMNS = 10_000
_SAMPLE_RECORDS = 32
_NOT_A_STRING = "The text is neither a string nor null."


class JsonSource(BlockSource):
    @staticmethod
    def survey(file: InputFile, options: ReadOptions) -> Survey:
        scan = _Scan(options.text_column or DEFAULT_TEXT_COLUMN)
        with closing(Utf8Stream(file, options.encoding)) as stream:
            layout, stretches = open_stretches(stream)
            for stretch in stretches:
                scan.add(stretch)
        if scan.texts_of_wrong_type and not scan.has_text:
            raise wrong_text_type(scan.text_column, "other JSON values")
        schema = pa.schema(scan.fields)
        path = find_text_path(schema, options.text_column) if scan.has_good_rows else ()
        return Survey(scan.rows, schema, tuple(scan.blocks), path, (layout,))

    @cached_property
    def _fields(self) -> list[pa.Field]:
        """The settled types under this file's names."""
        names = match_names(self.own_columns(), self.schema)
        return [field.with_name(names[field.name]) for field in self.schema if field.name in names]

    def parse(self, data: bytes, block: Block) -> Chunk:
        in_lines = self.found.layout == (LINES,)
        if in_lines and block.regular and not any(map(holds_json_text, self._fields)):
            # Arrow refuses some valid records, such as very long ones or those with a key twice.
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return self._parse_with_arrow(data)
        stretch = split_lines(data, block.line) if in_lines else split_values(data, block.line)
        return self._parse_each(stretch, block.first_row)

    def _parse_with_arrow(self, data: bytes) -> Chunk:
        path, fields = self.found.text_path, self._fields
        if all(field.name != path[0] for field in fields):
            text = pa.field(path[-1], pa.string())
            for name in reversed(path[:-1]):
                text = pa.field(name, pa.struct([text]))
            fields = [*fields, text]
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(pa.schema(fields), unexpected_field_behavior="ignore"),
        )
        table.validate()  # Arrow miscounts the elements of lists that hold only nulls
        return Chunk(table, text_values(table, path))

    def _parse_each(self, stretch: Stretch, first_row: int) -> Chunk:
        values, texts, rejects, repaired = [], [], [], []
        checked = _with_texts(stretch, self.options.text_column or DEFAULT_TEXT_COLUMN)
        for row, (record, text, problem) in enumerate(checked, first_row):
            if problem:
                rejects.append(Reject(row, record.line, problem, record.raw))
                continue
            values.append(record.value)
            texts.append(text)
            if record.repaired:
                repaired.append(row)
        text_array = pa.array(texts, pa.large_string())
        table = pa.table([text_array], ["text"]).select([])  # no columns yet, but the right length
        for field in self._fields:
            name = field.name
            table = table.append_column(field, build_array([v.get(name) for v in values], field))
        return Chunk(table, text_array, tuple(rejects), tuple(repaired))


class _Scan:
    """The types and blocks of a file, so far."""

    def __init__(self, text_column: str) -> None:
        self.text_column = text_column
        self.fields: list[pa.Field] = []
        self.blocks: list[Block] = []
        self.rows = self.texts_of_wrong_type = 0
        self.has_good_rows = self.has_text = False

    def add(self, stretch: Stretch) -> None:
        rest, rows, regular = stretch, 0, True
        if not self.blocks:
            # A sample gives the types against which the rest is checked at speed.
            rows, regular = self._infer(_part(stretch, slice(_SAMPLE_RECORDS)))
            rest = _part(stretch, slice(_SAMPLE_RECORDS, None))
        if not rest.items or (self.has_good_rows and all_fit(self.fields, rest.items)):
            rows += len(rest.items) - rest.items.count(b"")
        else:
            more_rows, rest_regular = self._infer(rest)
            rows, regular = rows + more_rows, regular and rest_regular
        if rows:
            line = stretch.first_line
            self.blocks.append(Block(self.rows, stretch.size, stretch.offset, line, regular))
            self.rows += rows

    def _infer(self, stretch: Stretch) -> tuple[int, bool]:
        """Widen the types to fit; return the number of records and whether all are regular."""
        values, rows, regular = [], 0, True
        for record, text, problem in _with_texts(stretch, self.text_column):
            rows += 1
            self.texts_of_wrong_type += problem == _NOT_A_STRING
            if problem or record.repaired:
                regular = False
            if not problem:
                values.append(record.value)
                self.has_good_rows = True
                self.has_text |= text is not None
        inferred = infer_fields(values)
        self.fields = widen_fields(self.fields, inferred) if self.fields else inferred
        if len(self.fields) > MAX_COLUMNS:
            raise UsageError(
                f"The records up to line {stretch.lines[-1]} have more than {MAX_COLUMNS:,} "
                "different keys. Move the keys that are data into a nested object."
            )
        return rows, regular


def _part(stretch: Stretch, part: slice) -> Stretch:
    return stretch._replace(items=stretch.items[part], lines=stretch.lines[part])


def _with_texts(stretch: Stretch, column: str) -> Iterator[tuple[JsonRecord, Any, str | None]]:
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
