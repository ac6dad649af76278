"""Folders and S3 prefixes in which every file appears whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from batchner.corpus import s3
from batchner.output.access import Access

#: Writes one file's content.
Writer = Callable[[pa.NativeFile], object]

_STAGED_SUFFIX = ".batchner-landing"


class Folder:
    #: The errors which mean that a file is not there.
    ABSENCES: tuple[type[OSError], ...] = (FileNotFoundError, NotADirectoryError)

    def __init__(
        self, path: Path, scratch: Path | None = None, access: Access | None = None
    ) -> None:
        """Files are written in `scratch`, or here under hidden names. A new one is no more
        readable than `access`, or than the folder; one that is replaced stays as readable."""
        self.path, self._scratch, self.access = path, scratch or path, access

    def __str__(self) -> str:
        return str(self.path)

    def subfolder(self, name: str) -> "Folder":
        return type(self)(self.path / name, self._scratch)

    def names(self) -> list[str]:
        with suppress(*self.ABSENCES):
            return sorted(entry.name for entry in os.scandir(self.path))
        return []

    def exists(self, name: str) -> bool:
        with suppress(*self.ABSENCES):
            return (self.path / name).exists()
        return False

    def open(self, name: str) -> pa.NativeFile:
        return pa.OSFile(str(self.path / name))

    def read(self, name: str) -> bytes | None:
        with suppress(*self.ABSENCES):
            return (self.path / name).read_bytes()
        return None

    def write(self, name: str, data: bytes) -> None:
        self.publish([(name, lambda sink: sink.write(data))])

    def publish(self, files: Iterable[tuple[str, Writer]]) -> None:
        """Write all the files elsewhere, then move them in, one right after the other."""
        staged: dict[str, Path] = {}
        try:
            self._create()
            for name, write in files:
                staged[name] = _staged_in(self._scratch)
                with pa.OSFile(str(staged[name]), "wb") as sink:
                    self._guard(staged[name], name)
                    write(sink)
                _flush(staged[name])
            for name, temporary in staged.items():
                self._move_in(temporary, name)
            _flush(self.path)
        finally:
            for temporary in staged.values():
                temporary.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def delete_leftovers(self) -> None:
        """Remove what a killed writer left. Only safe while nobody else writes."""
        own = self._scratch.iterdir() if self._scratch != self.path else ()
        for leftover in [*own, *self.path.glob(f".*{_STAGED_SUFFIX}")]:
            leftover.unlink()

    def _create(self) -> None:
        with suppress(FileExistsError):
            self.path.mkdir()
            Access.of(self.path.parent).give_to(self.path)

    def _guard(self, temporary: Path, name: str) -> None:
        if self.exists(name):
            Access.of(self.path / name).give_to(temporary)
        else:
            (self.access or Access.of(self.path)).limit(temporary)

    def _move_in(self, temporary: Path, name: str) -> None:
        try:
            temporary.replace(self.path / name)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # Between file systems a move is a copy, which must not happen under the final name.
            with temporary.open("rb") as written:
                copy = (name, lambda sink: shutil.copyfileobj(written, sink))
                Folder(self.path, access=self.access).publish([copy])


class Prefix:
    """An S3 prefix, with the methods of `Folder`."""

    def __init__(self, url: str) -> None:
        self.path = url

    def __str__(self) -> str:
        return self.path

    def subfolder(self, name: str) -> "Prefix":
        return Prefix(self._url(name))

    def names(self) -> list[str]:
        return sorted(found.base_name for found in s3.objects(self.path))

    def exists(self, name: str) -> bool:
        return bool(s3.info(self._url(name)).is_file)

    def open(self, name: str) -> pa.NativeFile:
        return s3.open_object(self._url(name))

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError), self.open(name) as stream:
            return bytes(stream.read())
        return None

    def write(self, name: str, data: bytes) -> None:
        s3.put(self._url(name), data)

    def publish(self, files: Iterable[tuple[str, Writer]]) -> None:
        """Each file is made in memory, so that nothing but a whole one is ever sent."""
        for name, write in files:
            write(sink := pa.BufferOutputStream())
            s3.put(self._url(name), sink.getvalue())

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            s3.delete(self._url(name))

    def _url(self, name: str) -> str:
        return f"{self.path}/{name}"


def _staged_in(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}{_STAGED_SUFFIX}"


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
