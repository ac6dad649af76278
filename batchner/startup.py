"""Settings of the process that matter for speed. None is touched until a model is loaded."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def collection_paused() -> Iterator[None]:
    """Importing torch and transformers makes a million lasting objects, and scanning them again
    and again takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # Together these move everything to the oldest generation without a scan.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def tune_memory(streams: int) -> None:
    # oneDNN keeps a kernel for each shape it has met: by default, hundreds of megabytes of them.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", str(96 + 16 * streams))
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
    if platform.libc_ver()[0] == "glibc":
        # Or each batch's tensors go back to the system, and are faulted in again page by page.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 48 << 20)
