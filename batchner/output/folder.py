"""A folder in which every file appears whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

#: Writes one file's content.
Writer = Callable[[pa.NativeFile], object]

_LANDING_SUFFIX = ".batchner-landing"


class Folder:
    def __init__(self, path: Path, scratch: Path) -> None:
        self.path = path
        self._scratch = scratch

    def __str__(self) -> str:
        return str(self.path)

    def subfolder(self, name: str) -> "Folder":
        return Folder(self.path / name, self._scratch)

    def names(self) -> list[str]:
        return sorted(entry.name for entry in os.scandir(self.path)) if self.path.is_dir() else []

    def exists(self, name: str) -> bool:
        return (self.path / name).exists()

    def open(self, name: str) -> pa.NativeFile:
        return pa.OSFile(str(self.path / name))

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.path / name).read_bytes()
        return None

    def write(self, name: str, data: bytes) -> None:
        self.publish([(name, lambda sink: sink.write(data))])

    def publish(self, files: Iterable[tuple[str, Writer]]) -> None:
        """Write all the files elsewhere, then move them in, one right after the other."""
        staged: dict[str, Path] = {}
        try:
            for name, write in files:
                staged[name] = self._scratch / uuid.uuid4().hex
                with pa.OSFile(str(staged[name]), "wb") as sink:
                    write(sink)
                _flush(staged[name])
            self.path.mkdir(exist_ok=True)
            for name, temporary in staged.items():
                self._move_in(temporary, self.path / name)
            _flush(self.path)
        finally:
            for temporary in staged.values():
                temporary.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def delete_leftovers(self) -> None:
        """Remove what a killed writer left. Only safe while nobody else writes."""
        for leftover in [*self._scratch.iterdir(), *self.path.glob(f".*{_LANDING_SUFFIX}")]:
            leftover.unlink()

    def _move_in(self, temporary: Path, target: Path) -> None:
        if target.exists():
            shutil.copymode(target, temporary)
        try:
            temporary.replace(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            # Between file systems a move is a copy, which must not happen under the final name.
            landing = self.path / f".{temporary.name}{_LANDING_SUFFIX}"
            try:
                shutil.copy(temporary, landing)
                _flush(landing)
                landing.replace(target)
            finally:
                landing.unlink(missing_ok=True)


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
