"""Locks on a file system, which releases them however the process ends."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from batchner.output.folder import Folder


@contextmanager
def file_lock(path: Path, mode: int = fcntl.LOCK_EX | fcntl.LOCK_NB) -> Iterator[None]:
    """By default exclusive, and raises BlockingIOError rather than wait."""
    # NFS wants a file open for reading to share it, and for writing to have it alone.
    with path.open("a+") as file:
        fcntl.flock(file, mode)
        yield


class FileLocks:
    def __init__(self, state: Path, output: Folder, is_own_folder: bool) -> None:
        self._state, self._output, self._is_own_folder = state, output, is_own_folder

    @contextmanager
    def run(self, shared: bool) -> Iterator[None]:
        """Shards share the output, and any other run has it alone. Raises BlockingIOError."""
        if not shared:
            with self._locked(fcntl.LOCK_EX):
                self._output.delete_leftovers()
                yield
            return
        with ExitStack() as held:
            with self.turn():
                self._sweep_if_alone()
                held.enter_context(self._locked(fcntl.LOCK_SH))
            yield
        with self.turn():
            self._sweep_if_alone()

    def turn(self) -> AbstractContextManager[None]:
        """Wait until no other shard is planning, repairing or closing."""
        return file_lock(self._state / "turn", fcntl.LOCK_EX)

    def _sweep_if_alone(self) -> None:
        with suppress(BlockingIOError), self._locked(fcntl.LOCK_EX):
            self._output.delete_leftovers()

    @contextmanager
    def _locked(self, mode: int) -> Iterator[None]:
        with file_lock(self._state / "lock", mode | fcntl.LOCK_NB), ExitStack() as held:
            if self._is_own_folder:
                # This one stops a run with another --state-dir too.
                folder = os.open(self._output.path, os.O_RDONLY)
                held.callback(os.close, folder)
                _lock_folder(folder, mode)
            yield


def _lock_folder(descriptor: int, mode: int) -> None:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except OSError as error:
        # NFS locks only what is open for writing.
        if error.errno not in (errno.EBADF, errno.EISDIR, errno.ENOLCK, errno.ENOTSUP):
            raise
