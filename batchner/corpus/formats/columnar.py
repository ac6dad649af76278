"""What Parquet and Arrow files share: declared types, and texts that may be any bytes."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.corpus.columns import TextPath, text_type
from batchner.corpus.formats.reader import ENCODING_REMEDY, too_long
from batchner.corpus.records import (
    BLOCK_BYTES,
    MAX_DOCUMENT_BYTES,
    MAX_NESTING,
    Block,
    Chunk,
    Reject,
    is_utf8,
)
from batchner.corpus.row_texts import RowTexts
from batchner.corpus.schema import map_fields
from batchner.corpus.widening import is_binary
from batchner.errors import UsageError


def checked_schema(stored: pa.Schema) -> pa.Schema:
    """Without the notes of the program that wrote it, which may quote the data."""
    for field in stored:
        if len(stored.get_all_field_indices(field.name)) > 1:
            raise UsageError(f"Two columns are named {field.name!r}. Rename one.")
        if _depth(field.type) >= MAX_NESTING:
            raise UsageError(
                f"Column {field.name!r} is nested more than {MAX_NESTING} levels deep. Flatten it."
            )
    return pa.schema(map_fields(f, pa.Field.remove_metadata).with_nullable(True) for f in stored)


def _depth(kind: pa.DataType) -> int:
    return max((1 + _depth(kind.field(index).type) for index in range(kind.num_fields)), default=0)


def even_blocks(first_row: int, rows: int, size: int, seekable: bool) -> Iterator[Block]:
    """Cut up rows that are stored together, and can only be read from the first."""
    count = min(rows, max(1, round(size / BLOCK_BYTES)))
    for index in range(count):
        yield Block(first_row + index * rows // count, size // count, seekable and not index)


def decoded_bytes(batch: pa.RecordBatch) -> int:
    return sum(map(_decoded_bytes, batch.columns))


def _decoded_bytes(column: pa.Array) -> int:
    """Dictionaries and views store a repeated value once, but it counts for each row."""
    if pa.types.is_dictionary(column.type):
        mean_size = column.dictionary.nbytes // max(len(column.dictionary), 1)
        return len(column) * (4 + mean_size)
    if len(column) and column.type in (pa.string_view(), pa.binary_view()):
        # A view has 16 bytes, and begins with its length.
        views = np.frombuffer(column.buffers()[1], np.uint32, 4 * len(column), 16 * column.offset)
        return views.nbytes + int(views[::4].sum())
    return column.get_total_buffer_size()


def without_unused_entries(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Every batch brings a whole dictionary along, which may be all the text."""
    for index, column in enumerate(batch.columns):
        kind = column.type
        if pa.types.is_dictionary(kind) and not kind.ordered and column.nbytes > BLOCK_BYTES:
            used = column.dictionary_decode().dictionary_encode().cast(kind)
            batch = batch.set_column(index, batch.field(index), used)
    return batch


def checked_chunk(
    table: pa.Table, paths: Sequence[TextPath], first_row: int, encoding: str
) -> Chunk:
    """A row with a text that is too long or cannot be decoded becomes a reject."""
    rejects: dict[int, Reject] = {}
    columns: list[pa.Array] = []
    for path in paths:
        texts = RowTexts.of(table, [path])
        codec = encoding if is_binary(text_type(table.schema, path)) else "utf-8"
        if is_utf8(codec) and _are_sound(texts.flat):
            columns += texts.columns
            continue
        decoded: list[str | None] = []
        raw_texts = texts.flat.view(pa.large_binary()).to_pylist()
        for index, raw in zip(texts.rows.tolist(), raw_texts, strict=True):
            try:
                decoded.append(_decode(raw, codec))
            except UsageError as problem:
                row = first_row + index
                rejects.setdefault(index, Reject(row, row + 1, str(problem), raw))
                decoded.append(None)
        columns += texts.nest(pa.array(decoded, pa.large_string()))
    if not rejects:
        return Chunk(table, RowTexts(tuple(paths), tuple(columns)))
    bad = sorted(rejects)
    starts = [0, *(index + 1 for index in bad)]
    runs = [slice(*edges) for edges in zip(starts, [*bad, len(table)], strict=True)]
    good = pa.concat_tables(table[run] for run in runs)  # view types cannot be filtered
    good_texts = tuple(pa.concat_arrays([column[run] for run in runs]) for column in columns)
    return Chunk(good, RowTexts(tuple(paths), good_texts), tuple(rejects[index] for index in bad))


def _are_sound(texts: pa.Array) -> bool:
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return (pc.max(pc.binary_length(texts)).as_py() or 0) <= MAX_DOCUMENT_BYTES


def _decode(raw: bytes | None, encoding: str) -> str | None:
    if raw is not None and len(raw) > MAX_DOCUMENT_BYTES:
        raise too_long("The text")
    try:
        return None if raw is None else raw.decode(encoding)
    except UnicodeDecodeError:
        raise UsageError(f"The text is not {encoding}. {ENCODING_REMEDY}") from None
