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
WORDS_COLUMN = "words"
