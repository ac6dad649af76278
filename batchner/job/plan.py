"""The plan of a run: the inputs, minus the parts that are already there. Nothing here does I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from msgspec import structs

from batchner.corpus.columns import spellings
from batchner.corpus.input_file import InputFile
from batchner.corpus.schema import settle
from batchner.corpus.widening import widen
from batchner.errors import BatchnerError, UsageError
from batchner.job.history import History, Input, Sources
from batchner.job.request import Job
from batchner.job.scan import Scan
from batchner.job.settings import other_settings, outdated
from batchner.job.sources import Tracing, trace
from batchner.job.tasks import Task, Todo, cut_tasks
from batchner.output.footer import Footer, Notes, Part, Segment, Settings, Source
from batchner.output.layout import WORDS, Layout
from batchner.output.state import Manifest
from batchner.output.store import EMPTY_PART

# Up to this many files get parts of their own; more would make a crowd of tiny parts.
_FEW_FILES = 100


@dataclass(frozen=True)
class Repair:
    """A change to a part that needs no model. Either side may be nothing."""

    old: Part | None
    new: Part | None


@dataclass(frozen=True)
class Plan:
    settings: Settings
    #: The columns of every part.
    layout: Layout
    #: These come before any task.
    repairs: list[Repair]
    tasks: list[Task]
    #: By part, the stored segments that stay.
    kept: dict[str, list[Segment]]
    #: By path, the files that cannot be annotated, and those whose rows are missing.
    failures: dict[str, BatchnerError]
    #: Whether `--limit` or `--sample` leaves rows out.
    is_trial: bool
    #: What the next run should know, however far this one gets.
    manifest: Manifest
    scan: Scan
    tracing: Tracing
    #: By path, the stored rows that `--overwrite` drops.
    dropped: dict[str, int]

    @property
    def is_complete(self) -> bool:
        """Whether the output has every row, once it is repaired."""
        return not (self.tasks or self.failures or self.is_trial)

    def done_rows(self, part: str | None = None) -> int:
        """The rows of today's inputs that stay, in one part or in all."""
        parts = self.kept.values() if part is None else [self.kept.get(part, [])]
        return sum(segment.rows for kept in parts for segment in kept if self.is_held(segment))

    def file_of(self, segment: Segment) -> InputFile:
        """One that holds its records."""
        return self.tracing.holders[segment.source.content.key][0].file

    def is_held(self, segment: Segment) -> bool:
        return segment.source.content.key in self.tracing.holders


def make_plan(job: Job, settings: Settings, scan: Scan, history: History) -> Plan:
    failures = scan.failures
    while True:
        tracing = trace(job, scan, history, failures)
        work = _Work(job, settings, history, tracing)
        layout, misfits = _settle_layout(job, settings, history.parts, work)
        if not misfits:
            break
        # A file that fails keeps its old rows, whose columns may change the answer.
        failures = {**failures, **misfits}

    is_limited = work.is_limited or scan.uncounted > 0
    dropped = _dropped_rows(history, tracing)
    if is_limited and (dropped or work.outdated_beyond_limit):
        raise UsageError(
            "With --limit, --overwrite would drop annotations beyond the limit and not replace "
            "them. Leave --limit out, or send the trial to another output."
        )
    written_off = {*history.notes.written_off, *(work.lost if job.accept_missing else ())}
    notes = Notes(tracing.departed, tuple(sorted(written_off & work.lost.keys())))
    failures = tracing.failures | _missing(work.lost, written_off, tracing)
    share_parts = len(scan.listing.files) > _FEW_FILES
    tasks = cut_tasks(work.kept, work.redone, work.missing, job.part_rows, share_parts)

    has_rows = bool(tasks) or any(work.kept.values())
    is_begun = bool(history.parts) or history.is_complete or not failures
    needs_empty_part = notes != Notes() or (not has_rows and is_begun)
    empty = Part(EMPTY_PART, Footer(layout, notes=notes)) if needs_empty_part else None
    return Plan(
        settings,
        layout,
        list(_repairs(history.parts, work.kept, tasks, layout, empty)),
        tasks,
        work.kept,
        failures,
        is_limited or any(s.sample for segments in work.kept.values() for s in segments),
        _manifest(job, settings, scan, history, work, failures),
        scan,
        tracing,
        dropped,
    )


class _Work:
    """Sorts the records of all sources: those that stay, those to do, and those out of reach."""

    def __init__(self, job: Job, settings: Settings, history: History, tracing: Tracing) -> None:
        self._job, self._settings, self.tracing = job, settings, tracing
        self._differences = outdated(settings)
        self._refuse_other_settings(history.segments)
        #: By key, the file to read a content's records from.
        self._readers = {
            key: max(usable, key=lambda each: each.content.length)
            for key, holders in tracing.holders.items()
            if (usable := [e for e in holders if e.survey and e.path not in tracing.failures])
        }
        self.sources = self._recounted(history.segments)
        self.is_limited = self.outdated_beyond_limit = False

        self.kept: dict[str, list[Segment]] = {part.name: [] for part in history.parts}
        self.redone: dict[str, list[Todo]] = defaultdict(list)
        covered = []
        for name, segment in _valid_segments(history.parts, self.sources):
            if not self._is_outdated(segment):
                self.kept[name].append(segment)
                covered.append(segment)
            elif todo := self._todo(segment.source, segment.start, segment.stop):
                self.redone[name].append(todo.between(segment.start, todo.segment.stop))
                covered.append(todo.segment)
                self.outdated_beyond_limit |= todo.segment.stop < segment.stop
            else:
                self.outdated_beyond_limit = True
        for segments in self.kept.values():
            segments.sort(key=lambda segment: segment.position)

        self.missing: list[Todo] = []
        #: By id, how many records of a source are in no part and in no input.
        self.lost: Counter[str] = Counter()
        for id, gaps in self.sources.gaps(covered).items():
            source = self.sources.by_id[id]
            if source.content.key in self._readers:
                self.missing += filter(None, (self._todo(source, g.start, g.stop) for g in gaps))
            elif source.content.key not in tracing.holders:
                self.lost[id] = sum(map(len, gaps))
        self.missing.sort(key=lambda todo: todo.segment.position)

    def inputs(self) -> list[Input]:
        """The files that are read, in the output's order."""
        redone = (todo for items in self.redone.values() for todo in items)
        everything = sorted([*redone, *self.missing], key=lambda todo: todo.segment.position)
        return list({todo.input.path: todo.input for todo in everything}.values())

    def _refuse_other_settings(self, segments: Sequence[Segment]) -> None:
        job, differing = self._job, list(filter(self._differences, segments))
        if any(each.settings.is_private != self._settings.is_private for each in differing):
            raise UsageError(
                f"The output {job.output} was made by another command, and annotated and redacted "
                "rows never share one. Choose another output."
            )
        # Sources that are dropped take their rows with them.
        gone = [
            each
            for each in differing
            if each.source.content.key not in self.tracing.holders
            and each.source.id in self.tracing.sources.by_id
        ]
        # Rows whose source is gone keep their old settings through an --overwrite.
        if (
            differing
            and not job.overwrite
            and (len(gone) < len(differing) or len(gone) == len(segments))
        ):
            raise other_settings(job, self._differences(differing[-1]))
        if gone and self._settings.is_private:
            raise UsageError(
                f"The output {job.output} has rows that were redacted with other settings "
                f"({'; '.join(self._differences(gone[-1]))}), and their inputs are gone. "
                "Put those back, repeat the earlier settings, or choose another output."
            )

    def _is_outdated(self, segment: Segment) -> bool:
        is_other_trial = segment.sample not in (None, self._job.sample)
        is_readable = segment.source.content.key in self._readers
        return is_readable and (is_other_trial or bool(self._differences(segment)))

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


def _valid_segments(parts: Iterable[Part], sources: Sources) -> Iterator[tuple[str, Segment]]:
    """The stored segments of these sources, each with its part's name, and no record twice."""
    stored = [(part.name, segment) for part in parts for segment in part.footer.segments]
    covered: dict[str, int] = {}
    for name, segment in sorted(stored, key=lambda pair: pair[1].start):
        source = sources.by_id.get(segment.source.id)
        # Writers that hold no common lock can cut overlapping parts.
        if source is None or segment.start < covered.get(source.id, 0):
            continue
        stop = min(segment.stop, sources.stop(source))
        # Which rows a trial drew is not recorded, so its segments cannot be cut.
        if segment.start < stop and (stop == segment.stop or segment.sample is None):
            covered[source.id] = stop
            yield name, segment if stop == segment.stop else segment.between(segment.start, stop)


def _settle_layout(
    job: Job, settings: Settings, parts: Sequence[Part], work: _Work
) -> tuple[Layout, dict[str, BatchnerError]]:
    """The columns, and by path the files that do not fit them."""
    # Parts differ only where a change of columns was interrupted.
    stored = [part.footer.layout for part in parts if work.kept[part.name]]
    own = job.product.columns(job.options, settings.asked["text_column"])
    layout = Layout(settle(None, [each.inputs for each in stored])[0], tuple(own))
    for each in stored:
        layout = _with_columns_of(each, layout)
    if clash := _clash(layout.inputs, layout):
        raise UsageError(f"The existing output: {clash}")

    inputs = work.inputs()
    schemas = [each.survey.schema for each in inputs if each.survey]
    schema, conflicts = settle(layout.inputs, schemas)
    conflicts |= {at: clash for at, own in enumerate(schemas) if (clash := _clash(own, layout))}
    absent = [n for n in settings.asked["keep_columns"] or () if not spellings(schema.names, n)]
    if absent and inputs and not conflicts:
        raise UsageError(
            f"--keep-columns names {', '.join(absent)}, which no input has. Check the spelling."
        )
    return Layout(schema, layout.added), {
        inputs[at].path: UsageError(f"{inputs[at].file.path}: {reason}")
        for at, reason in conflicts.items()
    }


def _with_columns_of(stored: Layout, layout: Layout) -> Layout:
    """Rows that stay lose none of their results, whatever the settings are now."""
    added = list(layout.added)
    for old in stored.added:
        if (new := layout.successor(old)) is None:
            added.append(old)
        elif new.type != old.type:
            wider = widen(pa.field(new.name, new.type), pa.field(new.name, old.type), new.name)
            added[added.index(new)] = structs.replace(new, type=wider.type)
    return Layout(layout.inputs, tuple(added))


def _clash(schema: pa.Schema, layout: Layout) -> str | None:
    for column in layout.added:
        if not (found := spellings(schema.names, column.name)):
            continue
        if column.kind == WORDS:
            return (
                f"It already has a column {found[0]!r}, which --words would add. "
                "Leave that column out with --keep-columns, or drop --words."
            )
        return f"It already has a column {found[0]!r}. Name the new one with --output-column."
    return None


def _repairs(
    parts: Sequence[Part],
    kept: Mapping[str, list[Segment]],
    tasks: Sequence[Task],
    layout: Layout,
    empty: Part | None,
) -> Iterator[Repair]:
    """For each stored part that cannot stay as it is until its task replaces it."""
    schema, redone = layout.schema, {task.name: task for task in tasks}
    old_empty = next((part for part in parts if part.name == EMPTY_PART), None)
    if (old_empty and (old_empty.footer.notes, old_empty.footer.layout.schema)) != (
        empty and (empty.footer.notes, schema)
    ):
        yield Repair(old_empty, empty)
    for part in parts:
        staying = redone[part.name].segments if part.name in redone else kept[part.name]
        has_right_rows = _records(part.footer.segments) <= _records(staying)
        if part is not old_empty and not (has_right_rows and part.footer.layout.schema == schema):
            footer = Footer(layout, tuple(kept[part.name]), part.footer.counts)
            yield Repair(part, Part(part.name, footer) if footer.segments else None)


def _records(segments: Iterable[Segment]) -> set[tuple[str, int, int]]:
    return {(segment.source.id, segment.start, segment.stop) for segment in segments}


def _dropped_rows(history: History, tracing: Tracing) -> dict[str, int]:
    dropped: Counter[str] = Counter()
    for segment in history.segments:
        if segment.source.id not in tracing.sources.by_id:
            dropped[segment.source.path] += segment.rows
    return dict(dropped)


def _missing(
    lost: Mapping[str, int], written_off: set[str], tracing: Tracing
) -> dict[str, BatchnerError]:
    counts: Counter[str] = Counter()
    for id, records in lost.items():
        source = tracing.sources.by_id[id]
        places = tracing.places[source.content.key]
        # A file that could not be read may well hold them.
        if id not in written_off and tracing.failures.keys().isdisjoint([source.path, *places]):
            counts[source.path] += records
    return {
        path: UsageError(
            f"{path}: The output lacks {records:,} of the records that this file had, and no "
            "input holds them now. Put that content back among the inputs, or add "
            "--accept-missing to go on without them."
        )
        for path, records in counts.items()
    }


def _manifest(
    job: Job,
    settings: Settings,
    scan: Scan,
    history: History,
    work: _Work,
    failures: Mapping[str, BatchnerError],
) -> Manifest:
    # Until their rows are really gone, the dropped sources must keep their claim on their paths.
    dropped = work.tracing.dropped
    is_begun = history.sources.by_id.keys() - history.pending
    accepted = history.manifest.accepted
    if history.is_complete:
        accepted = {source.id: source.rows for source in history.sources}
    return Manifest(
        [*work.sources, *dropped],
        [s.id for s in work.sources if s.id not in is_begun] + [s.id for s in dropped],
        {s.content.key: history.places(s.content.key) for s in dropped} | work.tracing.places,
        {id: row for id, row in accepted.items() if id in work.sources.by_id},
        settings,
        {path: str(error) for path, error in job.recorded_failures(failures).items()},
        scan.uncounted,
    )
