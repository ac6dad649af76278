"""Whether an output's rejects are within the allowance."""

from contextlib import suppress
from functools import lru_cache

from batchner.corpus.read import RowReader, survey
from batchner.errors import BatchnerError, TooManyRejectsError
from batchner.job.plan import Plan
from batchner.job.request import Job
from batchner.job.settings import read_options
from batchner.job.summary import Summary
from batchner.output.footer import Segment
from batchner.output.location import Output

_survey_once = lru_cache(maxsize=1)(survey)


def judge_rejects(job: Job, plan: Plan, output: Output, summary: Summary) -> BatchnerError | None:
    """Count those that no complete run has accepted. Returns the error if they are too many."""
    segments = [segment for kept in plan.kept.values() for segment in kept]
    for segment in filter(plan.is_held, output.rejects.missing(segments)):
        _restore_rejects(job, plan, segment, output)
    output.rejects.keep_only(segments)

    records, fresh = 0, []
    # The rejects of a file that is gone can no longer be mended.
    for segment in filter(plan.is_held, segments):
        first = max(segment.start, plan.manifest.accepted.get(segment.source.id, 0))
        records += max(segment.stop - first, 0)
        fresh += [(segment, index) for index, row in enumerate(segment.rejected) if row >= first]
    summary.rejected = len(fresh)
    summary.rejected_total = sum(len(segment.rejected) for segment in segments)
    if job.allows(len(fresh), records):
        return None
    segment, index = fresh[0]
    path = plan.file_of(segment).path
    example = "".join(
        f" The first: {path}, line {each.line}: {each.reason.rstrip('.')}."
        for each in output.rejects.index(segment)[index : index + 1]
    )
    return TooManyRejectsError(
        f"Rejected rows: {len(fresh):,}, more than --max-rejects {job.max_rejects} allows."
        f"{example} They are listed in {output.rejects.folder}. Mend the input and add "
        "--overwrite, or run again with a higher --max-rejects."
    )


def _restore_rejects(job: Job, plan: Plan, segment: Segment, output: Output) -> None:
    """Read again those that were lost with the state folder."""
    file = plan.file_of(segment)
    options = read_options(job, segment.settings)
    with suppress(BatchnerError):
        found = _survey_once(file, options, segment.source.dialect)
        with RowReader(file, found, plan.layout.inputs, options) as reader:
            rejects = [
                r for chunk in reader.read(segment.start, segment.stop) for r in chunk.rejects
            ]
        output.rejects.write(segment, rejects, not job.product.is_private)
