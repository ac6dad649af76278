"""Survey a file once, then read any range of its records in the settled schema."""

import codecs
import dataclasses
from collections.abc import Iterator
from contextlib import closing, contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from batchner.corpus.columns import TextColumnError, spellings, text_fields
from batchner.corpus.formats.arrow_reader import ArrowReader, open_batches
from batchner.corpus.formats.csv_reader import CsvReader
from batchner.corpus.formats.json_reader import JsonReader
from batchner.corpus.formats.parquet_reader import ParquetReader
from batchner.corpus.formats.reader import ENCODING_REMEDY, FormatReader, changed_while_read
from batchner.corpus.formats.stream import BlockReader
from batchner.corpus.formats.text_reader import TextReader
from batchner.corpus.input_file import READ_ERRORS, InputFile
from batchner.corpus.records import (
    BLOCK_BYTES,
    NO_RECORDS,
    Chunk,
    ReadOptions,
    Survey,
    is_utf8,
    pack_schema,
    unpack_schema,
)
from batchner.corpus.row_texts import RowTexts
from batchner.corpus.schema import conform
from batchner.errors import BatchnerError, UsageError

_READERS: dict[str, type[FormatReader]] = {
    "jsonl": JsonReader,
    "json": JsonReader,
    "csv": CsvReader,
    "tsv": CsvReader,
    "parquet": ParquetReader,
    "arrow": ArrowReader,
    "text": TextReader,
}


def survey(file: InputFile, options: ReadOptions, dialect: str = "") -> Survey:
    """Count the records and find their schema.

    With the `dialect` of an earlier survey of the file, its records keep their numbers.

    Raises UsageError for a file that is unusable as it stands, and BatchnerError for one that is
    cut short or unreadable.
    """
    with errors_naming(file, options.is_private):
        found = _READERS[file.format].survey(file, options, dialect)
    if not found.rows:
        return NO_RECORDS
    if options.keep_columns is None and not file.partition and not options.is_private:
        return found
    schema = found.schema
    # A column in the file outranks a folder of the same name.
    keys = [key for key, _ in file.partition if not spellings(schema.names, key)]
    texts = {}
    if options.is_private and found.text_paths:
        empty = schema.empty_table()
        none = RowTexts.of(empty, found.text_paths)
        schema = none.replaced_in(empty, none.flat).schema
        texts = {field.name: field for field in text_fields(found.text_paths)}
    fields = [
        field if options.keeps(field.name) else texts[field.name]
        for field in [*schema, *(_partition_field(file, key) for key in keys)]
        if options.keeps(field.name) or field.name in texts
    ]
    packed = pack_schema(pa.schema(fields))
    return replace(found, packed_schema=packed, partition_columns=tuple(keys))


def _partition_field(file: InputFile, key: str) -> pa.Field:
    return unpack_schema(file.table_schema).field(key) if file.table else pa.field(key, pa.string())


def whole_records(file: InputFile, found: Survey, options: ReadOptions, size: int) -> int:
    """How many of the file's records lie wholly within its first `size` decompressed bytes."""
    with closing(_READERS[file.format](file, found, found.schema, options)) as reader:
        if not isinstance(reader, BlockReader):
            return found.rows
        with errors_naming(file, options.is_private):
            return reader.records_within(_utf8_size(file, options.encoding, size))


def _utf8_size(file: InputFile, encoding: str, size: int) -> int:
    if is_utf8(encoding):
        return size
    decoder, utf8_size = codecs.getincrementaldecoder(encoding)(), 0
    with file.open() as stream:
        while data := stream.read(min(size, BLOCK_BYTES)):
            size -= len(data)
            utf8_size += len(decoder.decode(data).encode())
    return utf8_size


def read_table(file: InputFile) -> pa.Table:
    """A whole Parquet or Arrow file as it is stored, with its schema's metadata."""
    if file.format == "arrow":
        with open_batches(file) as (schema, batches):
            return pa.Table.from_batches(batches, schema)
    with file.open_raw() as raw:
        return pq.ParquetFile(raw).read()


class RowReader:
    """Reads ranges of one file's records. Rising ranges decode the file only once."""

    def __init__(
        self, file: InputFile, survey: Survey, schema: pa.Schema, options: ReadOptions
    ) -> None:
        self._file, self._survey, self._schema, self._options = file, survey, schema, options
        self._reader = _READERS[file.format](file, survey, schema, options)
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
            yield chunk.between(first_row, start, end)
            start = end

    def _chunk_holding(self, row: int) -> tuple[int, Chunk]:
        if self._latest and 0 <= row - self._latest[0] < self._latest[1].rows:
            return self._latest
        with errors_naming(self._file, self._options.is_private):
            first_row, chunk = self._reader.chunk_holding(row)
            if not 0 <= row - first_row < chunk.rows:
                raise changed_while_read()
            self._latest = first_row, self._settled(chunk)
        return self._latest

    def _settled(self, chunk: Chunk) -> Chunk:
        table, rejects = chunk.table, chunk.rejects
        if self._options.is_private:
            rejects = tuple(replace(reject, raw=b"") for reject in rejects)
            if len(table):  # binary texts become the strings that they were decoded to
                table = chunk.row_texts.replaced_in(table, chunk.texts)
        folders = dict(self._file.partition)
        for key in self._survey.partition_columns:
            value = pa.scalar(folders.get(key), pa.string())
            table = table.append_column(key, pa.repeat(value, len(table)))
        table = conform(self._kept(table), self._schema)
        return dataclasses.replace(chunk, table=table, rejects=rejects)

    def _kept(self, table: pa.Table) -> pa.Table:
        """The settled schema may have more than is kept now, for the sake of earlier rows."""
        kept = table.select(list(filter(self._options.keeps, table.column_names)))
        if self._options.is_private:
            for field in text_fields(self._survey.text_paths):
                if not self._options.keeps(field.name):
                    kept = kept.append_column(field, table[field.name].cast(field.type))
        return kept


@contextmanager
def errors_naming(file: InputFile, is_private: bool = False) -> Iterator[None]:
    """Turn whatever goes wrong in reading into one of our errors that names the file.

    A private error leaves out whatever might quote the file, such as a library's own message.
    """

    def detail(error: Exception) -> str:
        is_from_system = isinstance(error, OSError) and error.errno
        return "" if is_private and not is_from_system else f" ({str(error).strip()})"

    try:
        yield
    except TextColumnError as error:
        raise UsageError(f"{file.path}: {error.without_data if is_private else error}") from None
    except BatchnerError as error:
        raise type(error)(f"{file.path}: {error}") from None
    except UnicodeError as error:
        cause = f"Cannot be decoded{detail(error)}"
        raise UsageError(f"{file.path}: {cause}. {ENCODING_REMEDY}") from None
    except MemoryError:
        raise BatchnerError(
            f"{file.path}: Its records do not fit in memory. Run with more, or split the file."
        ) from None
    except READ_ERRORS as error:
        raise BatchnerError(
            f"{file.path}: Unreadable or cut short{detail(error)}. "
            "Run again once the file is whole and readable."
        ) from None
