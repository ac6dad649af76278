"""The rows that a trial draws: at random, and the same on every run and however parts are cut."""

import math
import random
from bisect import bisect_left
from collections.abc import Sequence

import pyarrow as pa

from batchner.corpus.records import Chunk
from batchner.corpus.row_texts import RowTexts


def drawn(chunk: Chunk, records: range, file_number: int, share: float) -> Chunk:
    """The chunk, which holds these `records` of a file, with only a share of its good rows."""
    # One from each run of 1/share records, which keeps the count close to the share.
    runs = range(math.floor(records.start * share), math.ceil(records.stop * share))
    chosen = {int((run + random.Random(f"{file_number} {run}").random()) / share) for run in runs}
    rejected = [reject.row for reject in chunk.rejects]
    good = sorted(record for record in chosen.difference(rejected) if record in records)
    rows = [record - records.start - bisect_left(rejected, record) for record in good]
    repaired = tuple(chosen.intersection(chunk.repaired_rows))
    table, texts = _with_rows(chunk, rows)
    return Chunk(table, texts, chunk.rejects, repaired)


def _with_rows(chunk: Chunk, rows: Sequence[int]) -> tuple[pa.Table, RowTexts]:
    # Arrow cannot take rows from every type. The copy lets go of the rest of the chunk.
    slices = [chunk.table.slice(0, 0), *(chunk.table.slice(row, 1) for row in rows)]
    table = pa.concat_tables(slices).combine_chunks()
    indices = pa.array(rows, pa.int64())
    columns = tuple(column.take(indices) for column in chunk.row_texts.columns)
    return table, RowTexts(chunk.row_texts.paths, columns)
