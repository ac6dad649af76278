"""An S3 prefix in the place of a folder."""

from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa

from batchner.corpus import s3
from batchner.output.folder import Writer


class Prefix:
    """Has the methods of `Folder`."""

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
