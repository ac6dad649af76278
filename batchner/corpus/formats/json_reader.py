"""JSONL and JSON files as tables."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.json

from batchner.corpus.columns import or_default, text_fields
from batchner.corpus.formats.json_records import (
    LINES,
    JsonTextColumn,
    locate_records,
    parse_regular,
    with_texts,
)
from batchner.corpus.formats.json_survey import survey_json
from batchner.corpus.formats.json_types import build_array, holds_json_text
from batchner.corpus.formats.json_values import split_values
from batchner.corpus.formats.stream import BlockReader, RawBlock, split_lines
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import Block, Chunk, ReadOptions, Reject, Survey
from batchner.corpus.row_texts import RowTexts
from batchner.corpus.schema import match_names
from batchner.corpus.widening import count_leaves

# Arrow's parser is faster and releases the GIL, but takes a tenth of a millisecond to start.
_ARROW_FROM_BYTES = 16 << 10
# It also fills in every cell of every column, however few of them the records have.
_ARROW_UP_TO_LEAVES = 512


class JsonReader(BlockReader):
    @staticmethod
    def survey(file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        return survey_json(file, options)

    @cached_property
    def _text_fields(self) -> list[pa.Field]:
        return text_fields(self.text_paths)

    @cached_property
    def _fields(self) -> dict[str, pa.Field]:
        """The settled types under this file's names, and the texts even if they are not kept."""
        names = match_names(list(filter(self.options.keeps, self.wanted_columns)), self.schema)
        kept = [field.with_name(names[field.name]) for field in self.schema if field.name in names]
        return {field.name: field for field in [*self._text_fields, *kept]}

    @cached_property
    def _suits_arrow(self) -> bool:
        fields = self._fields.values()
        is_narrow = sum(count_leaves(field.type) for field in fields) <= _ARROW_UP_TO_LEAVES
        return self.found.notes == (LINES,) and is_narrow and not any(map(holds_json_text, fields))

    def parse(self, data: bytes, block: Block) -> Chunk:
        if block.regular and len(data) >= _ARROW_FROM_BYTES and self._suits_arrow:
            # Arrow refuses some valid records, such as very long ones and those with NaN.
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return self._parse_with_arrow(data)
        raw = self._split(data, block.line)
        if block.regular:
            return Chunk(*self._columns(parse_regular(raw)))
        return self._parse_each(raw, block.first_row)

    def record_ends(self, data: bytes) -> Iterator[int]:
        return (end for _, _, end in locate_records(self._split(data, 1)))

    def _split(self, data: bytes, line: int) -> RawBlock:
        return (split_lines if self.found.notes == (LINES,) else split_values)(data, line)

    def _parse_with_arrow(self, data: bytes) -> Chunk:
        schema = pa.schema(self._fields.values())
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
        )
        table.validate()  # Arrow miscounts the elements of lists that hold only nulls
        return Chunk(table, RowTexts.of(table, self.text_paths))

    def _parse_each(self, raw: RawBlock, first_row: int) -> Chunk:
        values, rejects, repaired = [], [], []
        columns = list(map(JsonTextColumn, or_default(self.options.text_columns)))
        for row, (record, _) in enumerate(with_texts(raw, columns), first_row):
            if record.problem:
                rejects.append(Reject(row, record.line, record.problem, record.raw))
                continue
            values.append(record.value)
            if record.repaired:
                repaired.append(row)
        return Chunk(*self._columns(values), tuple(rejects), tuple(repaired))

    def _columns(self, values: list[dict[str, Any]]) -> tuple[pa.Table, RowTexts]:
        def column(field: pa.Field) -> pa.Array:
            name = field.name
            return build_array([value.get(name) for value in values], field)

        present = {field.name for field in self._text_fields}.union(*values)
        arrays = {name: column(field) for name, field in self._fields.items() if name in present}
        # Other files may have made JSON text of an object that holds texts, and of a file with
        # only rejects nothing is known.
        texts = {
            field.name: column(field)
            if holds_json_text(self._fields[field.name]) or not values
            else arrays[field.name]
            for field in self._text_fields
        }
        return pa.table(arrays), RowTexts.of(pa.table(texts), self.text_paths)
