"""What an append does to a record that was still being written at the last run."""

from batchner.corpus.read import RowReader, ends_within_a_record
from batchner.corpus.schema import settle
from batchner.errors import BatchnerError
from batchner.job.planning.fingerprints import Fingerprints
from batchner.job.planning.identity import Input
from batchner.job.planning.settings import read_options
from batchner.output.footer import Segment


def unaffected_stop(segment: Segment, grown: Input, prints: Fingerprints) -> int:
    """The end of those records of the segment that read the same in the longer file."""
    source, earlier = segment.source, grown.earlier
    if earlier is None or source.digest != earlier.digest:
        return segment.stop
    try:
        # A CSV cell that was cut between its lines looked like a reject and further records.
        if grown.file.format in ("csv", "tsv") and segment.rejected:
            rejected = _rejected_now(segment, grown, prints)
            if (mended := min(set(segment.rejected) - rejected, default=None)) is not None:
                return mended
        if segment.stop == source.rows and ends_within_a_record(grown.file, source.size):
            return segment.stop - 1
    except BatchnerError:
        pass  # its survey meets the same fault, and fails this file alone
    return segment.stop


def _rejected_now(segment: Segment, grown: Input, prints: Fingerprints) -> set[int]:
    options = read_options(segment.settings)
    survey = prints.survey(grown.file, options)
    with RowReader(grown.file, survey, settle(None, [survey.schema])[0], options) as reader:
        chunks = reader.read(segment.rejected[0], segment.stop)
        return {reject.row for chunk in chunks for reject in chunk.rejects}
