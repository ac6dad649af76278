"""A plan's tasks as a Parquet file, from which a shard decodes only its own."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from batchner.corpus.input_file import InputFile
from batchner.corpus.records import Survey
from batchner.job.array.sharding import Share, assign
from batchner.job.planning.tasks import Piece, Task
from batchner.job.request import Shard
from batchner.output.footer import Footer, Segment, Source
from batchner.output.parts import COMPRESSION

_SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "size": pa.int64(),
        "group": pa.string(),
        "done_rows": pa.int64(),
        "has_task": pa.bool_(),
        "task": pa.large_string(),
    }
)
_NO_COLUMNS = Footer(pa.schema([]), "", False, ())
# A task may name 10,000 files.
_TASKS_AT_ONCE = 64


@dataclass(frozen=True)
class Assignment:
    tasks: list[Task]
    #: Rows of this shard that were done when the plan was made.
    done_rows: int
    #: The parts that any shard has to write.
    all_names: set[str]


def write_tasks(shares: Sequence[Share], sink: pa.NativeFile) -> None:
    rows = [
        share._asdict() | {"has_task": bool(share.task), "task": share.task and _encode(share.task)}
        for share in shares
    ]
    pq.write_table(pa.Table.from_pylist(rows, _SCHEMA), sink, compression=COMPRESSION)


def read_assignment(stream: pa.NativeFile, shard: Shard) -> Assignment:
    file = pq.ParquetFile(stream)
    index = file.read(_SCHEMA.names[:-1]).to_pydict()
    is_own = [owner == shard.number for owner in assign(index["size"], index["group"], shard.of)]
    batches = file.iter_batches(_TASKS_AT_ONCE, columns=["task"], use_threads=False)
    encoded = chain.from_iterable(batch["task"] for batch in batches)
    own = compress(zip(index["name"], encoded, strict=True), is_own)
    return Assignment(
        [_decode(name, text.as_py()) for name, text in own if text.is_valid],
        sum(compress(index["done_rows"], is_own)),
        set(compress(index["name"], index["has_task"])),
    )


def file_from_json(fields: dict[str, Any]) -> InputFile:
    partition = tuple((key, value) for key, value in fields.pop("partition"))
    return InputFile(**fields, partition=partition)


def _encode(task: Task) -> str:
    return json.dumps(
        [
            replace(_NO_COLUMNS, segments=(each,)).encode()
            if isinstance(each, Segment)
            else [vars(each.file), vars(each.source), each.survey.to_json(), each.start, each.stop]
            for each in task.content
        ]
    )


def _decode(name: str, text: str) -> Task:
    content = (
        Footer.decode(each.encode(), name).segments[0]
        if isinstance(each, str)
        else Piece(file_from_json(each[0]), Source(**each[1]), Survey.from_json(each[2]), *each[3:])
        for each in json.loads(text)
    )
    return Task(name, tuple(content))
