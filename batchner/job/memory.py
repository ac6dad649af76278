"""Documents that are too long for the memory there is."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from batchner.corpus.records import Chunk
from batchner.errors import BatchnerError
from batchner.options import BUFFER_BYTES

_MEMORY_PER_BYTE = 20
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def long_document(chunk: Chunk, first_record: int, path: str) -> BatchnerError | None:
    """If the chunk has a text that may not fit, the error for that case.

    It is raised at once where the text cannot fit, since the system would kill the whole job.
    """
    if chunk.texts.nbytes < 2 * BUFFER_BYTES:
        return None
    sizes = pc.binary_length(chunk.texts).fill_null(0).to_numpy()
    size = int(sizes.max())
    if size < BUFFER_BYTES:
        return None
    records = np.arange(first_record, first_record + chunk.rows)
    good = np.setdiff1d(records, [reject.row for reject in chunk.rejects])
    error = BatchnerError(
        f"{path}: Record {good[chunk.row_texts.rows[sizes.argmax()]] + 1:,} has a text of "
        f"{size / 1e6:,.0f} MB, which does not fit in memory. Run again with "
        f"{_MEMORY_PER_BYTE * size / 1e9:.1f} GB more, or split the text."
    )
    if _MEMORY_PER_BYTE * size > spare_memory():
        raise error
    return error


def spare_memory() -> int:
    """What this process may yet take, of the machine's or of its container's."""
    page = os.sysconf("SC_PAGE_SIZE")
    limits, used = [page * os.sysconf("SC_PHYS_PAGES")], 0
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    with suppress(OSError):
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
        used = page * (resident - shared)
    return min(limits) - used
