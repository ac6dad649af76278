"""Digests and surveys of files, worked out again only when size or time differ."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from batchner.corpus.input_file import InputFile
from batchner.corpus.output.footer import Source
from batchner.corpus.output.state import State
from batchner.corpus.read import errors_naming, survey
from batchner.corpus.records import BLOCK_BYTES, ReadOptions, Survey
from batchner.errors import BatchnerError
from batchner.model.locate import checkpoint_files

HEAD_BYTES = 1024
LOCAL_REVISION = "sha256:"


class Fingerprints:
    def __init__(self, state: State) -> None:
        self._state = state
        self._saved = state.load("files")
        self._entries: dict[str, dict[str, Any]] = {}
        self._recorded: dict[tuple[str, int, int], dict[str, str]] = {}
        self._is_changed = False

    def trust(self, sources: Iterable[Source]) -> None:
        """Take the footers' word for files that have not been touched since."""
        for source in sources:
            digests = {str(source.size): source.digest}
            digests[str(min(source.size, HEAD_BYTES))] = source.head
            self._recorded[source.path, source.size, source.mtime_ns] = digests

    def digest(self, file: InputFile) -> str:
        return self.prefix_digests(file, [file.size])[file.size]

    def head(self, file: InputFile) -> str:
        size = min(file.size, HEAD_BYTES)
        return self.prefix_digests(file, [size])[size]

    def prefix_digests(self, file: InputFile, sizes: Iterable[int]) -> dict[int, str]:
        known, sizes = self._entry(file)["digests"], list(sizes)
        if missing := {size for size in sizes if str(size) not in known}:
            fresh = prefix_digests(file, {*missing, min(file.size, HEAD_BYTES)})
            known.update({str(size): digest for size, digest in fresh.items()})
            self._is_changed = True
        return {size: known[str(size)] for size in sizes}

    def survey(self, file: InputFile, options: ReadOptions) -> Survey:
        entry, key = self._entry(file), repr((options, file.partition))
        if entry.get("options") == key:
            return Survey.from_json(entry["survey"])
        found = survey(file, options)
        if not file.is_unchanged():
            raise changed_during_run(file)
        entry.update(options=key, survey=found.to_json())
        self._is_changed = True
        return found

    def model_revision(self, folder: Path) -> str:
        files = [InputFile.at(str(path.resolve())) for path in checkpoint_files(folder)]
        return LOCAL_REVISION + digest_of("".join(map(self.digest, files)).encode())

    def save(self) -> None:
        if self._is_changed:
            self._state.save("files", self._entries)
            self._is_changed = False

    def _entry(self, file: InputFile) -> dict[str, Any]:
        stamp = [file.size, file.mtime_ns]
        entry = self._entries.get(file.path) or self._saved.get(file.path, {})
        if entry.get("stamp") != stamp:
            digests = self._recorded.get((file.path, file.size, file.mtime_ns), {})
            entry = {"stamp": stamp, "digests": digests}
        self._entries[file.path] = entry
        return entry


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def prefix_digests(file: InputFile, sizes: Iterable[int]) -> dict[int, str]:
    """The digests of the file's first so many bytes, in one pass."""
    running, position, digests = hashlib.sha256(), 0, {}
    with errors_naming(file), file.open_raw() as stream:
        for size in sorted(sizes):
            while data := stream.read(min(size - position, BLOCK_BYTES)):
                running.update(data)
                position += len(data)
            digests[size] = running.hexdigest()[:32]
    return digests


def check_content(file: InputFile, digest: str) -> None:
    """Fail unless the file still begins with the bytes that it had when it was listed."""
    if not file.is_unchanged():
        with errors_naming(file):
            now = InputFile.at(file.path)
        if _digest_of_start(now, file.size) != digest:
            raise changed_during_run(file)


# Each part of a growing file asks, and the answer holds until the file changes again.
@lru_cache(maxsize=16)
def _digest_of_start(file: InputFile, size: int) -> str:
    return prefix_digests(file, [size])[size]


def changed_during_run(file: InputFile) -> BatchnerError:
    return BatchnerError(f"{file.path}: It changed while it was being read. Run again.")
