"""Whether an output's rejects are within the allowance."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from batchner.corpus.read import RowReader, survey
from batchner.errors import BatchnerError, TooManyRejectsError
from batchner.job.plan import Plan
from batchner.job.request import Job
from batchner.job.settings import read_options
from batchner.job.summary import Summary
from batchner.output.footer import Segment
from batchner.output.location import Output

_FILES_SHOWN = 10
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
    return TooManyRejectsError(
        f"Rejected rows: {len(fresh):,}, more than --max-rejects {job.max_rejects} allows."
        f"{_examples(fresh, plan, output)} They are listed in {output.rejects.folder}. Mend the "
        "input and add --overwrite, or run again with a higher --max-rejects."
    )


def _examples(rejects: Sequence[tuple[Segment, int]], plan: Plan, output: Output) -> str:
    """The first of each file. The list that a private job stores names no file."""
    firsts: dict[str, tuple[Segment, int]] = {}
    for segment, index in rejects:
        firsts.setdefault(plan.file_of(segment).path, (segment, index))
    examples = [
        f"{path}, line {each.line}: {each.reason.rstrip('.')}."
        for path, (segment, index) in islice(firsts.items(), _FILES_SHOWN)
        for each in output.rejects.index(segment)[index : index + 1]
    ]
    heading = " The first in each file:" if len(firsts) > 1 else " The first:"
    more = f" And more files: {len(firsts) - _FILES_SHOWN:,}." if len(firsts) > _FILES_SHOWN else ""
    return f"{heading} {' '.join(examples)}{more}" if examples else ""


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
