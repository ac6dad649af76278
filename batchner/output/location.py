"""From the paths that the user gave to an output and its state."""

import errno
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path

from batchner.corpus.input_file import InputFile, format_of
from batchner.corpus.storage import check_address, is_url
from batchner.errors import BatchnerError, UsageError
from batchner.output import format_1
from batchner.output.files import Access, Folder
from batchner.output.footer import Part
from batchner.output.locks import FileLocks, Leases, Locks
from batchner.output.state import Manifest, Rejects, State
from batchner.output.store import SUCCESS, DamagedPartError, PartFolder, SingleFile, Store
from batchner.startup import expanded

_OTHER_FORMATS = dict.fromkeys(
    ("csv", "tsv", "json", "jsonl", "ndjson", "conll", "xlsx", "xls"), "not Parquet"
)


class Output:
    def __init__(self, path: str, state_dir: str | None = None, audit: str | None = None) -> None:
        self.path = _absolute(path)
        self.is_file = path.rstrip("/").lower().endswith(".parquet")
        self.state = State(self.path, _absolute(state_dir) if state_dir else None)
        if _is_within(self.state.path, self.path):
            raise UsageError(f"--state-dir lies inside the output {path}. Choose another place.")
        self.rejects = Rejects(self.state)
        self.store: Store
        self.locks: Locks
        if isinstance(self.path, Path):
            self._open_on_disk(self.path)
        elif self.is_file:
            raise UsageError(
                f"The output {path} would be one file, which S3 cannot add rows to. "
                "Give a prefix that does not end in .parquet."
            )
        else:
            self.store = PartFolder(Folder(self.path))
            self.locks = Leases(self.state.folder.subfolder("claims"))
        #: The second output of `redact --audit`.
        self.audit = Output(audit, state_dir) if audit else None
        if self.audit and self.audit._overlaps(self):
            raise UsageError(
                f"--audit {audit} holds the original texts, so it must lie apart from the "
                f"output {path} and its state folder. Choose another place."
            )

    @property
    def with_audit(self) -> list["Output"]:
        return [self, self.audit] if self.audit else [self]

    @property
    def own_paths(self) -> list[str]:
        return [str(self.path), self.state.path]

    def _overlaps(self, other: "Output") -> bool:
        pairs = product(self.own_paths, other.own_paths)
        return any(_is_within(a, b) or _is_within(b, a) for a, b in pairs)

    def _open_on_disk(self, path: Path) -> None:
        if path.exists() and path.is_dir() == self.is_file:
            found = "a folder" if self.is_file else "a file"
            raise UsageError(
                f"{path} is {found}, and no batchner output: a name that ends in .parquet means "
                "one file, and any other a folder of parts. To read an output, give the path that "
                "followed -o. To write one, choose another name."
            )
        state = Path(self.state.path)
        self._folder = Folder(path.parent if self.is_file else path, state / "scratch")
        self.locks = FileLocks(state, self._folder, is_own_folder=not self.is_file)
        waiting = self.state.folder.subfolder("parts")
        self.store = (
            SingleFile(self._folder, path.name, waiting)
            if self.is_file
            else PartFolder(self._folder)
        )

    def records(
        self, inputs: Sequence[InputFile] = (), overwrite: bool = False
    ) -> tuple[list[Part], Manifest]:
        """All the parts, in order, and what the last run knew beyond them.

        A run gives its inputs, by which the records of an older format are completed.
        """
        stored = self.store.parts(), self.state.load("manifest", Manifest)
        parts, manifest = format_1.as_today(*stored, self.state)
        if inputs and format_1.confirm(parts, self.store.read, self.state, inputs, overwrite):
            return format_1.as_today(*stored, self.state)
        return parts, manifest

    def is_begun(self) -> bool:
        if isinstance(self.store, PartFolder):
            return bool(self.store.folder.names())
        return Path(self.path).exists() or bool(self.state.folder.subfolder("parts").names())

    def _check_name(self, inputs: Sequence[str]) -> None:
        """Refuse an output that would cover an input, or be taken for another format."""
        for name in inputs:
            if _is_within(_absolute(name), self.path):
                raise UsageError(
                    f"The output {self.path} would overwrite the input {name}. Choose another -o."
                )
        name = str(self.path).rpartition("/")[2]
        if name == "-":
            raise UsageError("Only `annotate - -o -` writes to a pipe. Give -o a folder's name.")
        if format_of(name, _OTHER_FORMATS) and not self.is_begun():
            raise UsageError(
                f"The output is Parquet, and cannot be called {name}. Choose a folder's name or "
                "one that ends in .parquet. Then batchner export writes .csv, .jsonl and .conll."
            )

    @contextmanager
    def writing(
        self, inputs: Sequence[str], files: Callable[[], Iterable[str]], shared: bool = False
    ) -> Iterator[None]:
        """Hold the output for one run. A lone run that fails before any part leaves nothing.

        A new output is no more readable than the `files` that its `inputs` stand for.
        """
        try:
            self._check_name(inputs)
            with ExitStack() as held:
                had_state = isinstance(self.path, Path) and Path(self.state.path).exists()
                is_new = isinstance(self.path, Path) and self._create(self.path, files, had_state)
                try:
                    held.enter_context(self.locks.run(shared))
                except BlockingIOError:
                    raise BatchnerError(
                        f"Another run is writing {self.path}. Run again when it has finished."
                    ) from None
                if isinstance(self.path, Path) and not shared:
                    held.callback(self._remove_if_unused, self.path, is_new, had_state)
                try:
                    yield
                except DamagedPartError:
                    self.store.mark_incomplete()
                    raise
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise BatchnerError(
                f"Cannot write the output {self.path}: {error}. Finished parts are kept: "
                f"{'free some space' if is_full else 'remove the cause'} and run again."
            ) from error

    def _create(self, path: Path, files: Callable[[], Iterable[str]], had_state: bool) -> bool:
        """Returns whether the output is new."""
        is_new = not path.exists()
        if is_new:
            self._make_room(path, Access.for_copy(files(), path))
        try:
            self.state.create(Access(0o700) if self.is_file else Access.of(path))
        except UsageError:
            self._remove_if_unused(path, is_new, had_state)
            raise
        return is_new

    def _make_room(self, path: Path, access: Access) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if self.is_file:
                self._folder.access = access
            else:
                path.mkdir(access.mode, exist_ok=True)
                access.limit(path)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise UsageError(
                f"Cannot make the output {path}: {error.strerror}. Choose another -o."
            ) from None

    def _remove_if_unused(self, path: Path, is_new: bool, had_state: bool) -> None:
        """Only what this run made: an older state folder may serve an output that is elsewhere."""
        if self.is_file:
            is_ours = path.exists() and self.state.folder.exists("manifest.json")
            is_used = is_ours or bool(self.state.folder.subfolder("parts").names())
        else:
            is_used = any(name.startswith(("part-", SUCCESS)) for name in self._folder.names())
        if not (is_used or had_state):
            self.state.remove()
        if is_new and not is_used:
            with suppress(OSError):
                path.rmdir()


def _absolute(path: str) -> Path | str:
    """A URL stays a string."""
    check_address(path)
    return path.rstrip("/") if is_url(path) else expanded(path).resolve()


def _is_within(inner: Path | str, outer: Path | str) -> bool:
    return f"{inner}/".startswith(f"{outer}/")
