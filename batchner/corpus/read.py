"""Survey a file once, then read any range of its records in the settled schema."""

import dataclasses
from collections.abc import Iterator
from contextlib import closing, contextmanager

import pyarrow as pa
from msgspec.structs import replace

from batchner.corpus.column_paths import cut_to, find_text_paths, leaves, refuse_inner_spellings
from batchner.corpus.input_file import READ_ERRORS, InputFile
from batchner.corpus.nested import with_leaves, without_unused_entries
from batchner.corpus.records import (
    ENCODING_REMEDY,
    NO_RECORDS,
    Chunk,
    ReadOptions,
    Survey,
    changed_while_read,
    pack_schema,
    reader_of,
    unpack_schema,
)
from batchner.corpus.row_texts import RowTexts
from batchner.corpus.schema import conform, spellings
from batchner.errors import BatchnerError, UsageError


def survey(file: InputFile, options: ReadOptions, dialect: str = "") -> Survey:
    """Count the records and find their schema.

    With the `dialect` of an earlier survey of the file, its records keep their numbers.

    Raises UsageError for a file that is unusable as it stands, and BatchnerError for one that is
    cut short or unreadable.
    """
    with errors_naming(file):
        found = reader_of(file.format).survey(file, options, dialect)
        if not found.rows:
            return NO_RECORDS
        for path in () if options.reads_every_string else found.text_paths:
            refuse_inner_spellings(found.schema, path)
        # A column in the file outranks a folder of the same name.
        keys = [key for key, _ in file.partition if not spellings(found.schema.names, key)]
        schema = pa.schema([*found.schema, *(_partition_field(file, key) for key in keys)])
        schema = options.kept(schema, found.text_paths)
    if options.keeps_texts and found.text_paths:
        no_texts = RowTexts.of(empty := schema.empty_table(), found.text_paths)
        schema = no_texts.replaced_in(empty, no_texts.flat).schema
    return replace(found, packed_schema=pack_schema(schema), partition_columns=tuple(keys))


def _partition_field(file: InputFile, key: str) -> pa.Field:
    return unpack_schema(file.table_schema).field(key) if file.table else pa.field(key, pa.string())


def whole_records(file: InputFile, found: Survey, options: ReadOptions, size: int) -> int:
    """How many of the file's records lie wholly within its first `size` decompressed bytes."""
    reader = reader_of(file.format)(file, found, found.schema, options)
    with closing(reader), errors_naming(file):
        return reader.records_within(size)


class RowReader:
    """Reads ranges of one file's records. Rising ranges decode the file only once."""

    def __init__(
        self, file: InputFile, survey: Survey, schema: pa.Schema, options: ReadOptions
    ) -> None:
        self._file, self._survey, self._schema, self._options = file, survey, schema, options
        self._reader = reader_of(file.format)(file, survey, schema, options)
        self._latest: tuple[int, Chunk] | None = None

    def __enter__(self) -> "RowReader":
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.close()

    def follow(self, survey: Survey) -> None:
        """Go on with another excerpt of the same file's survey."""
        self._survey = self._reader.found = survey

    def read(self, start: int, stop: int) -> Iterator[Chunk]:
        """Records [start, stop), in chunks of about 1 MiB."""
        stop = min(stop, self._survey.rows)
        while start < stop:
            first_row, chunk = self._chunk_holding(start)
            end = min(stop, first_row + chunk.rows)
            chunk = chunk.between(first_row, start, end)
            yield _with_used_values_only(chunk) if self._options.keeps_texts else chunk
            start = end

    def _chunk_holding(self, row: int) -> tuple[int, Chunk]:
        if self._latest and 0 <= row - self._latest[0] < self._latest[1].rows:
            return self._latest
        with errors_naming(self._file):
            first_row, chunk = self._reader.chunk_holding(row)
            if not 0 <= row - first_row < chunk.rows:
                raise changed_while_read()
            self._latest = first_row, self._settled(chunk)
        return self._latest

    def _settled(self, chunk: Chunk) -> Chunk:
        table = chunk.table
        if self._options.keeps_texts and len(table):
            table = chunk.row_texts.replaced_in(table, chunk.texts)  # binary ones are decoded
        folders = dict(self._file.partition)
        for key in self._survey.partition_columns:
            value = pa.scalar(folders.get(key), pa.string())
            table = table.append_column(key, pa.repeat(value, len(table)))
        if self._options.keep_columns is not None:
            # The settled schema may have more than is kept now, for the sake of earlier rows.
            kept = cut_to(table.schema, (path for path, _ in leaves(self._survey.schema)))
            table = conform(table, pa.schema(kept))
        table, texts = conform(table, self._schema), chunk.row_texts
        if self._options.reads_every_string:  # only now do all files have the same paths
            texts = RowTexts.of(table, find_text_paths(self._schema, self._options.text_columns))
        return dataclasses.replace(chunk, table=table, row_texts=texts)


def _with_used_values_only(chunk: Chunk) -> Chunk:
    """Parquet stores a dictionary whole, with the values of rows that were deleted long ago."""
    table = chunk.table
    holders = {path[0] for path, leaf in leaves(table.schema) if pa.types.is_dictionary(leaf.type)}
    for name in holders:
        column = with_leaves(table[name].combine_chunks(), without_unused_entries)
        table = table.set_column(table.schema.get_field_index(name), table.field(name), column)
    return dataclasses.replace(chunk, table=table)


@contextmanager
def errors_naming(file: InputFile) -> Iterator[None]:
    """Turn whatever goes wrong in reading into one of our errors that names the file."""

    def wordings(cause: str, error: Exception, remedy: str) -> tuple[str, str]:
        """A library's own message may quote the file, but the system's cannot."""
        whole = f"{file.path}: {cause} ({str(error).strip()}). {remedy}"
        is_from_system = isinstance(error, OSError) and error.errno
        return whole, whole if is_from_system else f"{file.path}: {cause}. {remedy}"

    try:
        yield
    except BatchnerError as error:
        raise type(error)(f"{file.path}: {error}", f"{file.path}: {error.sealed}") from None
    except UnicodeError as error:
        raise UsageError(*wordings("Cannot be decoded", error, ENCODING_REMEDY)) from None
    except MemoryError:
        raise BatchnerError(
            f"{file.path}: Its records do not fit in memory. Run with more, or split the file."
        ) from None
    except READ_ERRORS as error:
        remedy = "Run again once the file is whole and readable."
        raise BatchnerError(*wordings("Unreadable or cut short", error, remedy)) from None
