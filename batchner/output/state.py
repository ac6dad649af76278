"""The folder beside the output: scratch space, locks, rejects and notes that only save time."""

import errno
import hashlib
import json
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from batchner.corpus import s3
from batchner.errors import UsageError
from batchner.output.folder import Folder
from batchner.output.footer import FORMAT_VERSION
from batchner.output.prefix import Prefix


class State:
    def __init__(self, output: Path | str, parent: Path | str | None) -> None:
        """Strings are S3 URLs."""
        beside, _, name = str(output).rpartition("/")
        if not name or (parent is None and f"{beside}/" == s3.SCHEME):
            raise UsageError(
                f"The output {output} has no place beside it for rejects and notes. "
                "Choose a new or empty folder within it."
            )
        if parent is not None:
            if type(parent) is not type(output):
                raise UsageError(
                    "Only one of the output and --state-dir is on S3. Put both there, or neither."
                )
            # Several outputs may share one --state-dir.
            tag = hashlib.sha256(os.fsencode(output)).hexdigest()[:8]
            beside, name = str(parent), f"{name}-{tag}"
        place = f"{beside}/{name}.batchner"
        self.folder = (
            Prefix(place) if s3.is_url(place) else Folder(Path(place), Path(place, "scratch"))
        )
        self.path = self.folder.path

    def create(self, like: Path) -> None:
        """Make the folder, no more readable than `like`: rejects hold the user's text."""
        mode = stat.S_IMODE(like.stat().st_mode) if like.is_dir() else 0o700
        path = Path(self.path)
        try:
            path.mkdir(mode, parents=True, exist_ok=True)
            if (current := stat.S_IMODE(path.stat().st_mode)) & ~mode & 0o077:
                path.chmod(current & (mode | 0o700))
            (path / "scratch").mkdir(exist_ok=True)
            (path / "lock").touch()
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            raise UsageError(
                f"Cannot make the state folder {self.path}: {error.strerror}. "
                "Name a writable place for it with --state-dir."
            ) from None

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def load(self, name: str) -> dict[str, Any]:
        """A note, or nothing if it is missing, damaged or from another version."""
        with suppress(ValueError, LookupError, TypeError):
            note = json.loads(self.folder.read(f"{name}.json") or b"")
            if note["format_version"] == FORMAT_VERSION:
                return dict(note[name])
        return {}

    def save(self, name: str, content: dict[str, Any]) -> None:
        note = {"format_version": FORMAT_VERSION, name: content}
        self.folder.write(f"{name}.json", json.dumps(note).encode())
