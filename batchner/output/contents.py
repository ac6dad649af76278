"""Knowing a file by its content, which is how an output remembers its inputs."""

import hashlib
import heapq
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

import pyarrow as pa

from batchner.corpus.input_file import InputFile
from batchner.corpus.read import errors_naming
from batchner.corpus.records import BLOCK_BYTES
from batchner.errors import BatchnerError
from batchner.output.footer import DIGEST_LENGTH, FileContent, digest_of
from batchner.output.state import State

# A head is the longest of these that a file has room for, so unrelated files seldom share one.
_HEAD_LENGTHS = [1 << power for power in range(48)]


class Recogniser:
    """Finds, in one pass over a file, which of many known contents it begins with."""

    def __init__(self, known: Iterable[FileContent], salt: str = "") -> None:
        known = list(known)
        self._salt = salt.encode()
        self._known = {content.digest for content in known}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for content in known:
            self._lengths[content.head].add(content.length)
        self._heads = sorted({*_HEAD_LENGTHS, *(content.head_length for content in known)})

    def read(self, file: InputFile, end: int = sys.maxsize) -> tuple[FileContent, dict[str, int]]:
        """Its content up to `end`, and by digest the length of each known one that this is or
        begins with."""
        with errors_naming(file), file.open() as stream:
            return self.read_stream(stream, file, end)

    def read_stream(
        self, stream: pa.NativeFile, file: InputFile, end: int = sys.maxsize
    ) -> tuple[FileContent, dict[str, int]]:
        digests = self._digests(stream, file.size, end)
        length = max(digests)
        head_length = 2 ** length.bit_length() // 2  # the greatest power of two that fits
        content = FileContent(digests[length], length, digests[head_length], head_length)
        lengths = digests if file.is_appendable else [length]
        return content, {digests[each]: each for each in lengths if digests[each] in self._known}

    def _digests(self, stream: pa.NativeFile, stored_size: int, end: int) -> dict[int, str]:
        """By length: those of the whole, of every head, and wherever a known head leads."""
        running, position = hashlib.sha256(self._salt), 0
        digests = {0: running.hexdigest()[:DIGEST_LENGTH]}
        stops = self._heads.copy()
        while data := memoryview(
            stream.read(min(8 * stored_size + 1, BLOCK_BYTES, end - position))
        ):
            while stops[0] <= position + len(data):
                step = heapq.heappop(stops) - position
                running.update(data[:step])
                data, position = data[step:], position + step
                digests[position] = running.hexdigest()[:DIGEST_LENGTH]
                for length in self._lengths.get(digests[position], ()) if step else ():
                    heapq.heappush(stops, length)
            running.update(data)
            position += len(data)
        return digests | {position: running.hexdigest()[:DIGEST_LENGTH]}


def wait_for_stamps(files: Iterable[InputFile]) -> None:
    """Call this before reading. Where times are whole seconds, as on S3, a file that is written
    again within the second of its listing would keep its stamp."""
    now = time.time_ns()
    # The server's clock may be off, though not by an hour.
    if any(file.mtime_ns % 10**9 == 0 and abs(now - file.mtime_ns) < 3600e9 for file in files):
        time.sleep(1)


def files_digest(files: Sequence[InputFile], state: State) -> str:
    """Stands for a model's files, wherever they lie."""
    known = state.load("digests", dict[str, str]) or {}
    stamps = [digest_of(f"{file.path} {file.size} {file.mtime_ns}") for file in files]
    if unread := {s: file for s, file in zip(stamps, files, strict=True) if s not in known}:
        wait_for_stamps(unread.values())
        known |= {stamp: _digest(file, None, "") for stamp, file in unread.items()}
        state.save("digests", known)
    return digest_of("".join(known[stamp] for stamp in stamps))


def check_content(file: InputFile, content: FileContent, salt: str) -> None:
    """Fail unless the file still begins with the bytes that it had when it was listed."""
    if file.is_unchanged():
        return
    with errors_naming(file):
        now = InputFile.at(file.path)
    if _digest(file, now, salt) != content.digest:
        raise BatchnerError(f"{file.path}: It changed while it was being read. Run again.")


# Each part of a growing file asks, and the answer holds for as long as it is as it is `now`.
@lru_cache(maxsize=16)
def _digest(file: InputFile, now: InputFile | None, salt: str) -> str:
    return Recogniser((), salt).read(file)[0].digest
