import json
from decimal import Decimal
from random import Random

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchner.corpus.column_paths import find_text_paths
from batchner.corpus.discover import find_inputs
from batchner.corpus.read import RowReader, survey
from batchner.corpus.records import ReadOptions
from batchner.corpus.schema import conform, settle
from batchner.errors import UsageError
from tests.corpus.random_records import random_records
from tests.corpus.reading import as_json, jsonl, read, without_nulls, write


def surveyed(path, records):
    [file] = find_inputs([str(write(path, jsonl(records)))]).files
    return file, survey(file, ReadOptions())


def schema_of(folder, *values):
    return surveyed(folder / "a.jsonl", [{"text": "a", "v": value} for value in values])[1].schema


def test_files_read_together_lose_nothing(tmp_path):
    for seed in range(60):
        random = Random(seed)
        files = [random_records(random, 10) for _ in range(3)]
        schemas = [
            surveyed(tmp_path / f"{n}.jsonl", rows)[1].schema for n, rows in enumerate(files)
        ]
        expected = [without_nulls(record) for rows in files for record in rows]
        assert as_json(read(tmp_path).table) == expected, seed
        schema = settle(None, schemas)[0]
        again, conflicts = settle(schema, schemas)
        assert again.equals(schema, check_metadata=True), seed
        assert conflicts == {}, seed


def test_stored_rows_survive_every_widening(tmp_path):
    for seed in range(60):
        random = Random(seed)
        stored, table, expected = None, pa.table({}), []
        for _ in range(5):
            records = random_records(random, 3)
            file, found = surveyed(tmp_path / "a.jsonl", records)
            schema, conflicts = settle(stored, [found.schema])
            if conflicts:
                assert schema.equals(stored, check_metadata=True), seed
                continue
            with RowReader(file, found, schema, ReadOptions()) as reader:
                [chunk] = reader.read(0, 3)
            pq.write_table(
                pa.concat_tables([conform(table, schema), chunk.table]), tmp_path / "part"
            )
            table = pq.ParquetFile(tmp_path / "part").read()
            stored = pa.ipc.read_schema(schema.serialize())
            expected += without_nulls(records)
            assert as_json(table) == expected, seed


@pytest.mark.parametrize(
    ("old", "new", "fits"),
    [
        (None, "a", True),
        (1, 0.5, True),
        (1, 2**63, True),
        ({"a": 1}, {"b": "c"}, True),
        ({}, 7, True),
        (2**60, 0.5, False),
        (1, "a", False),
        ({"a": [1]}, {"a": [True]}, False),
    ],
)
def test_a_stored_column_only_widens(tmp_path, old, new, fits):
    stored = settle(None, [schema_of(tmp_path, old)])[0]
    conflicts = settle(stored, [schema_of(tmp_path, old), schema_of(tmp_path, new)])[1]
    assert list(conflicts) == ([] if fits else [1])
    assert all("column 'v" in reason for reason in conflicts.values())


@pytest.mark.parametrize(
    ("old", "new", "settled"),
    [
        (pa.array([1], pa.int8()), pa.uint8(), pa.int16()),
        (pa.array([-1]), pa.uint64(), pa.decimal128(38, 0)),
        (pa.array([1], pa.int32()), pa.float32(), pa.float64()),
        (pa.array([Decimal("1.25")]), pa.decimal128(5, 1), pa.decimal128(6, 2)),
        (pa.array(["a"]).dictionary_encode(), pa.string_view(), pa.large_string()),
        (pa.array(["a"], pa.string_view()), pa.string(), pa.large_string()),
        (pa.array([[1]]), pa.large_list(pa.int8()), pa.large_list(pa.int64())),
        (pa.array([1], pa.timestamp("ms")), pa.timestamp("us"), pa.timestamp("us")),
        (pa.array([1]), pa.float64(), None),
        (pa.array([1]), pa.string(), None),
        (pa.array([1], pa.timestamp("ms")), pa.timestamp("ms", "UTC"), None),
    ],
)
def test_declared_types_widen_only_where_exact(old, new, settled):
    table = pa.table({"v": old})
    schema, conflicts = settle(None, [table.schema, pa.schema([("v", new), ("w", new)])])
    if settled is None:
        assert (schema, list(conflicts)) == (table.schema, [1])
    else:
        assert schema.field("v").type == settled
        assert conform(table, schema).to_pydict() == {"v": old.to_pylist(), "w": [None]}


def test_a_column_spelled_differently_in_each_file_is_one_column(tmp_path):
    write(tmp_path / "a.jsonl", jsonl([{"Text": "a"}]))
    write(tmp_path / "b.csv", "TEXT\nb\n")
    write(tmp_path / "c.jsonl", jsonl([{"text": "c"}]))
    result = read(tmp_path, text_columns=("Text",))
    assert result.table.to_pydict() == {"Text": ["a", "b", "c"]}
    assert result.texts == ["a", "b", "c"]


def test_a_spelling_that_could_mean_two_columns_is_a_conflict():
    stored = pa.schema([("id", pa.int64()), ("ID", pa.int64())])
    assert "letter case" in settle(stored, [pa.schema([("Id", pa.int64())])])[1][0]


def test_the_text_column_is_never_guessed():
    schema = pa.schema([("TEXT", pa.string()), ("page", pa.struct([("Body", pa.string())]))])
    assert find_text_paths(schema, ()) == (("TEXT",),)
    assert find_text_paths(schema, ["page.body"]) == (("page", "Body"),)
    with pytest.raises(UsageError, match=r"the columns are 'page\.Body'"):
        find_text_paths(schema.remove(0), ())


@pytest.mark.parametrize(
    "awkward",
    [
        {"none": None, "lists": [[], [None]], "inner": {"none": None}},
        {"empty": {}, "inner": {"empty": {}}, "list": [{}]},
        {"id": 1, "ID": "a", "inner": {"key": 1, "Key": 2}},
        {"": 1, "inner": {"": 2}},
        {"hash": 2**64 - 1, "huge": -(10**30)},
        {"lists": json.loads("[" * 31 + "1" + "]" * 31)},
        {"objects": json.loads('{"a":' * 31 + "1" + "}" * 31)},
    ],
    ids=lambda record: "-".join(record),
)
def test_parts_open_as_one_table_everywhere(tmp_path, awkward):
    records = [{"text": "a"}, {"text": "b", **awkward}]
    table = read(write(tmp_path / "a.jsonl", jsonl(records))).table
    parts = tmp_path / "parts"
    parts.mkdir()
    for index in range(2):
        pq.write_table(table.slice(index, 1), parts / f"{index}.parquet")
    assert as_json(pq.read_table(parts)) == without_nulls(records)
    assert pl.read_parquet(parts).shape == table.shape
    assert pd.read_parquet(parts).shape == table.shape
    rows = duckdb.sql(f"select * from '{parts}/*.parquet'").fetchall()
    assert (len(rows), len(rows[0])) == table.shape


def test_nested_nulls_survive_the_widening_of_their_neighbours():
    table = pa.table({"v": [{"n": 1, "none": [None] * 3}]})
    wider = pa.struct({"n": pa.float64(), "none": pa.list_(pa.null())})
    assert conform(table, pa.schema({"v": wider})).to_pylist() == table.to_pylist()
