"""Sorting the records of all sources: those that stay, those to do, and those out of reach."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import structs

from batchner.errors import BatchnerError, UsageError
from batchner.job.history import History, Input, Sources
from batchner.job.request import Job
from batchner.job.settings import outdated
from batchner.job.sources import Tracing
from batchner.job.tasks import Todo
from batchner.output.footer import Part, Segment, Settings, Source


class Work:
    def __init__(self, job: Job, settings: Settings, history: History, tracing: Tracing) -> None:
        self._job, self._settings, self.tracing = job, settings, tracing
        self._would_redo = outdated(job, settings)
        #: By key, the file to read a content's records from.
        self._readers = {
            key: max(usable, key=lambda each: each.content.length)
            for key, holders in tracing.holders.items()
            if (usable := [e for e in holders if e.survey and e.path not in tracing.failures])
        }
        self.sources = self._recounted(history.segments)
        self.is_limited = self.outdated_beyond_limit = False

        #: By part, the stored segments that stay, and what is done again in place of the others.
        self.kept: dict[str, list[Segment]] = {part.name: [] for part in history.parts}
        self.redone: dict[str, list[Todo]] = defaultdict(list)
        #: What no part has yet, in the output's order.
        self.fresh: list[Todo] = []
        #: By id, how many records of a source are in no part and in no input.
        self._missing: Counter[str] = Counter()
        self._sort_gaps(self._sort_stored(history.parts))
        #: The ids of the sources whose missing rows the user has accepted.
        self.written_off = set(self._missing)
        if not job.accept_missing:
            self.written_off &= set(history.notes.written_off)

    @property
    def is_sampled(self) -> bool:
        """What a sample left out of a file that is gone counts as missing instead."""
        kept = (segment for segments in self.kept.values() for segment in segments)
        return any(segment.sample and self.tracing.is_held(segment.source) for segment in kept)

    def missing_rows(self) -> dict[str, BatchnerError]:
        """By path, an error for each file with records that are in no part and in no input."""
        counts: Counter[str] = Counter()
        for id, records in self._missing.items():
            source = self.sources.by_id[id]
            paths = [source.path, *self.tracing.places[source.content.key]]
            # A file that could not be read may well hold them.
            if id not in self.written_off and self.tracing.failures.keys().isdisjoint(paths):
                counts[source.path] += records
        return {
            path: UsageError(
                f"{path}: The output lacks {records:,} of the records that this file had, and no "
                "input holds them now. Put that content back among the inputs, or add "
                "--accept-missing to go on without them."
            )
            for path, records in counts.items()
        }

    def inputs(self) -> list[Input]:
        """The files that are read, in the output's order."""
        redone = (todo for items in self.redone.values() for todo in items)
        everything = sorted([*redone, *self.fresh], key=lambda todo: todo.segment.position)
        return list({todo.input.path: todo.input for todo in everything}.values())

    def _sort_stored(self, parts: Sequence[Part]) -> list[Segment]:
        """Returns the segments that those parts will have."""
        covered = []
        for name, segment in self.sources.stored(parts):
            if not self._is_outdated(segment):
                self.kept[name].append(segment)
                covered.append(segment)
                if segment.left_out and not self.tracing.is_held(segment.source):
                    self._missing[segment.source.id] += segment.left_out
            elif todo := self._todo(segment.source, segment.start, segment.stop):
                self.redone[name].append(todo.between(segment.start, todo.segment.stop))
                covered.append(todo.segment)
                self.outdated_beyond_limit |= todo.segment.stop < segment.stop
            else:
                self.outdated_beyond_limit = True
        for segments in self.kept.values():
            segments.sort(key=lambda segment: segment.position)
        return covered

    def _sort_gaps(self, covered: Sequence[Segment]) -> None:
        for id, gaps in self.sources.gaps(covered).items():
            source = self.sources.by_id[id]
            if source.content.key in self._readers:
                self.fresh += filter(None, (self._todo(source, g.start, g.stop) for g in gaps))
            elif not self.tracing.is_held(source):
                self._missing[id] += sum(map(len, gaps))
        self.fresh.sort(key=lambda todo: todo.segment.position)

    def _is_outdated(self, segment: Segment) -> bool:
        return segment.source.content.key in self._readers and self._would_redo(segment)

    def _recounted(self, segments: Sequence[Segment]) -> Sources:
        """Under another --encoding, a file that is done afresh may have other records."""
        lasting = {segment.source.id for segment in segments if not self._is_outdated(segment)}
        recounted = {}
        for source in self.tracing.sources:
            reader = self._readers.get(source.content.key)
            if reader and reader.survey and source.id not in lasting:
                rows = reader.survey.rows
                if rows < source.rows or (rows > source.rows and reader.content == source.content):
                    recounted[source.id] = structs.replace(source, rows=rows)
        sources = self.tracing.sources
        return Sources((sources.by_id | recounted).values()) if recounted else sources

    def _todo(self, source: Source, start: int, stop: int) -> Todo | None:
        source, reader = self.sources.by_id[source.id], self._readers[source.content.key]
        assert reader.survey is not None
        stop = min(stop, reader.survey.rows)
        if reader.limit is not None and reader.limit < stop:
            self.is_limited, stop = True, reader.limit
        segment = Segment(source, start, stop, self._settings, sample=self._job.sample)
        return Todo(segment, reader) if start < stop else None
