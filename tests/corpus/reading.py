"""Read whole files the way a job does."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from batchner.corpus.discover import find_inputs
from batchner.corpus.read import RowReader, survey
from batchner.corpus.records import Chunk, ReadOptions, Reject, Survey
from batchner.corpus.schema import is_json_text, is_list, settle


@dataclass
class Result:
    table: pa.Table
    texts: list[str | None]
    rejects: list[Reject]
    repaired: int
    partly_read: int


def write(path: Path, data: bytes | str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.output_stream(str(path)) as stream:  # compresses as the suffix says
        stream.write(data.encode() if isinstance(data, str) else data)
    return path


def jsonl(records: list[Any]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def read(path: Path, step: int = 10**9, dialect: str = "", **options: Any) -> Result:
    """All files under `path`, `step` records at a time."""
    wanted = ReadOptions(**options)
    files = find_inputs([str(path)], []).files
    stored = msgspec.json.encode([survey(file, wanted, dialect) for file in files])
    surveys = msgspec.json.decode(stored, type=list[Survey])
    schema, conflicts = settle(None, [found.schema for found in surveys])
    assert conflicts == {}
    chunks: list[Chunk] = []
    for file, found in zip(files, surveys, strict=True):
        with RowReader(file, found, schema, wanted) as reader:
            for start in range(0, found.rows, step):
                chunks += reader.read(start, start + step)
    assert sum(chunk.rows for chunk in chunks) == sum(found.rows for found in surveys)
    for chunk in chunks:
        chunk.table.validate(full=True)
        assert chunk.table.schema.equals(schema, check_metadata=True)
        assert all(len(chunk.table) == len(column) for column in chunk.row_texts.columns)
        assert chunk.texts.type == pa.large_string()
    return Result(
        pa.concat_tables([chunk.table for chunk in chunks] or [schema.empty_table()]),
        [text for chunk in chunks for text in chunk.texts.to_pylist()],
        [reject for chunk in chunks for reject in chunk.rejects],
        sum(chunk.repaired for chunk in chunks),
        sum(chunk.partly_read for chunk in chunks),
    )


def as_json(table: pa.Table) -> list[Any]:
    """The rows with JSON text parsed and null fields left out."""
    root = pa.field("row", pa.struct(table.schema))
    return [without_nulls(_parsed(row, root)) for row in table.to_pylist()]


def _parsed(value: Any, field: pa.Field) -> Any:
    if value is None:
        return None
    if is_json_text(field):
        return json.loads(value)
    if pa.types.is_struct(field.type):
        return {child.name: _parsed(value[child.name], child) for child in field.type}
    if is_list(field.type):
        return [_parsed(item, field.type.value_field) for item in value]
    return value


def without_nulls(value: Any) -> Any:
    """Booleans are tagged too, since Python takes True for 1."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    return (value,) if isinstance(value, bool) else value
