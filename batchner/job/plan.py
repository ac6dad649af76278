"""The plan of a run: the inputs, minus the parts that are already there. Nothing here does I/O."""

from collections.abc import Mapping
from dataclasses import dataclass

from batchner.corpus.input_file import InputFile
from batchner.errors import BatchnerError, UsageError
from batchner.job.columns import settle_layout
from batchner.job.history import History
from batchner.job.repairs import Repair, needed_repairs
from batchner.job.request import Job
from batchner.job.scan import Scan
from batchner.job.settings import refuse_other_settings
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

    @property
    def is_complete(self) -> bool:
        """Whether the output has every row, once it is repaired."""
        return not (self.tasks or self.failures or self.is_trial)

    @property
    def dropped_rows(self) -> dict[str, int]:
        return self.tracing.dropped_rows

    def done_rows(self, part: str | None = None) -> int:
        """The rows of today's inputs that stay, in one part or in all."""
        parts = self.kept.values() if part is None else [self.kept.get(part, [])]
        return sum(segment.rows for kept in parts for segment in kept if self.is_held(segment))

    def file_of(self, segment: Segment) -> InputFile:
        """One that holds its records."""
        return self.tracing.holders[segment.source.content.key][0].file

    def is_held(self, segment: Segment) -> bool:
        return self.tracing.is_held(segment.source)


def make_plan(job: Job, settings: Settings, scan: Scan, history: History) -> Plan:
    work, layout = _work_that_fits(job, settings, scan, history)
    tracing = work.tracing
    is_limited = work.is_limited or scan.uncounted > 0
    drops_sources = bool(tracing.dropped and tracing.dropped_rows)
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
    failures = tracing.failures | work.missing_rows()

    notes = Notes(tracing.departed, tuple(sorted(work.written_off)))
    has_rows = bool(tasks) or any(work.kept.values())
    # A first run in which every file fails leaves no output.
    has_output = bool(history.parts) or history.is_complete or not failures
    needs_empty_part = notes != Notes() or (has_output and not has_rows)
    empty = Part(EMPTY_PART, Footer(layout, notes=notes)) if needs_empty_part else None
    return Plan(
        settings=settings,
        layout=layout,
        repairs=list(needed_repairs(history.parts, work.kept, tasks, layout, empty)),
        tasks=tasks,
        kept=work.kept,
        failures=failures,
        is_trial=is_limited or work.is_sampled,
        manifest=_manifest(job, settings, scan, history, work, failures),
        scan=scan,
        tracing=tracing,
    )


def _replaces_whole_rows(history: History, work: Work) -> bool:
    """Whether a stored segment goes that is not that of a sample."""
    kept = {(each.source.id, each.start) for segments in work.kept.values() for each in segments}
    whole = (each for each in history.segments if each.sample is None)
    return any((each.source.id, each.start) not in kept for each in whole)


def _work_that_fits(
    job: Job, settings: Settings, scan: Scan, history: History
) -> tuple[Work, Layout]:
    """A file whose columns do not fit fails. It then keeps its old rows, and those have columns
    too, so the work is sorted again."""
    failures = scan.failures
    while True:
        tracing = trace(job, scan, history, failures)
        refuse_other_settings(job, settings, history.segments, tracing.is_orphan)
        work = Work(job, settings, history, tracing)
        layout, misfits = settle_layout(job, settings, history.parts, work)
        if not misfits:
            return work, layout
        failures = failures | misfits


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
    begun = history.sources.by_id.keys() - history.pending
    accepted = history.manifest.accepted
    if history.is_complete:
        accepted = {source.id: source.rows for source in history.sources if source.id in begun}
    places = {source.content.key: history.places(source.content.key) for source in dropped}
    return Manifest(
        sources=[*work.sources, *dropped],
        pending=[s.id for s in work.sources if s.id not in begun] + [s.id for s in dropped],
        places=places | work.tracing.places,
        accepted={id: row for id, row in accepted.items() if id in work.sources.by_id},
        settings=settings,
        failed={path: str(error) for path, error in job.recorded_failures(failures).items()},
        uncounted_files=scan.uncounted,
    )
