"""The plan of a run: the inputs, minus the parts that are already there. Nothing here does I/O."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from batchner.corpus.input_file import InputFile
from batchner.errors import BatchnerError, UsageError
from batchner.job.columns import settle_layout
from batchner.job.history import History
from batchner.job.request import Job
from batchner.job.scan import Scan
from batchner.job.settings import differences_from, other_settings
from batchner.job.sources import Tracing, trace
from batchner.job.tasks import Task, cut_tasks
from batchner.job.work import Work
from batchner.output.footer import Footer, Notes, Part, Segment, Settings
from batchner.output.layout import Layout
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
        _refuse_other_settings(job, settings, history.segments, tracing)
        work = Work(job, settings, history, tracing)
        layout, misfits = settle_layout(job, settings, history.parts, work)
        if not misfits:
            break
        # A file that fails keeps its old rows, whose columns may change the answer.
        failures = {**failures, **misfits}

    is_limited = work.is_limited or scan.uncounted > 0
    dropped = _dropped_rows(history, tracing)
    if is_limited and (dropped or work.outdated_beyond_limit):
        raise UsageError(
            "With --limit, this run would drop annotations beyond the limit and not replace "
            "them. Leave --limit out, or send the trial to another output."
        )
    written_off = {*history.notes.written_off, *(work.lost if job.accept_missing else ())}
    notes = Notes(tracing.departed, tuple(sorted(written_off & work.lost.keys())))
    failures = tracing.failures | _missing(work.lost, written_off, tracing)
    share_parts = len(scan.listing.files) > _FEW_FILES
    tasks = cut_tasks(work.kept, work.redone, work.missing, job.part_rows, share_parts)

    # What a sample left out of a file that is gone counts as missing.
    sampled = (s.source for segments in work.kept.values() for s in segments if s.sample)
    is_sampled = any(source.content.key in tracing.holders for source in sampled)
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
        is_limited or is_sampled,
        _manifest(job, settings, scan, history, work, failures),
        scan,
        tracing,
        dropped,
    )


def _refuse_other_settings(
    job: Job, settings: Settings, segments: Sequence[Segment], tracing: Tracing
) -> None:
    differences = differences_from(settings)
    differing = list(filter(differences, segments))
    if any(each.settings.is_private != settings.is_private for each in differing):
        raise UsageError(
            f"The output {job.output} was made by another command, and annotated and redacted "
            "rows never share one. Choose another output."
        )
    # Rows whose source is gone keep their old settings through an --overwrite.
    staying = (each for each in differing if each.source.id in tracing.sources.by_id)
    gone = [each for each in staying if each.source.content.key not in tracing.holders]
    are_leftovers = len(differing) == len(gone) < len(segments)
    if differing and not (job.overwrite or are_leftovers):
        raise other_settings(job, differences(differing[-1]))
    if gone and settings.is_private:
        raise UsageError(
            f"The output {job.output} has rows that were redacted with other settings "
            f"({'; '.join(differences(gone[-1]))}), and their inputs are gone. "
            "Put those back, repeat the earlier settings, or choose another output."
        )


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
    if _gist(old_empty) != _gist(empty):
        yield Repair(old_empty, empty)
    for part in parts:
        staying = redone[part.name].segments if part.name in redone else kept[part.name]
        has_right_rows = _records(part.footer.segments) <= _records(staying)
        if part is not old_empty and not (has_right_rows and part.footer.layout.schema == schema):
            footer = Footer(layout, tuple(kept[part.name]), part.footer.counts)
            yield Repair(part, Part(part.name, footer) if footer.segments else None)


def _gist(empty: Part | None) -> object:
    return empty and (empty.footer.notes, empty.footer.layout.schema)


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
    work: Work,
    failures: Mapping[str, BatchnerError],
) -> Manifest:
    # Until their rows are really gone, the dropped sources must keep their claim on their paths.
    dropped = work.tracing.dropped
    is_begun = history.sources.by_id.keys() - history.pending
    accepted = history.manifest.accepted
    if history.is_complete:
        accepted = {source.id: source.rows for source in history.sources if source.id in is_begun}
    return Manifest(
        [*work.sources, *dropped],
        [s.id for s in work.sources if s.id not in is_begun] + [s.id for s in dropped],
        {s.content.key: history.places(s.content.key) for s in dropped} | work.tracing.places,
        {id: row for id, row in accepted.items() if id in work.sources.by_id},
        settings,
        {path: str(error) for path, error in job.recorded_failures(failures).items()},
        scan.uncounted,
    )
