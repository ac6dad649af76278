"""Keeping runs apart: with the file system's locks, or with leases on S3, which has none."""

import errno
import fcntl
import os
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from batchner.corpus.storage import objects
from batchner.output.files import Folder

_RENEW_SECONDS = 3
_EXPIRY_SECONDS = 15
_LOOK_SECONDS = 1.0


class Locks(Protocol):
    def run(self, shared: bool) -> AbstractContextManager[None]:
        """Shards share the output, and any other run has it alone. Raises BlockingIOError."""

    def turn(self, is_needed: Callable[[], bool]) -> AbstractContextManager[bool]:
        """Wait until no other shard is opening or closing the job, or until one has done what
        the turn was for. Gives whether it is still needed, and is then held."""


@contextmanager
def file_lock(path: Path, mode: int = fcntl.LOCK_EX | fcntl.LOCK_NB) -> Iterator[None]:
    """By default exclusive, and raises BlockingIOError rather than wait."""
    # NFS wants a file open for reading to share it, and for writing to have it alone.
    with path.open("a+") as file:
        fcntl.flock(file, mode)
        yield


class FileLocks(Locks):
    """The system releases these however the process ends."""

    def __init__(self, state: Path, output: Folder, is_own_folder: bool) -> None:
        self._state, self._output, self._is_own_folder = state, output, is_own_folder

    @contextmanager
    def run(self, shared: bool) -> Iterator[None]:
        if not shared:
            with self._locked(fcntl.LOCK_EX):
                self._output.delete_leftovers()
                yield
            return
        with ExitStack() as held:
            with self.turn(lambda: True):
                self._sweep_if_alone()
                held.enter_context(self._locked(fcntl.LOCK_SH))
            yield
        with self.turn(lambda: True):
            self._sweep_if_alone()

    @contextmanager
    def turn(self, is_needed: Callable[[], bool]) -> Iterator[bool]:
        with file_lock(self._state / "turn", fcntl.LOCK_EX):
            yield is_needed()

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


class Leases(Locks):
    """A claim is an empty object that its holder keeps renewing.

    Whoever claims and then lists sees every earlier claim, so two cannot both think themselves
    alone. A holder that is cut off can lose its claim unawares; it then writes the same parts as
    its successor, under the same names.
    """

    def __init__(self, claims: Folder) -> None:
        self._claims = claims

    @contextmanager
    def run(self, shared: bool) -> Iterator[None]:
        kind, rivals = ("shard", ("whole",)) if shared else ("whole", ("whole", "shard"))
        first_seen: dict[str, int] = {}
        while True:
            with self._claimed(kind) as own:
                if not (others := self._others(own, rivals)):
                    yield
                    return
            # Only a renewal tells a running holder from one that was killed a moment ago.
            ages = [at - first_seen.setdefault(name, at) for name, at in others.items()]
            if max(ages) >= _RENEW_SECONDS:
                raise BlockingIOError
            _pause()

    @contextmanager
    def turn(self, is_needed: Callable[[], bool]) -> Iterator[bool]:
        # Hundreds may wait, so they only look. The caller's claim on the run keeps the clock going.
        while is_needed():
            if not self._others(None, ("turn",)):
                with self._claimed("turn") as own:
                    if self._outlasts_rivals(own):
                        yield is_needed()
                        return
            _pause()
        yield False

    def _outlasts_rivals(self, own: str) -> bool:
        """Of claims that meet, the first by name stays while the others withdraw."""
        while others := self._others(own, ("turn",)):
            if min(others) < own:
                return False
            _pause()
        return True

    @contextmanager
    def _claimed(self, kind: str) -> Iterator[str]:
        name, released = f"{kind}-{uuid.uuid4().hex}", threading.Event()
        renewer = threading.Thread(target=self._renew, args=(name, released), daemon=True)
        self._claims.write(name, b"")
        renewer.start()
        try:
            yield name
        finally:
            released.set()
            renewer.join()
            with suppress(OSError):  # it expires by itself
                self._claims.delete(name)

    def _renew(self, name: str, released: threading.Event) -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(OSError):  # the job's own writes report an outage
                self._claims.write(name, b"")

    def _others(self, own: str | None, kinds: tuple[str, ...]) -> dict[str, int]:
        """When each live claim was last renewed, by the server's clock and not by ours."""
        times = {each.base_name: each.mtime_ns // 10**9 for each in objects(self._claims.path)}
        oldest = max(times.values(), default=0) - _EXPIRY_SECONDS
        # One at each look, so that nobody clears up after a whole array.
        if expired := [name for name, at in times.items() if at < oldest]:
            self._claims.delete(random.choice(expired))
        live = {name: at for name, at in times.items() if at >= oldest and name != own}
        return {name: at for name, at in live.items() if name.startswith(kinds)}


def _pause() -> None:
    time.sleep(random.uniform(0.1, 1) * _LOOK_SECONDS)
