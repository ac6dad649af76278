"""After the work: is every row accounted for, and are the rejects within the allowance?"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from batchner.corpus.output.footer import Segment
from batchner.corpus.output.location import Output
from batchner.corpus.output.parts import Part
from batchner.corpus.read import RowReader
from batchner.errors import BatchnerError, TooManyRejectsError, UsageError
from batchner.job.fingerprints import Fingerprints, changed_during_run
from batchner.job.ledger import gaps
from batchner.job.plan import Plan
from batchner.job.request import Job
from batchner.job.settings import read_options
from batchner.job.summary import Summary

_FAILURES_SHOWN = 20


def accepted_ranges(output: Output, parts: Sequence[Part]) -> dict[str, int]:
    """By segment, the rejects that a finished run let through."""
    if output.store.is_complete():
        return {s.key: len(s.rejected) for part in parts for s in part.footer.segments}
    return output.state.load("accepted") if parts else {}


def close_job(
    job: Job,
    plan: Plan,
    parts: Sequence[Part],
    output: Output,
    accepted: dict[str, int],
    summary: Summary,
) -> BatchnerError | None:
    """Mark the output complete if it is. Otherwise return what stands in the way."""
    segments = [segment for part in parts for segment in part.footer.segments]
    present = {each.source.id for each in plan.inputs}
    # The rejects of a file that is gone can no longer be mended.
    fresh = [s for s in segments if s.key not in accepted and s.source.id in present]
    summary.rejected = sum(len(segment.rejected) for segment in fresh)
    summary.rejected_total = sum(len(segment.rejected) for segment in segments)
    output.rejects.keep_only(segments)

    failures = dict(plan.failures)
    for each in plan.inputs:
        if not each.file.is_unchanged():
            failures.setdefault(each.file.path, changed_during_run(each.file))
    summary.failed = {path: str(error) for path, error in failures.items()}

    problem = None
    if failures:
        problem = failure_of(list(failures.values()))
    elif not job.allows(summary.rejected, sum(s.stop - s.start for s in fresh)):
        first = output.rejects.index(next(segment for segment in fresh if segment.rejected))[:1]
        example = "".join(
            f" The first: {r['file']}, line {r['line']}: {r['reason']}" for r in first
        )
        problem = TooManyRejectsError(
            f"Rejected rows: {summary.rejected:,}, more than --max-rejects {job.max_rejects} "
            f"allows.{example.rstrip('.')}. They are kept in {output.rejects.folder}. Mend the "
            "input and add --overwrite, or run again with a higher --max-rejects."
        )
    summary.complete = problem is None and not plan.is_cut_short and _covers(segments, plan)
    output.store.finish(summary.complete)
    return problem


def failure_of(errors: Sequence[BatchnerError]) -> BatchnerError:
    """One error for many files. It is worth a retry if any of them is."""
    kind = UsageError if all(isinstance(e, UsageError) for e in errors) else BatchnerError
    lines = [str(error) for error in errors[:_FAILURES_SHOWN]]
    if len(errors) > _FAILURES_SHOWN:
        lines.append(f"{len(errors) - _FAILURES_SHOWN:,} more files failed; --json lists them.")
    return kind("\n".join(lines))


def restore_rejects(
    plan: Plan, parts: Sequence[Part], output: Output, prints: Fingerprints
) -> None:
    """Read again the rejects whose files were lost with the state folder."""
    inputs = {(each.source.id, each.source.lineage): each for each in plan.inputs}
    for segment in output.rejects.missing(s for part in parts for s in part.footer.segments):
        if each := inputs.get((segment.source.id, segment.source.lineage)):
            options = read_options(segment.settings)
            with suppress(BatchnerError):
                survey = prints.survey(each.file, options)
                with RowReader(each.file, survey, plan.layout.input_schema, options) as reader:
                    chunks = reader.read(segment.start, segment.stop)
                    output.rejects.write(segment, [r for chunk in chunks for r in chunk.rejects])


def _covers(segments: Sequence[Segment], plan: Plan) -> bool:
    covered = defaultdict(list)
    for segment in segments:
        covered[segment.source.id, segment.source.lineage].append((segment.start, segment.stop))
    return not any(
        any(gaps(covered[each.source.id, each.source.lineage], each.source.rows))
        for each in plan.inputs
    )
