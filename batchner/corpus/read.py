"""Survey a file once, then read any range of its records in the settled schema."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import pyarrow as pa

from batchner.corpus.columns import is_kept, spellings
from batchner.corpus.formats.csv_source import CsvSource
from batchner.corpus.formats.json_source import JsonSource
from batchner.corpus.formats.parquet_source import ParquetSource
from batchner.corpus.formats.source import Source, changed_while_read
from batchner.corpus.formats.stream import Utf8Stream
from batchner.corpus.formats.text_source import TextSource
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import BLOCK_BYTES, Chunk, ReadOptions, Survey
from batchner.corpus.schema import conform
from batchner.errors import BatchnerError, UsageError

_SOURCES: dict[str, type[Source]] = {
    "jsonl": JsonSource,
    "json": JsonSource,
    "csv": CsvSource,
    "tsv": CsvSource,
    "parquet": ParquetSource,
    "text": TextSource,
}


def survey(file: InputFile, options: ReadOptions) -> Survey:
    """Count the records and find their schema.

    Raises UsageError for a file that is unusable as it stands, and BatchnerError for one that is
    cut short or unreadable.
    """
    with errors_naming(file):
        found = _SOURCES[file.format].survey(file, options)
    if not found.rows:
        return Survey(0, pa.schema([]), ())
    if options.keep_columns is None and not file.partition:
        return found
    # A column in the file outranks a folder of the same name.
    keys = [key for key, _ in file.partition if not spellings(found.schema.names, key)]
    fields = [*found.schema, *(pa.field(key, pa.string()) for key in keys)]
    return replace(
        found,
        schema=pa.schema([field for field in fields if is_kept(field.name, options.keep_columns)]),
        partition_columns=tuple(keys),
    )


def ends_within_a_record(file: InputFile, stored_bytes: int) -> bool:
    """Whether the line that was last, when the file had this size, has become longer since."""
    with errors_naming(file):
        old_size = stored_bytes
        if file.compression:
            with file.open(stored_bytes) as old:
                old_size = sum(map(len, iter(lambda: old.read(BLOCK_BYTES), b"")))
        with closing(Utf8Stream(file, "utf-8")) as stream:
            stream.seek(old_size - 1)
            seam = stream.read(2)
    return len(seam) == 2 and not set(seam) & set(b"\r\n")


class RowReader:
    """Reads ranges of one file's records. Rising ranges decode the file only once."""

    def __init__(
        self, file: InputFile, survey: Survey, schema: pa.Schema, options: ReadOptions
    ) -> None:
        self._file, self._survey, self._schema = file, survey, schema
        self._source = _SOURCES[file.format](file, survey, schema, options)
        self._latest: tuple[int, Chunk] | None = None

    def __enter__(self) -> "RowReader":
        return self

    def __exit__(self, *exception: object) -> None:
        self._source.close()

    def follow(self, survey: Survey) -> None:
        """Go on with another excerpt of the same file's survey."""
        self._survey = self._source.found = survey

    def read(self, start: int, stop: int) -> Iterator[Chunk]:
        """Records [start, stop), in chunks of about 1 MiB."""
        stop = min(stop, self._survey.rows)
        while start < stop:
            first_row, chunk = self._chunk_holding(start)
            end = min(stop, first_row + chunk.rows)
            yield chunk.between(first_row, start, end)
            start = end

    def _chunk_holding(self, row: int) -> tuple[int, Chunk]:
        if self._latest and 0 <= row - self._latest[0] < self._latest[1].rows:
            return self._latest
        with errors_naming(self._file):
            first_row, chunk = self._source.chunk_holding(row)
            if not 0 <= row - first_row < chunk.rows:
                raise changed_while_read()
            table = conform(self._with_partition(chunk.table), self._schema)
        self._latest = first_row, replace(chunk, table=table)
        return self._latest

    def _with_partition(self, table: pa.Table) -> pa.Table:
        folders = dict(self._file.partition)
        for key in self._survey.partition_columns:
            value = pa.scalar(folders.get(key), pa.string())
            table = table.append_column(key, pa.repeat(value, len(table)))
        return table


@contextmanager
def errors_naming(file: InputFile) -> Iterator[None]:
    """Turn whatever goes wrong in reading into one of our errors that names the file."""
    try:
        yield
    except BatchnerError as error:
        raise type(error)(f"{file.path}: {error}") from error
    except UnicodeError as error:
        raise UsageError(
            f"{file.path}: Cannot be decoded ({error}). Give its encoding with --encoding."
        ) from error
    except (OSError, pa.ArrowException) as error:
        raise BatchnerError(
            f"{file.path}: Unreadable or cut short ({str(error).strip()}). "
            "Run again once the file is whole and readable."
        ) from error
