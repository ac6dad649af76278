"""Disks and S3 behind one protocol. S3's settings come from the environment, and stay here."""

import errno
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import pyarrow as pa
from pyarrow import fs

from batchner.errors import UsageError

T = TypeVar("T")
R = TypeVar("R")

SCHEME = "s3://"
# Pauses double up to 20 seconds, so this outlasts a server's restart.
_ATTEMPTS = 6
_REQUESTS_AT_ONCE = 16
_LOCAL = fs.LocalFileSystem()


class Entry(NamedTuple):
    is_folder: bool
    size: int = 0
    mtime_ns: int = 0


class Storage(ABC):
    """Paths have no slash at the end: the root of a disk is ""."""

    @abstractmethod
    def entry(self, path: str) -> Entry | None:
        """None for anything but a folder or a regular file."""

    @abstractmethod
    def stamp(self, path: str) -> tuple[int, int]:
        """The size and time of a file, which must be there."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """Sorted. A folder that is not there raises on a disk, and is empty on S3."""

    @abstractmethod
    def open(self, path: str) -> pa.NativeFile:
        """Seekable."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """A file that is not there is no error."""

    def real_path(self, path: str, real_parent: str | None = None) -> str:
        """The same for every way to reach a file."""
        return path

    def is_folder(self, path: str) -> bool:
        entry = self.entry(path)
        return entry is not None and entry.is_folder

    def visible_entry(self, path: str) -> Entry | None:
        """For paths that the user did not name, and perhaps may not see."""
        with suppress(OSError):
            return self.entry(path)
        return None


class Disk(Storage):
    def entry(self, path: str) -> Entry | None:
        try:
            found = os.stat(path or "/")  # noqa: PTH116 (a Path for each of a million files is slow)
        except PermissionError:
            raise
        except OSError:
            return None
        if stat.S_ISREG(found.st_mode):
            return Entry(False, *_disk_stamp(found))
        return Entry(True) if stat.S_ISDIR(found.st_mode) else None

    def stamp(self, path: str) -> tuple[int, int]:
        return _disk_stamp(Path(path).stat())

    def names(self, folder: str) -> list[str]:
        return sorted(entry.name for entry in os.scandir(folder or "/"))

    def open(self, path: str) -> pa.NativeFile:
        return _LOCAL.open_input_file(path)

    def delete(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)

    def real_path(self, path: str, real_parent: str | None = None) -> str:
        if real_parent is None or os.path.islink(path):  # noqa: PTH114
            return os.path.realpath(path or "/").rstrip("/")
        return f"{real_parent}/{path.rpartition('/')[2]}"


def _disk_stamp(found: os.stat_result) -> tuple[int, int]:
    """Archivers set a file's mtime back, but cannot do so with its ctime."""
    return found.st_size, max(found.st_mtime_ns, found.st_ctime_ns)


class Bucket(Storage):
    def entry(self, path: str) -> Entry | None:
        return entry_of(filesystem().get_file_info(_key(path)))

    def stamp(self, path: str) -> tuple[int, int]:
        if (entry := self.entry(path)) is None or entry.is_folder:
            raise FileNotFoundError(errno.ENOENT, "No such object", path)
        return entry.size, entry.mtime_ns

    def names(self, folder: str) -> list[str]:
        return sorted(found.base_name for found in objects(folder))

    def open(self, path: str) -> pa.NativeFile:
        return filesystem().open_input_file(_key(path))

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            filesystem().delete_file(_key(path))

    def put(self, path: str, data: bytes | pa.Buffer) -> None:
        """Store the object whole or not at all."""

        def upload() -> None:
            with filesystem().open_output_stream(_key(path), compression=None) as stream:
                stream.write(data)

        # A stream that is left by an exception publishes what it has, and signals raise theirs in
        # the main thread.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(upload).result()


def entry_of(found: fs.FileInfo) -> Entry | None:
    """A listing may know milliseconds, but a look at one object only seconds."""
    if found.is_file:
        return Entry(False, found.size, found.mtime_ns // 10**9 * 10**9)
    return Entry(True) if found.type == fs.FileType.Directory else None


def storage_of(path: str) -> Storage:
    return Bucket() if is_url(path) else Disk()


def is_url(path: str) -> bool:
    return path.startswith(SCHEME)


def check_address(path: str) -> None:
    """The messages do not repeat the address, which may hold a secret."""
    if not is_url(path) and (scheme := re.match(r"\w+://", path)):
        raise UsageError(f"{scheme[0]} addresses are not supported. Give a path or an s3:// URL.")
    if is_url(path) and not re.fullmatch(r"s3://[\w.-]+(/(?!.*\?[\w-]+=).*)?", path):
        raise UsageError(
            "An S3 address must be s3://BUCKET/KEY and nothing more. Give credentials and the "
            "endpoint in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )


def endpoint() -> str | None:
    return os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")


@cache
def filesystem() -> fs.S3FileSystem:
    return fs.S3FileSystem(
        endpoint_override=endpoint(),
        retry_strategy=fs.AwsStandardS3RetryStrategy(_ATTEMPTS),
        request_timeout=60,
        allow_delayed_open=True,
    )


def _key(url: str) -> str:
    return url.removeprefix(SCHEME)


def objects(url: str, recursive: bool = False) -> list[fs.FileInfo]:
    """What lies under a prefix, with its sub-prefixes as directories."""
    selector = fs.FileSelector(_key(url), allow_not_found=True, recursive=recursive)
    return list(filesystem().get_file_info(selector))


def map_requests(function: Callable[[T], R], items: Sequence[T], on_threads: bool) -> list[R]:
    """`map`, with threads for items that mostly wait, as for a server."""
    if not on_threads:
        return list(map(function, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, items))
