"""The columns that every part of the output will have."""

import pyarrow as pa

from batchner.columns import WORDS_COLUMN
from batchner.corpus.columns import spellings
from batchner.corpus.schema import settle
from batchner.errors import UsageError
from batchner.job.planning.backlog import Backlog
from batchner.output.footer import Footer, Settings


def settle_layout(backlog: Backlog, settings: Settings) -> Footer:
    """Find the columns, and fail the files that do not fit them."""
    while True:
        kept, pieces = backlog.kept(), list(backlog.pieces.values())
        footers = {entry.part.name: entry.part.footer for entry in kept}.values()
        # Parts differ only where a widening was interrupted.
        stored, _ = settle(None, [footer.input_schema for footer in footers])
        schemas = [piece.survey.schema for piece in pieces]
        schema, conflicts = settle(stored, schemas)
        has_words = settings.words or any(entry.segment.settings.words for entry in kept)
        for index, own in enumerate(schemas):
            if clash := _clash(own, settings.output_column, has_words):
                conflicts[index] = clash
        if not conflicts:
            break
        # A failed file keeps its old rows, whose columns may change the answer.
        for index, reason in conflicts.items():
            backlog.fail(pieces[index], reason)
    if clash := _clash(schema, settings.output_column, has_words):
        raise UsageError(f"The existing output: {clash}")
    absent = [name for name in settings.keep_columns or () if not spellings(schema.names, name)]
    if absent and any(piece.stop for piece in pieces):
        raise UsageError(
            f"--keep-columns names {', '.join(absent)}, which no input has. Check the spelling."
        )
    return Footer(schema, settings.output_column, has_words, ())


def _clash(schema: pa.Schema, output_column: str, has_words: bool) -> str | None:
    if found := spellings(schema.names, output_column):
        return f"It already has a column {found[0]!r}. Name the new one with --output-column."
    if has_words and (found := spellings(schema.names, WORDS_COLUMN)):
        return (
            f"It already has a column {found[0]!r}, which --words would add. "
            "Leave that column out with --keep-columns, or drop --words."
        )
    return None
