"""Digests and surveys of files, worked out again only when size or time differ."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from batchner.corpus.input_file import InputFile
from batchner.corpus.read import errors_naming
from batchner.corpus.records import BLOCK_BYTES, ReadOptions, Survey
from batchner.corpus.s3 import map_requests
from batchner.errors import BatchnerError
from batchner.job.planning.scan import changed_during_run, survey_files
from batchner.model.locate import checkpoint_files
from batchner.output.footer import Source
from batchner.output.state import State

HEAD_BYTES = 1024
LOCAL_REVISION = "sha256:"


class Fingerprints:
    def __init__(self, state: State, note: str = "files") -> None:
        self._state, self._note = state, note
        self._saved = state.load(note)
        self._unusable: dict[tuple[str, str], BatchnerError] = {}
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

    def digest_ahead(self, files: Sequence[InputFile]) -> None:
        """Hash the large and the remote files side by side. `digest` reports the faults."""

        def attempt(file: InputFile) -> None:
            with suppress(BatchnerError):
                self.digest(file)

        slow = [file for file in files if file.is_remote or file.size > BLOCK_BYTES]
        map_requests(attempt, slow, on_threads=True)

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

    def survey_ahead(self, files: Sequence[InputFile], options: ReadOptions) -> None:
        missing = [f for f in files if self._entry(f).get("options") != _survey_key(f, options)]
        for file, found in zip(missing, survey_files(missing, options), strict=True):
            if isinstance(found, BatchnerError):
                self._unusable[file.path, _survey_key(file, options)] = found
            else:
                self._entry(file).update(options=_survey_key(file, options), survey=found.to_json())
                self._is_changed = True

    def survey(self, file: InputFile, options: ReadOptions) -> Survey:
        entry, key = self._entry(file), _survey_key(file, options)
        if entry.get("options") != key and (file.path, key) not in self._unusable:
            self.survey_ahead([file], options)
        if error := self._unusable.get((file.path, key)):
            raise error
        return Survey.from_json(entry["survey"])

    def save(self) -> None:
        if self._is_changed:
            self._state.save(self._note, self._entries)
            self._is_changed = False

    def _entry(self, file: InputFile) -> dict[str, Any]:
        stamp = [file.size, file.mtime_ns]
        entry = self._entries.get(file.path) or self._saved.get(file.path, {})
        if entry.get("stamp") != stamp:
            digests = self._recorded.get((file.path, file.size, file.mtime_ns), {})
            entry = {"stamp": stamp, "digests": digests}
        self._entries[file.path] = entry
        return entry


def _survey_key(file: InputFile, options: ReadOptions) -> str:
    return repr((options, file.partition))


def model_revision(folder: Path, state: State) -> str:
    """Noted apart from the inputs, which may be too many for every shard to load."""
    prints = Fingerprints(state, "models")
    files = [InputFile.at(str(path.resolve())) for path in checkpoint_files(folder)]
    revision = LOCAL_REVISION + digest_of("".join(map(prints.digest, files)).encode())
    prints.save()
    return revision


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
