"""The process's surroundings: settings that matter for speed, the home folder and the cache."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    """The command line and the workers call this first. As a library, batchner never does."""
    # Imports and plans make many lasting objects, which would be scanned again and again.
    gc.set_threshold(20_000, 20, 50)
    # Arrow's own allocator holds on to a hundred megabytes more, and is no faster here.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # oneDNN keeps a kernel for each shape it has met: by default, hundreds of megabytes of them.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", str(96 + 16 * (os.cpu_count() or 1)))
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
    if "OMP_WAIT_POLICY" not in os.environ:
        # torch's threads spin for milliseconds after each operation, on a core that the thread
        # they wait for may need: beside one busy program, training was slower than on one thread.
        os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    if platform.libc_ver()[0] == "glibc":
        # Or each batch's tensors go back to the system, and are faulted in again page by page.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 48 << 20)


def keep_freed_memory() -> None:
    """A step of training frees hundreds of megabytes, which the next would fault in again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def collection_paused() -> Iterator[None]:
    """Importing torch and transformers makes a million lasting objects: scan them only once."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        # Not later: torch leaves cycles that hold the importing frames, and so a whole model.
        gc.collect(generation=1)


def expanded(path: str) -> Path:
    """As in a shell, a ~ that names no home folder stays. `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_folder() -> Path:
    """Without a home folder, one in which every write fails."""
    folder = expanded(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return (folder if folder.is_absolute() else Path(os.devnull)) / "batchner"
