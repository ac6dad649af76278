"""Reading a column that was written with Arrow's dictionary type as plain values.

Arrow restores the type from a note in the footer, with no option against it. It then gathers every
distinct value of a row group, and copies them all into each batch.
"""

import base64

import pyarrow as pa
import pyarrow.parquet as pq

_ARROW_NOTE = b"ARROW:schema"


def with_plain_column(parquet: pq.ParquetFile, name: str) -> pq.FileMetaData:
    """The file's footer, changed to say that this column holds its dictionary's values."""
    schema, metadata = parquet.schema_arrow, parquet.metadata
    field = schema.field(name)
    if not pa.types.is_dictionary(field.type) or field.type.ordered:
        return metadata
    old_note = metadata.metadata[_ARROW_NOTE]
    noted = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(old_note)))
    noted = noted.set(schema.get_field_index(name), field.with_type(field.type.value_type))
    new_note = base64.b64encode(noted.serialize())
    metadata.write_metadata_file(sink := pa.BufferOutputStream())
    # Between the two magic numbers lie the footer and its length.
    footer = sink.getvalue().to_pybytes()[4:-8].replace(_thrift(old_note), _thrift(new_note))
    return pq.read_metadata(
        pa.py_buffer(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    )


def _thrift(text: bytes) -> bytes:
    """A string as Thrift stores it: after its length, in groups of seven bits."""
    size, prefix = len(text), bytearray()
    while size >= 128:
        prefix.append(size & 127 | 128)
        size >>= 7
    return bytes([*prefix, size]) + text
