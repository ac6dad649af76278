"""Child processes that end with their parent, however it ends."""

import multiprocessing
import os
import signal
import threading

# A fork would copy the parent's locks, threads and CUDA state.
CONTEXT = multiprocessing.get_context("spawn")


def follow_parent() -> None:
    """Call this first in a child."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    # Ctrl-C reaches the whole group, and the parent speaks for it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
