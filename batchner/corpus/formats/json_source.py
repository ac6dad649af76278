"""JSONL and JSON files as tables."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.json

from batchner.corpus.columns import DEFAULT_TEXT_COLUMN, text_values
from batchner.corpus.formats.json_records import LINES, parse_regular
from batchner.corpus.formats.json_survey import survey_json, with_texts
from batchner.corpus.formats.json_types import build_array, holds_json_text
from batchner.corpus.formats.json_values import split_values
from batchner.corpus.formats.stream import BlockSource, Stretch, split_lines
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import Block, Chunk, ReadOptions, Reject, Survey
from batchner.corpus.schema import match_names

# Arrow's parser is faster and releases the GIL, but takes a tenth of a millisecond to start.
_ARROW_FROM_BYTES = 16 << 10


class JsonSource(BlockSource):
    @staticmethod
    def survey(file: InputFile, options: ReadOptions) -> Survey:
        return survey_json(file, options)

    @cached_property
    def _fields(self) -> list[pa.Field]:
        """The settled types under this file's names."""
        names = match_names(self.own_columns(), self.schema)
        return [field.with_name(names[field.name]) for field in self.schema if field.name in names]

    def parse(self, data: bytes, block: Block) -> Chunk:
        in_lines = self.found.layout == (LINES,)
        worth_it = in_lines and block.regular and len(data) >= _ARROW_FROM_BYTES
        if worth_it and not any(map(holds_json_text, self._fields)):
            # Arrow refuses some valid records, such as very long ones and those with NaN.
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return self._parse_with_arrow(data)
        stretch = split_lines(data, block.line) if in_lines else split_values(data, block.line)
        if block.regular:
            return Chunk(*self._columns(parse_regular(stretch)))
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
        values, rejects, repaired = [], [], []
        checked = with_texts(stretch, self.options.text_column or DEFAULT_TEXT_COLUMN)
        for row, (record, _, problem) in enumerate(checked, first_row):
            if problem:
                rejects.append(Reject(row, record.line, problem, record.raw))
                continue
            values.append(record.value)
            if record.repaired:
                repaired.append(row)
        return Chunk(*self._columns(values), tuple(rejects), tuple(repaired))

    def _columns(self, values: list[dict[str, Any]]) -> tuple[pa.Table, pa.Array]:
        texts: list[Any] = values
        for name in self.found.text_path:
            texts = [None if parent is None else parent.get(name) for parent in texts]
        text_array = pa.array(texts, pa.large_string())
        if not self._fields:  # a table without columns still needs its length
            return pa.table([text_array], ["text"]).select([]), text_array
        names = [field.name for field in self._fields]
        arrays = [
            build_array([value.get(name) for value in values], field)
            for name, field in zip(names, self._fields, strict=True)
        ]
        return pa.Table.from_arrays(arrays, names), text_array
