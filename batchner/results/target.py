"""Where a page or an export may go, and how it gets there."""

import hashlib
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from batchner.errors import BatchnerError, UsageError
from batchner.output.files import Access, Folder, Writer
from batchner.output.location import Output
from batchner.output.store import SUCCESS
from batchner.startup import cache_folder, expanded


class Target:
    """A local file that is to be written. It is checked first, so that a slip costs no time."""

    def __init__(self, name: str, source: Output | None = None) -> None:
        if "://" in name:
            raise UsageError(f"{name} is not a local file. Write one, and then upload it.")
        self.path = path = expanded(name).resolve()
        protected = [source.path, source.state.path] if source else []
        try:
            if not path.parent.is_dir():
                raise UsageError(
                    f"The folder of {name} does not exist. Make it, or choose another -o."
                )
            if any(map(path.is_relative_to, protected)) or _holds_parts(path.parent):
                raise UsageError(
                    f"{name} would lie in an output, which must hold only what annotate wrote. "
                    "Choose another -o."
                )
            if path.exists() and not path.is_file():
                raise UsageError(f"{name} exists, and is not a file. Choose another -o.")
        except OSError as error:
            raise UsageError(f"Cannot use {name}: {error.strerror}. Choose another -o.") from None

    def write(self, write: Writer, quoted: Iterable[str]) -> None:
        """Whole or not at all, and no more readable than the files whose text it quotes."""
        path = self.path
        # Named for the target, so that what a killed run left is found by the next.
        scratch = path.with_name(f".batchner-{_digest(path)[:16]}")
        try:
            access = Access.for_copy(quoted, path)
            if path.exists():
                access.limit(path)  # the new file takes after the one that it replaces
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir(0o700)
            Folder(path.parent, scratch, access).publish([(path.name, write)])
        except OSError as error:
            raise BatchnerError(
                f"Cannot write {path}: {error.strerror or error}. "
                "Remove the cause, or choose another -o."
            ) from None
        finally:
            with suppress(OSError):
                scratch.rmdir()

    def keep_receipt(self) -> None:
        """For a format that has no room for a mark of our own."""
        # Without the receipt, the next export to this name merely asks for --overwrite.
        with suppress(OSError):
            self._receipt.parent.mkdir(parents=True, exist_ok=True)
            self._receipt.write_text(self._stamp())

    def matches_receipt(self) -> bool:
        with suppress(OSError):
            return self._receipt.read_text() == self._stamp()
        return False

    @property
    def _receipt(self) -> Path:
        return cache_folder() / "exports" / _digest(self.path)

    def _stamp(self) -> str:
        found = self.path.stat()
        return f"{found.st_size} {found.st_mtime_ns}"


def _digest(path: Path) -> str:
    return hashlib.sha256(bytes(path)).hexdigest()


def _holds_parts(folder: Path) -> bool:
    return (folder / SUCCESS).exists() or any(folder.glob("part-*-*-*.parquet"))
