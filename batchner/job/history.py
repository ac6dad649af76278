"""What an output remembers of its inputs.

Each content that a run found in a file is a *source*. One that began with an earlier source rests
on it and answers only for the records that it added, so the sources form trees. A file *holds*
every source whose content it begins with.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import structs

from batchner.job.settings import differences_from
from batchner.output.footer import Fates, Part, Segment, Source
from batchner.output.location import Output
from batchner.output.state import Manifest
from batchner.output.store import EMPTY_PART


class Sources:
    """A set of sources, and how they rest on each other."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self.by_id = {source.id: source for source in sources}
        #: Identical files that arrived together are a source each, under one key.
        self.by_key: dict[str, list[Source]] = {}
        self._stops = {source.id: source.rows for source in self}
        self._base_keys: dict[str, set[str]] = defaultdict(set)
        for source in sorted(self, key=lambda source: source.number):
            self.by_key.setdefault(source.content.key, []).append(source)
            if source.base is not None:
                self._stops[source.base] = min(self._stops[source.base], source.first_row)
                self._base_keys[source.content.key].add(self.by_id[source.base].content.key)

    def __iter__(self) -> Iterator[Source]:
        return iter(self.by_id.values())

    def stop(self, source: Source) -> int:
        """The end of its records. One that was half written belongs to the source that ends it."""
        return self._stops[source.id]

    def leaves(self) -> list[Source]:
        bases = {source.base for source in self}
        return [source for source in self if source.id not in bases]

    def with_bases(self, sources: Iterable[Source]) -> "Sources":
        """These and all that they rest on."""
        wanted: set[str] = set()
        for source in sources:
            id: str | None = source.id
            while id is not None and id not in wanted:
                wanted.add(id)
                id = self.by_id[id].base
        return Sources(source for source in self if source.id in wanted)

    def held_by(self, keys: Iterable[str]) -> set[str]:
        """The keys of all the contents that a file begins with, given some of them."""
        waiting = [key for key in keys if key in self.by_key]
        held = set(waiting)
        while waiting:
            further = self._base_keys.get(waiting.pop(), held) - held
            held |= further
            waiting += further
        return held

    def stored(self, parts: Iterable[Part]) -> Iterator[tuple[str, Segment]]:
        """Their segments in these parts, each with its part's name, and no record twice."""
        stored = [(part.name, segment) for part in parts for segment in part.footer.segments]
        covered: dict[str, int] = {}
        for name, segment in sorted(stored, key=lambda pair: pair[1].start):
            source = self.by_id.get(segment.source.id)
            # Writers that hold no common lock can cut overlapping parts.
            if source is None or segment.start < covered.get(source.id, 0):
                continue
            stop = min(segment.stop, self.stop(source))
            # Which rows a trial drew is not recorded, so its segments cannot be cut.
            if segment.start < stop and (stop == segment.stop or segment.sample is None):
                covered[source.id] = stop
                is_whole = stop == segment.stop
                yield name, segment if is_whole else segment.between(segment.start, stop)

    def gaps(self, segments: Iterable[Segment]) -> dict[str, list[range]]:
        """By id, the records that the segments leave out, for the sources that lack any."""
        covered = defaultdict(list)
        for segment in segments:
            covered[segment.source.id].append((segment.start, segment.stop))
        gaps = defaultdict(list)
        for source in self:
            row, end = source.first_row, self.stop(source)
            for start, stop in [*sorted(covered.get(source.id, ())), (end, end)]:
                if row < min(start, end):
                    gaps[source.id].append(range(row, min(start, end)))
                row = max(row, stop)
        return dict(gaps)


class History:
    """The stored parts, and the manifest of the last run if it is still there."""

    def __init__(self, parts: Sequence[Part], manifest: Manifest, is_complete: bool) -> None:
        #: As it is stored. It may tell of a run that has planned, and written nothing yet.
        self.last_run = manifest
        # An output that was deleted begins afresh, though its state folder may have stayed.
        self.manifest = manifest if parts or is_complete else Manifest()
        self.parts, self.is_complete = parts, is_complete
        self.fates = next((p.footer.fates for p in parts if p.name == EMPTY_PART), Fates())
        self.segments = [segment for part in parts for segment in part.footer.segments]
        stored = {segment.source.id: segment.source for segment in self.segments}
        self.sources = Sources(_linked(stored | {s.id: s for s in self.manifest.sources}))
        #: The ids of the sources that were planned and never begun.
        self.pending = set(self.manifest.pending) - set(stored)
        self._departed = set(self.fates.departed)

    @classmethod
    def of(cls, output: Output) -> "History":
        return cls(*output.records(), output.store.is_complete())

    def places(self, key: str) -> list[str]:
        """The paths at which a content was last seen."""
        if key in self.manifest.places:
            return self.manifest.places[key]
        return [s.path for s in self.sources.by_key.get(key, ()) if s.id not in self._departed]

    def unfinished(self, is_outdated: Callable[[Segment], bool]) -> set[str]:
        """The keys of the sources that have records to annotate."""
        stored = self.sources.stored(self.parts)
        gaps = self.sources.gaps(segment for _, segment in stored if not is_outdated(segment))
        return {self.sources.by_id[id].content.key for id in gaps}

    def remaining(self) -> int:
        """How many records the last run knew of that the output lacks, or has to do again."""
        if not self.parts:
            return sum(source.rows - source.first_row for source in self.last_run.sources)
        differences = differences_from(None if self.is_complete else self.manifest.settings)

        def is_done(segment: Segment) -> bool:
            will_be_redone = differences(segment) and self.places(segment.source.content.key)
            return segment.sample is None and not will_be_redone

        gaps = self.sources.gaps(filter(is_done, self.segments))
        written_off = set(self.fates.written_off)
        return sum(len(gap) for id, found in gaps.items() if id not in written_off for gap in found)


def _linked(sources: dict[str, Source]) -> Iterator[Source]:
    """A source whose base was lost with its parts rests on what is left of the same file."""
    for source in sources.values():
        if source.base is not None and source.base not in sources:
            earlier = [
                other
                for other in sources.values()
                if other.number == source.number and other.first_row < source.first_row
            ]
            base = max(earlier, key=lambda other: other.first_row, default=None)
            first_row = min(base.rows, source.first_row) if base else 0
            source = structs.replace(source, base=base.id if base else None, first_row=first_row)
        yield source
