"""Keeping the garbage collector out of start-up."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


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
