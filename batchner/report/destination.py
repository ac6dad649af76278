"""Where a page may go: nowhere that holds anything but an earlier page."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from batchner.errors import BatchnerError, UsageError
from batchner.output.store import SUCCESS
from batchner.report.pages import SIGNATURE


def check_destination(name: str, protected: Iterable[Path | str] = ()) -> Path:
    """Called before the work, so that a slip costs no time."""
    path = Path(name).expanduser().resolve()
    if "://" in name or path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"The page {name} must be a local file whose name ends in .html.")
    try:
        if not path.parent.is_dir():
            raise UsageError(f"The folder of {name} does not exist. Make it, or choose another -o.")
        if any(map(path.is_relative_to, protected)) or _holds_parts(path.parent):
            raise UsageError(
                f"The page {name} would lie in an output, which must hold only what annotate "
                "wrote. Choose another -o."
            )
        if path.exists() and not _is_page(path):
            raise UsageError(
                f"{name} exists, and is no page that batchner wrote. "
                "Move it away, or choose another -o."
            )
    except OSError as error:
        raise UsageError(f"Cannot use {name}: {error.strerror}. Choose another -o.") from None
    return path


def save_page(page: str, path: Path, like: Iterable[Path | str] = ()) -> None:
    """Whole or not at all. It quotes the text in `like`, so it is no more readable than that."""
    try:
        with tempfile.TemporaryDirectory(prefix=".batchner-", dir=path.parent) as scratch:
            draft = Path(scratch, "page")
            draft.write_bytes(page.encode())
            mode = draft.stat().st_mode
            for other in filter(Path.exists, map(Path, [path, *like])):
                mode &= other.stat().st_mode | 0o600
            draft.chmod(mode)
            draft.replace(path)
    except OSError as error:
        raise BatchnerError(f"Cannot write {path}: {error.strerror}. Choose another -o.") from None


def _holds_parts(folder: Path) -> bool:
    return (folder / SUCCESS).exists() or any(folder.glob("part-*-*-*.parquet"))


def _is_page(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(SIGNATURE)) == SIGNATURE.encode()
