"""A caller's texts, as buffers of Arrow strings."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.corpus.formats.json_records import without_surrogates
from batchner.errors import UsageError
from batchner.options import BUFFER_BYTES


def as_strings(texts: Any) -> pa.Array:
    if isinstance(texts, str | bytes):
        raise UsageError("Expected a list of texts and got one text. Pass [text].")
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise UsageError(
            "Expected a list of texts and got a table. Pass its text column, or call "
            "annotator(table)."
        )
    try:
        texts = array_of(texts)
        kind = getattr(texts.type, "value_type", texts.type)
        if kind not in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
            raise TypeError(f"these are {texts.type}")
        if pa.types.is_dictionary(texts.type):
            # Arrow cannot pick from string views, of which Polars makes its categories.
            texts = texts.cast(pa.dictionary(pa.int64(), pa.large_string()))
        texts = texts.cast(pa.large_string())
    except (pa.ArrowException, TypeError) as error:
        raise UsageError(f"Each text must be a string or None: {error}.") from None
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def array_of(values: Any) -> pa.Array | pa.ChunkedArray:
    """Half a surrogate pair becomes U+FFFD, as in a file that the command reads."""
    if isinstance(values, pa.Array):
        return values
    try:
        if hasattr(values, "__arrow_c_stream__"):
            return pa.chunked_array(values)
        values = list(values)
        return pa.array(values, from_pandas=True)
    except UnicodeError:
        return pa.array(_repaired(list(values)), from_pandas=True)


def _repaired(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_repaired, value))
    if isinstance(value, dict):
        return {_repaired(key): _repaired(each) for key, each in value.items()}
    return without_surrogates(value) if isinstance(value, str) else value


def split_into_buffers(texts: pa.Array, size: int = BUFFER_BYTES) -> Iterator[pa.Array]:
    return (texts[rows] for rows in buffer_slices(_sizes(texts), size))


def buffers_of_documents(texts: pa.Array, documents: np.ndarray, size: int) -> list[slice]:
    """The texts of one document stay together."""
    is_last = np.diff(documents, append=-1) != 0
    sizes = np.zeros(len(texts), np.int64)
    sizes[is_last] = np.diff(np.cumsum(_sizes(texts))[is_last], prepend=0)
    return buffer_slices(sizes, size)


def buffer_slices(sizes: np.ndarray, size: int) -> list[slice]:
    """Runs of items that add up to about `size`."""
    firsts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // size, prepend=-1))
    return [slice(first, end) for first, end in pairwise([*firsts.tolist(), len(sizes)])]


def _sizes(texts: pa.Array) -> np.ndarray:
    return pc.binary_length(texts).fill_null(0).to_numpy() + 1
