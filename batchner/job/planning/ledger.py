"""What each stored segment is still worth, given today's inputs and settings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from batchner.job.planning.appends import unaffected_stop
from batchner.job.planning.fingerprints import Fingerprints
from batchner.job.planning.identity import Input
from batchner.job.planning.settings import differences
from batchner.output.footer import Segment, Settings
from batchner.output.parts import Part


@dataclass(frozen=True)
class Entry:
    part: Part
    segment: Segment
    #: None where the source is gone; such rows always stay.
    input: Input | None
    differences: tuple[str, ...]

    @property
    def is_rewritten(self) -> bool:
        return self.input is not None and self.input.source.lineage != self.segment.source.lineage

    @property
    def is_stale(self) -> bool:
        return self.input is not None and (self.is_rewritten or bool(self.differences))


def review(
    parts: Sequence[Part], inputs: Iterable[Input], wanted: Settings, prints: Fingerprints
) -> list[Entry]:
    """The segments that count, in order. Rows that are left out must go from their parts."""
    by_id = {each.source.id: each for each in inputs}
    differing = cache(lambda recorded: tuple(differences(wanted, recorded)))
    entries = []
    covered: dict[str, int] = defaultdict(int)
    cuts: dict[str, int] = {}
    stored = [(part, segment) for part in parts for segment in part.footer.segments]
    for index in sorted(range(len(stored)), key=lambda index: stored[index][1].start):
        part, segment = stored[index]
        source, present = segment.source, by_id.get(segment.source.id)
        # Writers that hold no common lock, and saw different inputs, can cut overlapping parts.
        if segment.start < covered[source.key]:
            continue
        if present and present.has_grown and present.source.lineage == source.lineage:
            # After a record that now reads otherwise, the old row numbers mean nothing.
            stop = cuts.get(source.id, unaffected_stop(segment, present, prints))
            if stop < segment.stop:
                segment, cuts[source.id] = segment.until(stop), stop
        if segment.start < segment.stop:
            covered[source.key] = segment.stop
            entries.append((index, Entry(part, segment, present, differing(segment.settings))))
    return [entry for _, entry in sorted(entries, key=lambda pair: pair[0])]


def gaps(covered: Iterable[tuple[int, int]], rows: int) -> Iterator[tuple[int, int]]:
    """The ranges of [0, rows) that `covered` leaves out."""
    position = 0
    for start, stop in [*sorted(covered), (rows, rows)]:
        if position < min(start, rows):
            yield position, min(start, rows)
        position = max(position, stop)
