"""The folder beside the output: scratch space, locks, rejects and notes that only save time."""

import errno
import hashlib
import json
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from batchner.corpus.output.folder import Folder
from batchner.corpus.output.footer import FORMAT_VERSION
from batchner.errors import UsageError


class State:
    def __init__(self, output: Path, parent: Path | None) -> None:
        self.path = output.with_name(f"{output.name}.batchner")
        if parent is not None:
            # Several outputs may share one --state-dir.
            tag = hashlib.sha256(bytes(output)).hexdigest()[:8]
            self.path = parent / f"{output.name}-{tag}.batchner"
        self.lock = self.path / "lock"
        self.scratch = self.path / "scratch"
        self.folder = Folder(self.path, self.scratch)

    def create(self, like: Path) -> None:
        """Make the folder, no more readable than `like`: rejects hold the user's text."""
        mode = stat.S_IMODE(like.stat().st_mode) if like.is_dir() else 0o700
        try:
            self.path.mkdir(mode, parents=True, exist_ok=True)
            if (current := stat.S_IMODE(self.path.stat().st_mode)) & ~mode & 0o077:
                self.path.chmod(current & (mode | 0o700))
            self.scratch.mkdir(exist_ok=True)
            self.lock.touch()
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
