"""The columns that batchner adds."""

import pyarrow as pa

SPAN = pa.struct(
    [
        ("start", pa.int32()),
        ("end", pa.int32()),
        ("label", pa.string()),
        ("text", pa.string()),
        ("score", pa.float32()),
    ]
)
SPANS = pa.list_(SPAN)
NAMED_SPANS = pa.list_(pa.struct([*SPAN, ("name", pa.string())]))
WORDS_COLUMN = "words"


def entities_type(names: bool) -> pa.DataType:
    return NAMED_SPANS if names else SPANS
