"""Where a page or an export may go, and how it gets there."""

from collections.abc import Iterable
from pathlib import Path

from batchner.errors import BatchnerError, UsageError
from batchner.output.access import Access
from batchner.output.files import Folder, Writer
from batchner.output.location import Output
from batchner.output.store import SUCCESS
from batchner.startup import expanded


def check_destination(name: str, source: Output | None = None) -> Path:
    """Called before the work, so that a slip costs no time."""
    if "://" in name:
        raise UsageError(f"{name} is not a local file. Write one, and then upload it.")
    path = expanded(name).resolve()
    protected = [source.path, source.state.path] if source else []
    try:
        if not path.parent.is_dir():
            raise UsageError(f"The folder of {name} does not exist. Make it, or choose another -o.")
        if any(map(path.is_relative_to, protected)) or _holds_parts(path.parent):
            raise UsageError(
                f"{name} would lie in an output, which must hold only what annotate wrote. "
                "Choose another -o."
            )
        if path.exists() and not path.is_file():
            raise UsageError(f"{name} exists, and is not a file. Choose another -o.")
    except OSError as error:
        raise UsageError(f"Cannot use {name}: {error.strerror}. Choose another -o.") from None
    return path


def publish(path: Path, write: Writer, quoted: Iterable[str]) -> None:
    """Whole or not at all, and no more readable than the files whose text it quotes."""
    try:
        access = Access.for_copy(quoted, path)
        if path.exists():
            access.limit(path)  # the new file takes after the one that it replaces
        Folder(path.parent, access=access).publish([(path.name, write)])
    except OSError as error:
        raise BatchnerError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Remove the cause, or choose another -o."
        ) from None


def _holds_parts(folder: Path) -> bool:
    return (folder / SUCCESS).exists() or any(folder.glob("part-*-*-*.parquet"))
