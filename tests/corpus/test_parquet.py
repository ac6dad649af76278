from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchner.corpus.discover import find_inputs
from batchner.corpus.read import RowReader, survey
from batchner.corpus.records import BLOCK_BYTES, ReadOptions
from batchner.errors import UsageError
from tests.corpus.reading import read

TEXT_TYPES = [
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
    pa.dictionary(pa.int32(), pa.string()),
]


@pytest.mark.parametrize("kind", TEXT_TYPES, ids=str)
def test_columns_keep_their_values_and_types(tmp_path, small_blocks, kind):
    texts = ["Malmö", None, ""] * 30
    table = pa.table(
        {
            "text": pa.array(texts).cast(kind),
            "a.b": pa.array(range(90), pa.int8()),
            "a": [{"b": [Decimal("1.50")], "c": None}] * 90,
            "pairs": pa.array([[("k", 1)]] * 90, pa.map_(pa.string(), pa.int32())),
            "at": pa.array(range(90), pa.timestamp("ns", "Europe/Paris")),
        }
    )
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=37)
    result = read(tmp_path, step=11)
    assert result.texts == texts
    assert result.table.schema == table.schema
    assert result.table.drop_columns("text").equals(table.drop_columns("text"))
    assert read(tmp_path, keep_columns=("a.b",)).table.equals(table.select(["a.b"]))


def test_nested_text_is_null_where_its_parent_is(tmp_path):
    pq.write_table(pa.table({"page": [{"Body": "Lyon"}, None]}), tmp_path / "a.parquet")
    assert read(tmp_path, text_columns=("page.body",)).texts == ["Lyon", None]


def test_binary_text_that_is_not_utf8_is_rejected_or_decoded(tmp_path):
    table = pa.table({"text": [b"Lyon", b"Malm\xf6", b"Nice"], "id": [1, 2, 3]})
    pq.write_table(table, tmp_path / "a.parquet")
    result = read(tmp_path)
    assert result.table["id"].to_pylist() == [1, 3]
    assert [(reject.row, reject.raw) for reject in result.rejects] == [(1, b"Malm\xf6")]
    assert read(tmp_path, encoding="cp1252").texts == ["Lyon", "Malmö", "Nice"]


def test_a_text_past_the_limit_is_a_reject(tmp_path, small_limit):
    pq.write_table(pa.table({"text": ["Lyon", "b" * 1001, None]}), tmp_path / "a.parquet")
    result = read(tmp_path)
    assert result.texts == ["Lyon", None]
    assert [(r.line, "limit of 64 MiB" in r.reason) for r in result.rejects] == [(2, True)]


@pytest.mark.parametrize(
    "times",
    [
        pa.array([datetime(2030, 12, 31), None]),
        pa.array([datetime(9999, 12, 31), datetime(2030, 1, 1, microsecond=1)]),
        pa.array([1, 2], pa.timestamp("ns")),
    ],
)
def test_int96_times_become_microseconds_unless_they_are_finer(tmp_path, times):
    table = pa.table({"text": ["a", "b"], "until": times})
    pq.write_table(
        table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert read(tmp_path).table["until"].equals(table["until"])


@pytest.mark.parametrize("nest", [lambda blobs: blobs, lambda blobs: [[{"b": b}] for b in blobs]])
def test_blocks_count_repeated_values_in_any_kept_column(tmp_path, nest):
    blobs = [b""] * 100 + [bytes([n % 3]) * 20_000 for n in range(500)]
    pq.write_table(pa.table({"text": ["a"] * 600, "blob": nest(blobs)}), tmp_path / "a.parquet")
    [file] = find_inputs([str(tmp_path)]).files
    blocks = survey(file, ReadOptions()).blocks
    assert sum(block.size for block in blocks) == pytest.approx(10_000_000, rel=0.01)
    assert len(survey(file, ReadOptions(keep_columns=())).blocks) == 1


def test_only_the_row_groups_that_are_asked_for_are_read(tmp_path, small_blocks):
    texts = [f"Row {index} is from Lyon." for index in range(300)]
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": texts}), path, row_group_size=100)
    [file] = find_inputs([str(path)]).files
    found = survey(file, ReadOptions())
    assert [block.first_row for block in found.blocks if block.seekable] == [0, 100, 200]
    content = bytearray(path.read_bytes())
    for group in (0, 2):
        column = pq.read_metadata(path).row_group(group).column(0)
        start, size = column.dictionary_page_offset, column.total_compressed_size
        content[start : start + size] = b"\xff" * size
    path.write_bytes(content)
    with RowReader(file, found.excerpt(100, 200), found.schema, ReadOptions()) as reader:
        assert [t for c in reader.read(100, 200) for t in c.texts.to_pylist()] == texts[100:200]


def test_a_row_group_that_expands_greatly_comes_in_small_chunks(tmp_path):
    repeated = pa.DictionaryArray.from_arrays([0] * 3000, ["Lyon " * 4000])
    pq.write_table(pa.table({"text": repeated}), tmp_path / "a.parquet", store_schema=False)
    [file], options = find_inputs([str(tmp_path)]).files, ReadOptions()
    found = survey(file, options)
    with RowReader(file, found, found.schema, options) as reader:
        sizes = [chunk.texts.nbytes for chunk in reader.read(0, 3000)]
    assert sum(sizes) >= 60_000_000
    assert sum(block.size for block in found.blocks) == pytest.approx(60_000_000, rel=0.01)
    assert BLOCK_BYTES / 2 < max(sizes) < 2 * BLOCK_BYTES


def test_text_of_another_type_is_refused(tmp_path):
    pq.write_table(pa.table({"text": [1]}), tmp_path / "a.parquet")
    with pytest.raises(UsageError, match="holds int64"):
        read(tmp_path)


def test_a_chunk_holds_only_its_share_of_a_large_dictionary(tmp_path, small_blocks):
    texts = [f"Row {index} is from Lyon." for index in range(500)]
    pq.write_table(pa.table({"text": pa.array(texts).dictionary_encode()}), tmp_path / "a.parquet")
    column = read(tmp_path).table["text"]
    assert column.to_pylist() == texts
    assert sum(len(chunk.dictionary) for chunk in column.chunks) == 500


def test_dictionary_text_is_read_in_bounded_memory(tmp_path):
    texts = [f"{index:06d}" * 200 for index in range(40_000)]
    starts = range(0, len(texts), 500)
    column = pa.chunked_array(pa.array(texts[at : at + 500]).dictionary_encode() for at in starts)
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet")
    file, options = find_inputs([str(tmp_path)]).files[0], ReadOptions()
    found, before = survey(file, options), pa.total_allocated_bytes()
    with RowReader(file, found, found.schema, options) as reader:
        peak = max(pa.total_allocated_bytes() for _ in reader.read(0, found.rows))
    assert peak - before < column.nbytes / 3
