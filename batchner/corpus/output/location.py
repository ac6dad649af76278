"""From the paths that the user gave to an output and its state."""

import errno
import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from batchner.corpus.output.folder import Folder
from batchner.corpus.output.parts import PartFolder
from batchner.corpus.output.rejects import RejectFolder
from batchner.corpus.output.single_file import SingleFile
from batchner.corpus.output.state import State
from batchner.errors import BatchnerError, UsageError

_EXCLUSIVE = fcntl.LOCK_EX | fcntl.LOCK_NB


class Output:
    def __init__(self, path: str, state_dir: str | None = None) -> None:
        self.path = _absolute(path)
        if not self.path.name:
            raise UsageError("The output cannot be the root folder. Choose a new or empty folder.")
        self.state = State(self.path, _absolute(state_dir) if state_dir else None)
        if self.state.path.is_relative_to(self.path):
            raise UsageError(f"--state-dir lies inside the output {path}. Choose another place.")
        self.rejects = RejectFolder(self.state.folder.subfolder("rejects"))
        self._is_file = path.rstrip("/").lower().endswith(".parquet")
        if self.path.exists() and self.path.is_dir() == self._is_file:
            found = "a folder" if self._is_file else "a file"
            raise UsageError(
                f"The output {path} is {found}, but a name that ends in .parquet means one file "
                "and any other a folder of parts. Choose another name."
            )
        self._folder = Folder(self.path.parent if self._is_file else self.path, self.state.scratch)
        self.store: PartFolder | SingleFile = (
            SingleFile(self._folder, self.path.name, self.state.folder.subfolder("parts"))
            if self._is_file
            else PartFolder(self._folder)
        )

    def refuse_to_cover(self, inputs: Sequence[str]) -> None:
        for name in inputs:
            if _absolute(name).is_relative_to(self.path):
                raise UsageError(
                    f"The output {self.path} would overwrite the input {name}. Choose another -o."
                )

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the output for one run. A run that fails before its first part leaves nothing."""
        is_new = not self.path.exists()
        try:
            self._create(is_new)
            with self._locked():
                try:
                    self._folder.delete_leftovers()
                    yield
                finally:
                    self._remove_if_unused(is_new)
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise BatchnerError(
                f"Cannot write the output {self.path}: {error}. Finished parts are kept: "
                f"{'free some space' if is_full else 'remove the cause'} and run again."
            ) from error

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The system releases the locks however the process ends."""
        with ExitStack() as held:
            try:
                fcntl.flock(held.enter_context(self.state.lock.open("a")), _EXCLUSIVE)
                if not self._is_file:
                    # This one stops a run with another --state-dir too.
                    folder = os.open(self.path, os.O_RDONLY)
                    held.callback(os.close, folder)
                    _lock_folder(folder)
            except BlockingIOError:
                raise BatchnerError(
                    f"Another run is writing {self.path}. Run again when it has finished."
                ) from None
            yield

    def _create(self, is_new: bool) -> None:
        try:
            self._folder.path.mkdir(parents=True, exist_ok=True)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise UsageError(
                f"Cannot make the output {self.path}: {error.strerror}. Choose another -o."
            ) from None
        try:
            self.state.create(like=self.path)
        except UsageError:
            self._remove_if_unused(is_new)
            raise

    def _remove_if_unused(self, is_new: bool) -> None:
        if self._is_file:
            is_ours = self.path.exists() and self.state.folder.exists("inputs.json")
            if not is_ours and not self.state.folder.subfolder("parts").names():
                self.state.remove()
        elif not any(name.startswith(("part-", "_SUCCESS")) for name in self._folder.names()):
            self.state.remove()
            if is_new:
                with suppress(OSError):
                    self.path.rmdir()


def _lock_folder(descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, _EXCLUSIVE)
    except OSError as error:
        # NFS locks only what is open for writing.
        if error.errno not in (errno.EBADF, errno.EISDIR, errno.ENOLCK, errno.ENOTSUP):
            raise


def _absolute(path: str) -> Path:
    return Path(path).expanduser().resolve()
