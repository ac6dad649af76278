"""Which shard writes which part, and the table from which each reads its own tasks."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from batchner.job.plan import Plan
from batchner.job.request import Shard
from batchner.job.tasks import Task
from batchner.output.footer import Segment, decode, encode
from batchner.output.store import COMPRESSION

#: Parts that must be decoded together stay on one shard up to this size: hours of its work.
_MOST_BYTES_TOGETHER = 256 << 20
# A task may name 10,000 files.
_TASKS_AT_ONCE = 64


class StoredShare(NamedTuple):
    #: One shard's tasks, and its rows that were done.
    tasks: list[Task]
    done_rows: int
    #: Of the whole plan: the parts to write, and those that it counts on being there.
    to_write: set[str]
    counted_on: set[str]


def assign(sizes: Sequence[int], are_seekable: Sequence[bool], shards: int) -> list[int]:
    """Each part in turn goes to the shard that has least so far, unless it can only be read by
    decoding the one before.

    Finished parts count too, so shards that plan at different moments agree, and later files
    change nothing for earlier ones.
    """
    loads = [(0, shard) for shard in range(min(shards, len(sizes)))]
    owners: list[int] = []
    for group in _groups(sizes, are_seekable):
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + sum(group), shard))
        owners += [shard] * len(group)
    return owners


def _groups(sizes: Sequence[int], are_seekable: Sequence[bool]) -> Iterator[list[int]]:
    group: list[int] = []
    total = 0
    for size, is_seekable in zip(sizes, are_seekable, strict=True):
        if group and (is_seekable or total >= _MOST_BYTES_TOGETHER):
            yield group
            group, total = [], 0
        group.append(max(size, 1))
        total += size
    if group:
        yield group


def write_shares(plan: Plan, stored_tasks: Sequence[Task], sink: pa.NativeFile) -> None:
    """A row for each part, written or not, from which a shard decodes only its own tasks."""
    tasks = {task.name: task for task in stored_tasks}
    parts: dict[str, list[Segment]] = plan.kept | {task.name: task.segments for task in plan.tasks}
    names = sorted(name for name in parts if parts[name])
    columns = {
        "name": pa.array(names, pa.string()),
        "size": pa.array([sum(s.size for s in parts[name]) for name in names], pa.int64()),
        "is_seekable": pa.array([parts[name][0].is_seekable for name in names], pa.bool_()),
        "done_rows": pa.array([plan.done_rows(name) for name in names], pa.int64()),
        "is_stored": pa.array([bool(plan.kept.get(name)) for name in names], pa.bool_()),
        "has_task": pa.array([name in tasks for name in names], pa.bool_()),
        "task": pa.array([encode(tasks.get(name)) for name in names], pa.large_binary()),
    }
    pq.write_table(pa.table(columns), sink, compression=COMPRESSION)


def read_share(stream: pa.NativeFile, shard: Shard) -> StoredShare:
    file = pq.ParquetFile(stream, pre_buffer=True)
    parts = file.read(file.schema_arrow.names[:-1]).to_pydict()
    owners = assign(parts["size"], parts["is_seekable"], shard.of)
    is_own = [owner == shard.number for owner in owners]
    batches = file.iter_batches(_TASKS_AT_ONCE, columns=["task"], use_threads=False)
    encoded = zip(chain.from_iterable(b["task"] for b in batches), parts["has_task"], strict=True)
    return StoredShare(
        [decode(text.as_py(), Task) for text, has_task in compress(encoded, is_own) if has_task],
        sum(compress(parts["done_rows"], is_own)),
        set(compress(parts["name"], parts["has_task"])),
        set(compress(parts["name"], parts["is_stored"])),
    )
