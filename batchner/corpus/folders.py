"""Folders on disk and prefixes on S3, behind one way to look into them."""

import os
import stat
from abc import ABC, abstractmethod
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from pyarrow.fs import FileInfo, FileType

from batchner.corpus import s3
from batchner.corpus.input_file import local_stamp


class Entry(NamedTuple):
    is_folder: bool
    size: int = 0
    mtime_ns: int = 0


class Folders(ABC):
    """Paths are absolute, and have no slash at the end: the root of a disk is ""."""

    @abstractmethod
    def entry(self, path: str) -> Entry | None:
        """None for anything but a folder or a regular file."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """Sorted."""

    @abstractmethod
    def real_path(self, path: str, real_parent: str | None = None) -> str:
        """The same for every way to reach a file."""

    def is_folder(self, path: str) -> bool:
        entry = self.entry(path)
        return entry is not None and entry.is_folder


class Disk(Folders):
    def entry(self, path: str) -> Entry | None:
        try:
            found = os.stat(path or "/")  # noqa: PTH116 (a Path for each of a million files is slow)
        except PermissionError:
            raise
        except OSError:
            return None
        if stat.S_ISREG(found.st_mode):
            return Entry(False, *local_stamp(found))
        return Entry(True) if stat.S_ISDIR(found.st_mode) else None

    def names(self, folder: str) -> list[str]:
        return sorted(entry.name for entry in os.scandir(folder or "/"))

    def real_path(self, path: str, real_parent: str | None = None) -> str:
        if real_parent is None or os.path.islink(path):  # noqa: PTH114
            return os.path.realpath(path or "/").rstrip("/")
        return f"{real_parent}/{path.rpartition('/')[2]}"


class Bucket(Folders):
    """The first look into a prefix lists everything below it, in few requests."""

    def __init__(self) -> None:
        self._listed: tuple[str, ...] = ()
        self._entries: dict[str, Entry | None] = {}
        self._names: defaultdict[str, set[str]] = defaultdict(set)

    def entry(self, path: str) -> Entry | None:
        if path not in self._entries and not path.startswith(self._listed):
            self._entries[path] = _entry_of(s3.info(path))
        return self._entries.get(path)

    def names(self, folder: str) -> list[str]:
        if not f"{folder}/".startswith(self._listed):
            for found in s3.objects(folder, recursive=True):
                if found.is_file:
                    self._add(s3.SCHEME + found.path, _entry_of(found), folder)
            self._listed += (f"{folder}/",)
        return sorted(self._names[folder])

    def _add(self, path: str, entry: Entry | None, top: str) -> None:
        while path != top:
            # Some tools mark a prefix with an empty object of the same name.
            if path not in self._names or not self._names[path]:
                self._entries[path] = entry
            path, _, name = path.rpartition("/")
            self._entries[path] = entry = Entry(True)
            self._names[path].add(name)

    def real_path(self, path: str, real_parent: str | None = None) -> str:
        return path


def _entry_of(found: FileInfo) -> Entry | None:
    if found.is_file:
        return Entry(False, *s3.stamp(found))
    return Entry(True) if found.type == FileType.Directory else None


def may_look_at(folders: Folders, path: str) -> Entry | None:
    """For paths that the user did not name, and perhaps may not see."""
    with suppress(OSError):
        return folders.entry(path)
    return None
