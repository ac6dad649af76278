"""From the paths that the user gave to an output and its state."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from batchner.corpus import s3
from batchner.errors import BatchnerError, UsageError
from batchner.output.folder import Folder
from batchner.output.leases import Leases
from batchner.output.locks import FileLocks
from batchner.output.parts import PartFolder
from batchner.output.prefix import Prefix
from batchner.output.rejects import RejectFolder
from batchner.output.single_file import SingleFile
from batchner.output.state import State


class Output:
    def __init__(self, path: str, state_dir: str | None = None) -> None:
        self.path = _absolute(path)
        self.is_file = path.rstrip("/").lower().endswith(".parquet")
        self.state = State(self.path, _absolute(state_dir) if state_dir else None)
        if _is_within(self.state.path, self.path):
            raise UsageError(f"--state-dir lies inside the output {path}. Choose another place.")
        self.rejects = RejectFolder(self.state.folder.subfolder("rejects"))
        self.store: PartFolder | SingleFile
        self.locks: FileLocks | Leases
        if isinstance(self.path, Path):
            self._open_on_disk(self.path)
        elif self.is_file:
            raise UsageError(
                f"The output {path} would be one file, which S3 cannot add rows to. "
                "Give a prefix that does not end in .parquet."
            )
        else:
            self.store = PartFolder(Prefix(self.path))
            self.locks = Leases(Prefix(f"{self.state.path}/claims"))

    def _open_on_disk(self, path: Path) -> None:
        if path.exists() and path.is_dir() == self.is_file:
            found = "a folder" if self.is_file else "a file"
            raise UsageError(
                f"The output {path} is {found}, but a name that ends in .parquet means one file "
                "and any other a folder of parts. Choose another name."
            )
        state = Path(self.state.path)
        self._folder = Folder(path.parent if self.is_file else path, state / "scratch")
        self.locks = FileLocks(state, self._folder, is_own_folder=not self.is_file)
        self.store = (
            SingleFile(self._folder, path.name, Folder(state / "parts", state / "scratch"))
            if self.is_file
            else PartFolder(self._folder)
        )

    def refuse_to_cover(self, inputs: Sequence[str]) -> None:
        for name in inputs:
            if _is_within(_absolute(name), self.path):
                raise UsageError(
                    f"The output {self.path} would overwrite the input {name}. Choose another -o."
                )

    @contextmanager
    def writing(self, shared: bool = False) -> Iterator[None]:
        """Hold the output for one run. A lone run that fails before any part leaves nothing."""
        try:
            with ExitStack() as held:
                is_new = isinstance(self.path, Path) and self._create(self.path)
                try:
                    held.enter_context(self.locks.run(shared))
                except BlockingIOError:
                    raise BatchnerError(
                        f"Another run is writing {self.path}. Run again when it has finished."
                    ) from None
                if isinstance(self.path, Path) and not shared:
                    held.callback(self._remove_if_unused, self.path, is_new)
                yield
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise BatchnerError(
                f"Cannot write the output {self.path}: {error}. Finished parts are kept: "
                f"{'free some space' if is_full else 'remove the cause'} and run again."
            ) from error

    def _create(self, path: Path) -> bool:
        """Returns whether the output is new."""
        is_new = not path.exists()
        try:
            self._folder.path.mkdir(parents=True, exist_ok=True)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise UsageError(
                f"Cannot make the output {path}: {error.strerror}. Choose another -o."
            ) from None
        try:
            self.state.create(like=path)
        except UsageError:
            self._remove_if_unused(path, is_new)
            raise
        return is_new

    def _remove_if_unused(self, path: Path, is_new: bool) -> None:
        with suppress(OSError):
            if self.state.folder.exists("plan.json"):
                return  # its scan may have taken hours
        if self.is_file:
            is_ours = path.exists() and self.state.folder.exists("inputs.json")
            if not is_ours and not self.state.folder.subfolder("parts").names():
                self.state.remove()
        elif not any(name.startswith(("part-", "_SUCCESS")) for name in self._folder.names()):
            self.state.remove()
            if is_new:
                with suppress(OSError):
                    path.rmdir()


def _absolute(path: str) -> Path | str:
    """A URL stays a string."""
    s3.check_address(path)
    return path.rstrip("/") if s3.is_url(path) else Path(path).expanduser().resolve()


def _is_within(inner: Path | str, outer: Path | str) -> bool:
    return f"{inner}/".startswith(f"{outer}/")
