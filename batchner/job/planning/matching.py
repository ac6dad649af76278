"""Pairing today's files with recorded sources. Content decides; the path breaks ties."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from batchner.corpus.input_file import InputFile
from batchner.job.planning.fingerprints import HEAD_BYTES, Fingerprints, prefix_digests
from batchner.output.footer import Source


class Matcher:
    """Takes the surest evidence first. A source goes to one file at most."""

    def __init__(
        self, versions: Sequence[Source], last_seen: Mapping[str, str], prints: Fingerprints
    ) -> None:
        by_size = sorted(versions, key=lambda source: source.size)
        self._latest = [
            replace(source, path=last_seen.get(source.id, source.path))
            for source in {(s.id, s.lineage): s for s in by_size}.values()
        ]
        self._prints = prints
        self._claimed: set[str] = set()
        self._matches: dict[str, tuple[Source, bool]] = {}

    def match(self, files: Sequence[InputFile]) -> dict[str, tuple[Source, bool]]:
        """By path: the source, and whether the file still begins with that source's content."""
        self._pair(files, lambda source: source.path, lambda file: [file.path])
        self._pair(files, lambda source: source.name, lambda file: [file.name])
        self._pair(files, lambda source: source.digest, lambda file: [self._prints.digest(file)])
        head_sizes = {min(s.size, HEAD_BYTES) for s in self._latest if s.id not in self._claimed}
        self._pair(files, lambda source: source.head, lambda file: self._heads(file, head_sizes))

        # What is left at a known place was rewritten. Places follow a folder that has moved.
        moves = {
            (file.path.removesuffix(file.name), match[0].path.removesuffix(file.name))
            for file in files
            if (match := self._matches.get(file.path)) and match[0].path.endswith(file.name)
        }

        def places(file: InputFile) -> list[str]:
            return [
                file.path,
                *(old + file.name for new, old in moves if new + file.name == file.path),
            ]

        self._pair(files, lambda source: source.path, places, continues=False)
        return self._matches

    def _pair(
        self,
        files: Sequence[InputFile],
        key_of: Callable[[Source], str],
        keys_of: Callable[[InputFile], list[str]],
        continues: bool = True,
    ) -> None:
        unclaimed = defaultdict(list)
        for source in self._latest:
            if source.id not in self._claimed:
                unclaimed[key_of(source)].append(source)
        for file in files:
            if file.path in self._matches or not unclaimed:
                continue
            candidates = [
                source
                for key in keys_of(file)
                for source in unclaimed.get(key, ())
                if source.id not in self._claimed
                and (not continues or source.partition == partition_of(file))
            ]
            if continues:
                sizes = {s.size for s in candidates if s.size == file.size or _may_extend(file, s)}
                digests = self._prints.prefix_digests(file, sizes)
                candidates = [s for s in candidates if digests.get(s.size) == s.digest]
            if candidates:
                source = max(candidates, key=lambda source: source.size)
                self._claimed.add(source.id)
                self._matches[file.path] = source, continues

    def _heads(self, file: InputFile, sizes: set[int]) -> list[str]:
        fitting = [size for size in sizes if size < file.size and file.is_appendable]
        return list(prefix_digests(file, fitting).values()) if fitting else []


def _may_extend(file: InputFile, source: Source) -> bool:
    return file.is_appendable and source.size < file.size


def partition_of(file: InputFile) -> str:
    return "/".join(f"{key}={value}" for key, value in file.partition)
