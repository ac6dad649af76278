"""Which shard of a job array writes which part."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from batchner.job.planning.plan import Plan
from batchner.job.planning.tasks import Piece, Task, compressed_source
from batchner.output.footer import Segment


class Share(NamedTuple):
    """One part, written or not. Its size and group are the same before and after."""

    name: str
    size: int
    #: Neighbours in one group go to one shard.
    group: str
    done_rows: int
    task: Task | None


def shares_of(plan: Plan) -> list[Share]:
    contents: dict[str, list[Piece | Segment]] = defaultdict(list)
    done: dict[str, int] = defaultdict(int)
    for entry in plan.kept:
        contents[entry.part.name].append(entry.segment)
        done[entry.part.name] += entry.segment.rows if entry.input else 0
    tasks = {task.name: task for task in plan.tasks}
    contents.update({name: list(task.content) for name, task in tasks.items()})
    return [
        Share(
            name,
            sum(round(each.size) for each in content),
            compressed_source(content) or name,
            done[name],
            tasks.get(name),
        )
        for name, content in sorted(contents.items())
    ]


def assign(sizes: Sequence[int], groups: Sequence[str], shards: int) -> list[int]:
    """Each group in turn goes to the shard that has least so far.

    Finished parts count too, so shards that plan at different moments agree, and later files
    change nothing for earlier ones.
    """
    loads = [(0, shard) for shard in range(min(shards, len(sizes)))]
    owners = []
    for _, members in groupby(zip(groups, sizes, strict=True), key=lambda pair: pair[0]):
        member_sizes = [max(size, 1) for _, size in members]
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + sum(member_sizes), shard))
        owners += [shard] * len(member_sizes)
    return owners
