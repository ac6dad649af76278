from datetime import datetime

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchner.corpus.discover import find_inputs
from batchner.corpus.read import survey
from batchner.corpus.records import ReadOptions
from batchner.errors import BatchnerError, UsageError
from tests.corpus.reading import read

WRITERS = [pa.ipc.new_file, pa.ipc.new_stream]


def save(path, table, new_writer=pa.ipc.new_file, batch_rows=None):
    with new_writer(path, table.schema) as writer:
        writer.write_table(table, batch_rows)
    return path


@pytest.mark.parametrize("new_writer", WRITERS)
@pytest.mark.parametrize("batch_rows", [1, 40, None])
def test_columns_keep_their_values_and_types(tmp_path, small_blocks, new_writer, batch_rows):
    texts = ["Malmö", None, ""] * 30
    table = pa.table(
        {
            "text": pa.array(texts).dictionary_encode(),
            "tags": pa.array([["a"], None] * 45, pa.large_list(pa.string())),
            "until": [datetime(9999, 1, 1)] * 90,
        }
    )
    result = read(save(tmp_path / "a.arrow", table, new_writer, batch_rows), step=11)
    assert result.texts == texts
    assert result.table.schema == table.schema
    assert result.table.to_pylist() == table.to_pylist()


@pytest.mark.parametrize("new_writer", WRITERS)
def test_a_truncated_file_is_worth_a_retry(tmp_path, new_writer):
    path = save(tmp_path / "a.arrow", pa.table({"text": ["Lyon"] * 50}), new_writer)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(BatchnerError, match="cut short"):
        read(path)


def test_a_type_that_parquet_lacks_is_refused_unless_it_is_left_out(tmp_path):
    spans = pa.array([(1, 2, 3)], pa.month_day_nano_interval())
    path = save(tmp_path / "a.feather", pa.table({"text": ["Lyon"], "span": spans}))
    with pytest.raises(UsageError, match=r"'span'.*--keep-columns"):
        read(path)
    assert read(path, keep_columns=("text",)).texts == ["Lyon"]


def test_views_of_one_blob_count_for_each_row(tmp_path):
    frame = pl.DataFrame({"text": ["x" * 50_000]})[[0] * 200]
    frame.write_ipc(tmp_path / "a.arrow", compat_level=pl.CompatLevel.newest())
    assert (tmp_path / "a.arrow").stat().st_size < 100_000
    [file] = find_inputs([str(tmp_path / "a.arrow")]).files
    assert len(survey(file, ReadOptions()).blocks) == 10


def written(table):
    """Parquet's writer cuts up a column of over a thousand rows, which not every type allows."""
    pq.write_table(table, sink := pa.BufferOutputStream())
    return pq.read_table(pa.BufferReader(sink.getvalue()))


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["Nice", "Lyon"])])
def test_the_strings_of_polars_can_be_written_wherever_they_stand(tmp_path, kind):
    row = {"text": "Lyon", "list": ["Nice"], "array": ["Nice"], "chat": [{"content": "Nice"}]}
    schema = {
        "text": kind,
        "list": pl.List(kind),
        "array": pl.Array(kind, 1),
        "chat": pl.List(pl.Struct({"content": kind})),
    }
    pl.DataFrame([row] * 2000, schema).write_ipc(tmp_path / "a.arrow")
    result = read(tmp_path, text_columns=("text", "chat[].content"))
    assert result.texts == ["Lyon", "Nice"] * 2000
    assert written(result.table).to_pylist() == [row] * 2000
    save(tmp_path / "b.arrow", pa.Table.from_pylist([row]).drop_columns("array"))
    assert written(read(tmp_path).table).to_pylist()[-2:] == [row, row | {"array": None}]


def test_the_bins_of_pandas_are_written_as_their_bounds(tmp_path):
    bins = pa.DictionaryArray.from_arrays([0], [{"left": 0, "right": 2}])
    table = pa.table({"text": ["Lyon"], "bin": bins})
    assert written(read(save(tmp_path / "a.arrow", table)).table).to_pylist() == table.to_pylist()


def test_a_type_that_pyarrow_lacks_is_not_worth_a_retry(tmp_path):
    frame = pl.DataFrame({"text": ["Lyon"], "n": pl.Series([1], dtype=pl.Int128)})
    frame.write_ipc(tmp_path / "a.arrow")
    with pytest.raises(UsageError, match="Int128"):
        read(tmp_path)
