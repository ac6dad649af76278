"""Who may read what is written: nobody who could not read what it was made from."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batchner.corpus import s3


class Access(NamedTuple):
    """Who may use a file or folder."""

    mode: int
    #: None where any group will do.
    group: int | None = None

    @classmethod
    def of(cls, path: Path | str) -> "Access":
        found = os.stat(path)  # noqa: PTH116 (making a Path would take longer than this)
        return cls(stat.S_IMODE(found.st_mode), found.st_gid)

    @classmethod
    def for_copy(cls, originals: Iterable[str], copy: Path) -> "Access":
        """The most that lets nobody read `copy` who cannot read all of `originals`."""
        files = list(originals)
        if any(map(s3.is_url, files)):
            return cls(0o700)
        mode, group = 0o777, None
        # The folders above the copy guard it as they guard the originals.
        folders = _folders_above(files) - set(copy.parents)
        for paths, needed in ((files, stat.S_IROTH), (folders, stat.S_IXOTH)):
            for own in {cls.of(path) for path in paths}:
                if own.mode & needed:
                    continue
                if not own.mode & needed << 3 or group not in (None, own.group):
                    return cls(0o700)
                mode, group = 0o770, own.group
        return cls(mode, group)

    def give_to(self, path: Path) -> None:
        own, mode = Access.of(path), self.mode
        if self.group not in (None, own.group):
            try:
                os.chown(path, -1, self.group)
            except OSError:
                # The group that it keeps gets no more than everyone else.
                mode &= ~0o070 | (mode & 0o007) << 3
        if mode != own.mode:
            with suppress(PermissionError):  # a file system without modes
                path.chmod(mode)

    def limit(self, path: Path) -> None:
        """Take from `path` what this does not grant, and grant nothing."""
        Access(Access.of(path).mode & (self.mode | 0o7700), self.group).give_to(path)


def _folders_above(files: Iterable[str]) -> set[Path]:
    targets = (os.path.realpath(file) if os.path.islink(file) else file for file in files)  # noqa: PTH114
    nearest = [Path(name).resolve() for name in set(map(os.path.dirname, targets))]
    return {folder for each in nearest for folder in (each, *each.parents)}
