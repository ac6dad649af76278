"""What the reader of every format provides, and the errors that they share."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from functools import cached_property

import pyarrow as pa

from batchner.corpus.columns import TextPath, or_default, possible_paths
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import MAX_DOCUMENT_BYTES, Chunk, ReadOptions, Survey
from batchner.errors import BatchnerError, UsageError

ENCODING_REMEDY = (
    "Save the file as UTF-8, or give its encoding with --encoding, such as cp1252 or utf-16. "
    "That option applies to every input of the run."
)
SPREADSHEET_REFUSAL = (
    "Spreadsheets are not read. Save each sheet as CSV in UTF-8, and move the spreadsheet out of "
    "the inputs."
)


class FormatReader(ABC):
    """One surveyed file, opened at the first read. Errors need not name the file."""

    def __init__(
        self, file: InputFile, found: Survey, schema: pa.Schema, options: ReadOptions
    ) -> None:
        self.file, self.found, self.schema, self.options = file, found, schema, options
        self.opened = ExitStack()

    @staticmethod
    @abstractmethod
    def survey(file: InputFile, options: ReadOptions, dialect: str) -> Survey:
        """Scan the file. The schema has all the file's own columns, kept or not."""

    @abstractmethod
    def chunk_holding(self, row: int) -> tuple[int, Chunk]:
        """A chunk that holds this record, and the index of its first."""

    @cached_property
    def text_paths(self) -> tuple[TextPath, ...]:
        asked = or_default(self.options.text_columns)
        return self.found.text_paths or tuple(possible_paths(column)[0] for column in asked)

    @cached_property
    def wanted_columns(self) -> list[str]:
        """The columns to pass through and those with texts, as the file spells them."""
        partition = self.found.partition_columns
        kept = [name for name in self.found.schema.names if name not in partition]
        return list(dict.fromkeys([*kept, *(path[0] for path in self.text_paths)]))

    def close(self) -> None:
        self.opened.close()


def too_long(place: str) -> UsageError:
    return UsageError(
        f"{place} is longer than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for one document. "
        "Split or remove it."
    )


def undecodable(line: int, encoding: str = "UTF-8") -> UsageError:
    return UsageError(f"Line {line} is not {encoding}. {ENCODING_REMEDY}")


def changed_while_read() -> BatchnerError:
    return BatchnerError("The file changed while it was read. Run again once it is complete.")
