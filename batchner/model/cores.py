"""How many cores this process may keep busy. Does not import torch."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def cpu_limit(root: Path = Path("/")) -> int:
    """The least of the process's affinity and of its control groups' quotas, rounded up."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([cores, *(math.ceil(quota) for quota in _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    for group in _control_groups(root):
        # Version 2 has quota and period in one file, and version 1 in two.
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError):
                quota, period = " ".join((group / name).read_text() for name in names).split()
                if quota not in ("max", "-1"):
                    yield int(quota) / int(period)


def _control_groups(root: Path) -> Iterator[Path]:
    """The process's own and all above them. A container may see its own group as the topmost."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            own = Path(path.lstrip("/"))
            yield from (mount / group for group in (own, *own.parents))
