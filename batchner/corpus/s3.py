"""The connection to S3. Its settings come from the environment and stay in this process."""

import errno
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import pyarrow as pa
from pyarrow import fs

from batchner.errors import UsageError

T = TypeVar("T")
R = TypeVar("R")

SCHEME = "s3://"
# Pauses double up to 20 seconds, so this outlasts a server's restart.
_ATTEMPTS = 6
_REQUESTS_AT_ONCE = 16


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


def info(url: str) -> fs.FileInfo:
    return filesystem().get_file_info(_key(url))


def stamp(found: fs.FileInfo) -> tuple[int, int]:
    """Size and time. A listing may know milliseconds, but a look at one object only seconds."""
    if not found.is_file:
        raise FileNotFoundError(errno.ENOENT, "No such object", SCHEME + found.path)
    return found.size, found.mtime_ns // 10**9 * 10**9


def objects(url: str, recursive: bool = False) -> list[fs.FileInfo]:
    """What lies under a prefix, with its sub-prefixes as directories."""
    selector = fs.FileSelector(_key(url), allow_not_found=True, recursive=recursive)
    return list(filesystem().get_file_info(selector))


def open_object(url: str) -> pa.NativeFile:
    return filesystem().open_input_file(_key(url))


def put(url: str, data: bytes | pa.Buffer) -> None:
    """Store the object whole or not at all."""

    def upload() -> None:
        with filesystem().open_output_stream(_key(url), compression=None) as stream:
            stream.write(data)

    # A stream that is left by an exception publishes what it has, and signals raise theirs in the
    # main thread.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(upload).result()


def delete(url: str) -> None:
    filesystem().delete_file(_key(url))


def map_requests(function: Callable[[T], R], items: Sequence[T], on_threads: bool) -> list[R]:
    """`map`, with threads for items that mostly wait, as for a server."""
    if not on_threads:
        return list(map(function, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, items))
