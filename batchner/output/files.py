"""Folders in which every file appears whole or not at all, and who may read those files."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from batchner.corpus.storage import Bucket, is_url, storage_of

#: Writes one file's content.
Writer = Callable[[pa.NativeFile], object]
_STAGED_SUFFIX = ".batchner-landing"


class Access(NamedTuple):
    """Who may use a file or folder: nobody who could not read what it was made from."""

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
        if any(map(is_url, files)):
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


class Folder:
    """On a disk or on S3."""

    #: The errors which mean that a file is not there.
    ABSENCES: tuple[type[OSError], ...] = (FileNotFoundError, NotADirectoryError)

    def __init__(
        self, path: Path | str, scratch: Path | None = None, access: Access | None = None
    ) -> None:
        """On a disk, files are written in `scratch`, or here under hidden names. A new one is no
        more readable than `access`, or than the folder; one that is replaced stays as readable."""
        self.path, self.access = str(path), access
        self._storage, self._scratch = storage_of(self.path), scratch or Path(path)

    def __str__(self) -> str:
        return self.path

    def subfolder(self, name: str) -> "Folder":
        return type(self)(self._path_of(name), self._scratch)

    def names(self) -> list[str]:
        with suppress(*self.ABSENCES):
            return self._storage.names(self.path)
        return []

    def exists(self, name: str) -> bool:
        with suppress(*self.ABSENCES):
            entry = self._storage.entry(self._path_of(name))
            return entry is not None and not entry.is_folder
        return False

    def open(self, name: str) -> pa.NativeFile:
        return self._storage.open(self._path_of(name))

    def read(self, name: str) -> bytes | None:
        with suppress(*self.ABSENCES), self.open(name) as stream:
            return bytes(stream.read())
        return None

    def write(self, name: str, data: bytes) -> None:
        self.publish([(name, lambda sink: sink.write(data))])

    def publish(self, files: Iterable[tuple[str, Writer]]) -> None:
        if not isinstance(self._storage, Bucket):
            self._publish_on_disk(files)
            return
        # Each file is made in memory, so that nothing but a whole one is ever sent.
        for name, write in files:
            write(sink := pa.BufferOutputStream())
            self._storage.put(self._path_of(name), sink.getvalue())

    def delete(self, name: str) -> None:
        self._storage.delete(self._path_of(name))

    def delete_leftovers(self) -> None:
        """Remove what a killed writer left on a disk. Only safe while nobody else writes."""
        folder = Path(self.path)
        own = self._scratch.iterdir() if self._scratch != folder else ()
        for leftover in [*own, *folder.glob(f".*{_STAGED_SUFFIX}")]:
            leftover.unlink()

    def _path_of(self, name: str) -> str:
        return f"{self.path}/{name}"

    def _publish_on_disk(self, files: Iterable[tuple[str, Writer]]) -> None:
        """Write all the files elsewhere, then move them in, one right after the other."""
        folder, staged = Path(self.path), {}
        with suppress(FileExistsError):
            folder.mkdir()
            Access.of(folder.parent).give_to(folder)
        try:
            for name, write in files:
                staged[name] = self._scratch / f".{uuid.uuid4().hex}{_STAGED_SUFFIX}"
                with pa.OSFile(str(staged[name]), "wb") as sink:
                    self._guard(staged[name], name)
                    write(sink)
                _flush(staged[name])
            for name, temporary in staged.items():
                self._move_in(temporary, name)
            _flush(folder)
        finally:
            for temporary in staged.values():
                temporary.unlink(missing_ok=True)

    def _guard(self, temporary: Path, name: str) -> None:
        if self.exists(name):
            Access.of(self._path_of(name)).give_to(temporary)
        else:
            (self.access or Access.of(self.path)).limit(temporary)

    def _move_in(self, temporary: Path, name: str) -> None:
        try:
            temporary.replace(self._path_of(name))
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # Between file systems a move is a copy, which must not happen under the final name.
            with temporary.open("rb") as written:
                copy = (name, lambda sink: shutil.copyfileobj(written, sink))
                Folder(self.path, access=self.access).publish([copy])


def _flush(path: Path) -> None:
    """Without this, a power cut can leave an empty file under the final name."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot flush a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
