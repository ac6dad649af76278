"""After the work: is every row accounted for, and are the rejects within the allowance?"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from batchner.corpus.input_file import InputFile
from batchner.corpus.read import RowReader
from batchner.corpus.s3 import map_requests
from batchner.errors import BatchnerError, TooManyRejectsError, UsageError
from batchner.job.planning.fingerprints import Fingerprints
from batchner.job.planning.ledger import gaps
from batchner.job.planning.plan import Plan
from batchner.job.planning.scan import changed_during_run
from batchner.job.planning.settings import read_options
from batchner.job.request import Job
from batchner.job.summary import Summary
from batchner.output.footer import Segment
from batchner.output.layout import output_schema
from batchner.output.location import Output
from batchner.output.parts import EMPTY_PART, Part, segments_of

_FAILURES_SHOWN = 20


def accepted_rows(output: Output, parts: Sequence[Part]) -> dict[str, int]:
    """By source key, the row up to which a finished run let the rejects through."""
    if output.store.is_complete():
        return dict(sorted((s.source.key, s.stop) for s in segments_of(parts)))
    return output.state.load("accepted") if parts else {}


def close_job(
    job: Job,
    plan: Plan,
    parts: Sequence[Part],
    output: Output,
    prints: Fingerprints,
    accepted: dict[str, int],
    summary: Summary,
) -> BatchnerError | None:
    """Mark the output complete if it is. Otherwise return what stands in the way."""
    _restore_rejects(plan, parts, output, prints)
    segments = segments_of(parts)
    present = {each.source.id for each in plan.inputs}
    # The rejects of a file that is gone can no longer be mended.
    firsts = [
        (s, max(s.start, accepted.get(s.source.key, 0))) for s in segments if s.source.id in present
    ]
    fresh = [
        (s, index) for s, first in firsts for index, row in enumerate(s.rejected) if row >= first
    ]
    summary.rejected = len(fresh)
    summary.rejected_total = sum(len(segment.rejected) for segment in segments)
    output.rejects.keep_only(segments)

    failures, files = plan.failures, [each.file for each in plan.inputs]
    checks = map_requests(InputFile.is_unchanged, files, any(file.is_remote for file in files))
    for file, is_unchanged in zip(files, checks, strict=True):
        if not is_unchanged:
            failures.setdefault(file.path, changed_during_run(file))
    summary.note_failures(failures)

    problem = None
    if failures:
        problem = failure_of(list(failures.values()))
    elif not job.allows(summary.rejected, sum(max(s.stop - first, 0) for s, first in firsts)):
        segment, index = fresh[0]
        first = output.rejects.index(segment)[index : index + 1]
        example = "".join(
            f" The first: {r['file']}, line {r['line']}: {r['reason']}" for r in first
        )
        problem = TooManyRejectsError(
            f"Rejected rows: {summary.rejected:,}, more than --max-rejects {job.max_rejects} "
            f"allows.{example.rstrip('.')}. They are kept in {output.rejects.folder}. Mend the "
            "input and add --overwrite, or run again with a higher --max-rejects."
        )
    summary.complete = problem is None and not plan.is_cut_short and _covers(segments, plan)
    if not parts and (summary.complete or plan.parts):
        # Without rows, the output must still open as a table.
        empty = output_schema(plan.layout).empty_table()
        output.store.publish([(Part(EMPTY_PART, plan.layout), empty)])
    output.store.finish(summary.complete)
    return problem


def failure_of(errors: Sequence[BatchnerError]) -> BatchnerError:
    """One error for many files. It is worth a retry if any of them is."""
    kind = UsageError if all(isinstance(e, UsageError) for e in errors) else BatchnerError
    lines = [str(error) for error in errors[:_FAILURES_SHOWN]]
    if len(errors) > _FAILURES_SHOWN:
        lines.append(f"{len(errors) - _FAILURES_SHOWN:,} more files failed; --json lists them.")
    return kind("\n".join(lines))


def _restore_rejects(
    plan: Plan, parts: Sequence[Part], output: Output, prints: Fingerprints
) -> None:
    """Read again the rejects whose files were lost with the state folder."""
    inputs = {each.source.key: each for each in plan.inputs}
    for segment in output.rejects.missing(segments_of(parts)):
        if each := inputs.get(segment.source.key):
            options = read_options(segment.settings)
            with suppress(BatchnerError):
                survey = prints.survey(each.file, options)
                with RowReader(each.file, survey, plan.layout.input_schema, options) as reader:
                    chunks = reader.read(segment.start, segment.stop)
                    output.rejects.write(segment, [r for chunk in chunks for r in chunk.rejects])


def _covers(segments: Sequence[Segment], plan: Plan) -> bool:
    covered = defaultdict(list)
    for segment in segments:
        covered[segment.source.key].append((segment.start, segment.stop))
    return not any(any(gaps(covered[each.source.key], each.source.rows)) for each in plan.inputs)
