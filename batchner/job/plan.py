"""The plan of a run: the inputs, minus the parts that are already there. Nothing here does I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from msgspec import structs

from batchner.corpus.column_paths import absent_columns, named_text_columns
from batchner.corpus.input_file import InputFile
from batchner.corpus.schema import settle, spellings, widen
from batchner.errors import BatchnerError, UsageError
from batchner.job.history import History, Sources
from batchner.job.request import Job
from batchner.job.reruns import Verdict, apply_rules
from batchner.job.scan import Input, Scan
from batchner.job.settings import refuse_other_settings
from batchner.job.tasks import Repair, Task, Todo, cut_tasks, needed_repairs
from batchner.output.footer import (
    LANGUAGE,
    WORDS,
    Fates,
    Footer,
    Layout,
    Part,
    Segment,
    Settings,
    Source,
)
from batchner.output.state import Manifest
from batchner.output.store import EMPTY_PART

# Up to this many files get parts of their own; more would make a crowd of tiny parts.
_FEW_FILES = 100
#: Says of a stored segment whether the job does it again, if it can.
IsOutdated = Callable[[Segment], bool]


@dataclass(frozen=True)
class Plan:
    settings: Settings
    #: The columns of every part.
    layout: Layout
    #: These come before any task.
    repairs: list[Repair]
    tasks: list[Task]
    #: The part without rows, if the output needs it.
    empty_part: Part | None
    #: By part, the stored segments that stay.
    kept: dict[str, list[Segment]]
    #: By path, the files that cannot be annotated, and those whose rows are missing.
    failures: dict[str, BatchnerError]
    #: By path, how many stored rows go.
    dropped_rows: dict[str, int]
    #: Whether `--limit` or `--sample` leaves rows out.
    is_trial: bool
    #: What the next run should know, however far this one gets.
    manifest: Manifest
    scan: Scan
    verdict: Verdict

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
        return self.verdict.holders[segment.source.content.key][0].file

    def is_held(self, segment: Segment) -> bool:
        return self.verdict.is_held(segment.source)


def make_plan(
    job: Job, settings: Settings, scan: Scan, history: History, is_outdated: IsOutdated
) -> Plan:
    work, layout = _work_that_fits(job, settings, scan, history, is_outdated)
    verdict = work.verdict
    is_limited = work.is_limited or scan.uncounted > 0
    dropped_rows = _dropped_rows(history.segments, verdict.sources)
    drops_sources = bool(verdict.dropped and dropped_rows)
    if is_limited and (drops_sources or work.outdated_beyond_limit):
        raise UsageError(
            "With --limit, this run would drop annotations beyond the limit and not replace "
            "them. Leave --limit out, or send the trial to another output."
        )
    if job.sample and _replaces_whole_rows(history, work):
        raise UsageError(
            "With --sample, this run would drop annotations and replace only a share of them. "
            "Leave --sample out, or send the trial to another output."
        )
    share_parts = len(scan.listing.files) > _FEW_FILES
    tasks = cut_tasks(work.kept, work.redone, work.fresh, job.part_rows, share_parts)
    failures = verdict.failures | work.missing_rows()

    departed = (s.id for s in verdict.sources if s.path not in verdict.places[s.content.key])
    fates = Fates(tuple(sorted(departed)), tuple(sorted(work.written_off)))
    has_rows = bool(tasks) or any(work.kept.values())
    # A first run in which every file fails leaves no output.
    has_output = bool(history.parts) or history.is_complete or not failures
    needs_empty_part = fates != Fates() or (has_output and not has_rows)
    empty = Part(EMPTY_PART, Footer(layout, fates=fates)) if needs_empty_part else None
    return Plan(
        settings=settings,
        layout=layout,
        repairs=list(needed_repairs(history.parts, work.kept, tasks, layout, empty)),
        tasks=tasks,
        empty_part=empty,
        kept=work.kept,
        failures=failures,
        dropped_rows=dropped_rows,
        is_trial=is_limited or work.is_sampled,
        manifest=_manifest(job, settings, scan, history, work, failures),
        scan=scan,
        verdict=verdict,
    )


def _dropped_rows(stored: Iterable[Segment], sources: Sources) -> dict[str, int]:
    """Besides whole sources, that is a last row whose record has grown since."""
    rows = Counter[str]()
    for segment in stored:
        source = segment.source
        stop = sources.stop(source) if source.id in sources.by_id else 0
        if stop < segment.stop:
            rows[source.path] += segment.between(max(stop, segment.start), segment.stop).rows
    return dict(+rows)


def _replaces_whole_rows(history: History, work: "_Work") -> bool:
    """Whether a stored segment goes that is not that of a sample."""
    kept = {(each.source.id, each.start) for segments in work.kept.values() for each in segments}
    whole = (each for each in history.segments if each.sample is None)
    return any((each.source.id, each.start) not in kept for each in whole)


def _work_that_fits(
    job: Job, settings: Settings, scan: Scan, history: History, is_outdated: IsOutdated
) -> tuple["_Work", Layout]:
    """A file whose columns do not fit fails. It then keeps its old rows, and those have columns
    too, so the work is sorted again."""
    while True:
        verdict = apply_rules(history, scan, job.overwrite, job.append)
        refuse_other_settings(job, settings, history.segments, verdict.is_orphan)
        work = _Work(job, settings, history, verdict, is_outdated)
        layout, misfits = _settle_layout(job, settings, history.parts, work)
        if not misfits:
            return work, layout
        scan = replace(scan, failures=scan.failures | misfits)


def _manifest(
    job: Job,
    settings: Settings,
    scan: Scan,
    history: History,
    work: "_Work",
    failures: Mapping[str, BatchnerError],
) -> Manifest:
    # Until their rows are really gone, the dropped sources must keep their claim on their paths.
    dropped = work.verdict.dropped
    begun = history.sources.by_id.keys() - history.pending
    accepted = history.manifest.accepted
    if history.is_complete:
        accepted = {source.id: source.rows for source in history.sources if source.id in begun}
    claims = {source.content.key: history.places(source.content.key) for source in dropped}
    return Manifest(
        sources=[*work.sources, *dropped],
        pending=[s.id for s in work.sources if s.id not in begun] + [s.id for s in dropped],
        places=work.verdict.places | claims,
        accepted={id: row for id, row in accepted.items() if id in work.sources.by_id},
        settings=settings,
        failed={path: str(job.privacy.stored(error)) for path, error in failures.items()},
        uncounted_files=scan.uncounted,
        passed_over=job.privacy.by_file(dict(scan.listing.passed_over), with_notes=True),
    )


class _Work:
    """The records of all sources: those that stay, those to do, and those out of reach."""

    def __init__(
        self,
        job: Job,
        settings: Settings,
        history: History,
        verdict: Verdict,
        is_outdated: IsOutdated,
    ) -> None:
        self._job, self._settings, self.verdict = job, settings, verdict
        self._would_redo = is_outdated
        #: By key, the file to read a content's records from.
        self._readers = {
            key: max(usable, key=lambda each: each.content.length)
            for key, holders in verdict.holders.items()
            if (usable := [e for e in holders if e.survey and e.path not in verdict.failures])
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
            self.written_off &= set(history.fates.written_off)

    @property
    def is_sampled(self) -> bool:
        """What a sample left out of a file that is gone counts as missing instead."""
        kept = (segment for segments in self.kept.values() for segment in segments)
        return any(segment.sample and self.verdict.is_held(segment.source) for segment in kept)

    def missing_rows(self) -> dict[str, BatchnerError]:
        """By path, an error for each file with records that are in no part and in no input."""
        counts: Counter[str] = Counter()
        for id, records in self._missing.items():
            source = self.sources.by_id[id]
            paths = [source.path, *self.verdict.places[source.content.key]]
            # A file that could not be read may well hold them.
            if id not in self.written_off and self.verdict.failures.keys().isdisjoint(paths):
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
                if segment.left_out and not self.verdict.is_held(segment.source):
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
            elif not self.verdict.is_held(source):
                self._missing[id] += sum(map(len, gaps))
        self.fresh.sort(key=lambda todo: todo.segment.position)

    def _is_outdated(self, segment: Segment) -> bool:
        return segment.source.content.key in self._readers and self._would_redo(segment)

    def _recounted(self, segments: Sequence[Segment]) -> Sources:
        """Under another --encoding, a file that is done afresh may have other records."""
        lasting = {segment.source.id for segment in segments if not self._is_outdated(segment)}
        recounted = {}
        for source in self.verdict.sources:
            reader = self._readers.get(source.content.key)
            if reader and reader.survey and source.id not in lasting:
                rows = reader.survey.rows
                if rows < source.rows or (rows > source.rows and reader.content == source.content):
                    recounted[source.id] = structs.replace(source, rows=rows)
        sources = self.verdict.sources
        return Sources((sources.by_id | recounted).values()) if recounted else sources

    def _todo(self, source: Source, start: int, stop: int) -> Todo | None:
        source, reader = self.sources.by_id[source.id], self._readers[source.content.key]
        assert reader.survey is not None
        stop = min(stop, reader.survey.rows)
        if reader.limit is not None and reader.limit < stop:
            self.is_limited, stop = True, reader.limit
        segment = Segment(source, start, stop, self._settings, sample=self._job.sample)
        return Todo(segment, reader) if start < stop else None


def _settle_layout(
    job: Job, settings: Settings, parts: Sequence[Part], work: "_Work"
) -> tuple[Layout, dict[str, BatchnerError]]:
    """The columns, and by path the files that do not fit them."""
    # Parts differ only where a change of columns was interrupted.
    stored = [part.footer.layout for part in parts if work.kept[part.name]]
    stored_schema = settle(None, [each.inputs for each in stored])[0]
    inputs = work.inputs()
    schemas = [each.survey.schema for each in inputs if each.survey]
    schema, conflicts = settle(stored_schema, schemas)
    text_columns = named_text_columns(schema, settings.asked["text_column"])
    layout = Layout(schema, tuple(job.product.columns(job.options, text_columns)))
    for each in stored:
        layout = _with_columns_of(each, layout)

    if clash := clash_with(stored_schema.names, layout):
        raise UsageError(f"The existing output: {clash}")
    clashes = (clash_with(each.names, layout) for each in schemas)
    conflicts |= {at: clash for at, clash in enumerate(clashes) if clash}
    absent = absent_columns(schema, settings.asked["keep_columns"] or ())
    if absent and inputs and not conflicts:
        raise UsageError(
            f"--keep-columns names {', '.join(absent)}, but no input has such a column. Check the "
            "spelling."
        )
    if inputs and not conflicts and not layout.schema.names:
        raise UsageError(
            "No input has a string for --text-column '*', so there is nothing to write. Check the "
            "inputs, or name a column in --keep-columns."
        )
    return layout, {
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


def clash_with(names: Sequence[str], layout: Layout) -> str | None:
    """What to say if an input with these columns has one that the job adds."""
    for column in layout.added:
        if not (found := spellings(names, column.name)):
            continue
        if option := {WORDS: "--words", LANGUAGE: "--model LANGUAGE=NAME"}.get(column.kind):
            return (
                f"It already has a column {found[0]!r}, which {option} would add. "
                f"Leave that column out with --keep-columns, or drop {option}."
            )
        return f"It already has a column {found[0]!r}. Name the new one with --output-column."
    return None
