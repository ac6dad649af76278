"""Delta tables and saved datasets, whose folders also hold stale files."""

import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, convert_to_deltalake, write_deltalake

from batchner.corpus.discover import find_inputs
from batchner.corpus.read import survey
from batchner.corpus.records import ReadOptions
from batchner.corpus.schema import settle
from batchner.errors import BatchnerError, UsageError
from tests.corpus.reading import read, write


@pytest.fixture
def root(tmp_path):
    """A table with the texts "new" in 2030 and "c" in 2031."""
    path = tmp_path / "lake" / "notes"
    rows = pa.table({"id": [1, 2, 3], "text": ["a", "b", "c"], "year": [2030, 2030, 2031]})
    write_deltalake(path, rows, partition_by=["year"])
    DeltaTable(path).delete("id = 1")
    DeltaTable(path).update(new_values={"text": "new"}, predicate="id = 2")
    return path


def commit(root, *actions):
    name = f"{DeltaTable(root).version() + 1:020}.json"
    write(root / "_delta_log" / name, "\n".join(map(json.dumps, actions)))


def protocol(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}}


def first_action(root, kind):
    lines = (root / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return [action[kind] for action in map(json.loads, lines) if kind in action]


@pytest.mark.parametrize("pattern", ["notes", "", "*", "**/*.parquet", "notes/*/*", "notes/y*"])
def test_only_current_rows_are_read_however_the_table_is_reached(root, pattern):
    assert read(root.parent / pattern).table.to_pylist() == [
        {"id": 2, "text": "new", "year": 2030},
        {"id": 3, "text": "c", "year": 2031},
    ]


def test_a_partition_or_its_files_may_be_named(root):
    assert read(root / "year=2030").texts == ["new"]
    listing = find_inputs(list(map(str, (root / "year=2030").iterdir())))
    assert (len(listing.files), len(listing.passed_over)) == (1, 2)
    current = {f"{root}/{path}" for path in listing.tables[str(root)].files}
    assert current == set(DeltaTable(root).file_uris())


def test_partition_values_keep_their_types(tmp_path):
    values = {
        "day": date(2030, 1, 2),
        "at": datetime(2030, 1, 2, 3, 4, 5, 6, UTC),
        "open": True,
        "price": Decimal("1.50"),
        "city": "Sète / 50% a+b",
    }
    table = pa.Table.from_pylist([{"text": "a", **values}, {"text": "b"}])
    write_deltalake(tmp_path / "a b%20c", table, partition_by=list(values))
    assert read(tmp_path).table.sort_by("text").to_pylist() == table.to_pylist()


def test_files_from_before_a_column_was_added_have_nulls_there(root):
    rows = pa.table({"id": [4], "title": ["d"], "year": [2032]})
    write_deltalake(root, rows, mode="append", schema_mode="merge")
    assert read(root, text_columns=("title",), keep_columns=()).texts == [None, None, "d"]
    assert read(root).texts == ["new", "c", None]


def test_sparks_times_take_the_tables_type_unless_an_output_has_those_of_the_files(tmp_path):
    table = pa.table({"text": ["a"], "at": [datetime(2030, 1, 2, tzinfo=UTC)], "year": [2030]})
    write_deltalake(tmp_path, table, partition_by=["year"])
    [path] = DeltaTable(tmp_path).file_uris()
    rows = table.drop_columns("year")
    pq.write_table(rows, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(tmp_path).table.to_pylist() == table.to_pylist()
    stored = pa.schema({"text": pa.string(), "at": pa.timestamp("ns"), "year": pa.string()})
    found = survey(find_inputs([str(tmp_path)]).files[0], ReadOptions())
    assert settle(stored, [found.schema]) == (stored, {})


def test_an_emptied_table_is_still_listed(root):
    DeltaTable(root).delete()
    listing = find_inputs([str(root)], may_be_empty=True)
    assert (listing.files, listing.tables[str(root)].files) == ([], frozenset())


def test_a_missing_file_is_a_failure(root):
    [path] = (root / "year=2031").iterdir()
    path.unlink()
    assert list(find_inputs([str(root)]).failures) == [str(path)]


def test_deletion_vectors_are_refused_once_a_file_has_one(root):
    commit(root, protocol("deletionVectors"))
    assert read(root).texts == ["new", "c"]
    [add] = (each for each in first_action(root, "add") if "2031" in each["path"])
    vector = {
        "storageType": "i",
        "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000005c8Xg00000",
        "sizeInBytes": 34,
        "cardinality": 1,
    }
    removal = {"path": add["path"], "dataChange": True}
    commit(root, {"remove": removal}, {"add": add | {"deletionVector": vector}})
    with pytest.raises(UsageError, match=r"deletion vectors.*REORG"):
        read(root)


def test_column_mapping_is_refused(tmp_path):
    configuration = {"delta.columnMapping.mode": "name"}
    write_deltalake(tmp_path, pa.table({"text": ["a"]}), configuration=configuration)
    with pytest.raises(UsageError, match="column mapping"):
        read(tmp_path)


def test_an_unknown_feature_is_refused_by_name(root):
    commit(root, protocol("timeTravelToTheFuture"))
    with pytest.raises(UsageError, match="timeTravelToTheFuture"):
        read(root)


def test_a_damaged_log_is_not_taken_for_an_empty_table(root):
    write(root.parent / "a.txt", "a")
    write(root / "_delta_log" / f"{1:020}.json", "{broken")
    listing = find_inputs([str(root.parent)])
    assert ([file.name for file in listing.files], listing.tables) == (["a.txt"], {})
    assert type(listing.failures[str(root)]) is BatchnerError


def test_without_deltalake_the_extra_is_named(root, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(UsageError, match=r"batchner\[delta\]"):
        read(root)


@pytest.mark.parametrize(
    ("marker", "name"),
    [("metadata/00001-9f3c.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
@pytest.mark.parametrize("pattern", ["", "notes/data", "*/data/*.parquet"])
def test_other_table_formats_are_refused_by_name(tmp_path, marker, name, pattern):
    write(tmp_path / "notes" / marker, "{}")
    write(tmp_path / "notes/data/a.parquet", "")
    with pytest.raises(UsageError, match=f"notes: {name} tables are not read"):
        read(tmp_path / pattern)


@pytest.mark.parametrize("pattern", ["", "*/*"])
def test_a_saved_dataset_is_read_without_old_shards_and_caches(tmp_path, pattern):
    def split(*texts):
        return datasets.Dataset.from_dict({"text": texts})

    split("old", "old", "old").save_to_disk(tmp_path / "train", num_shards=3)
    splits = datasets.DatasetDict(test=split("a", "b"), train=split("c", "d"))
    splits.save_to_disk(tmp_path, num_shards={"test": 1, "train": 2})
    datasets.load_from_disk(tmp_path).map(lambda row: {"text": "cached"})
    assert read(tmp_path / pattern).table.to_pydict() == {"text": ["a", "b", "c", "d"]}


@pytest.mark.parametrize("pattern", ["", "*"])
def test_a_file_of_another_format_in_a_tables_folder_is_read_too(root, pattern):
    write(root / "more.csv", "text\nd\n")
    assert sorted(read(root / pattern).texts) == ["c", "d", "new"]


def test_a_file_may_spell_its_columns_in_another_case_than_the_log(tmp_path):
    row = {"text": "Lyon", "page": {"body": "Nice"}, "until": datetime(9999, 1, 1)}
    write_deltalake(tmp_path, pa.Table.from_pylist([row]))
    respelled = {"Text": "Lyon", "Page": {"Body": "Nice"}, "UNTIL": row["until"]}
    pq.write_table(pa.Table.from_pylist([respelled]), DeltaTable(tmp_path).file_uris()[0])
    result = read(tmp_path, text_columns=("text", "page.body"))
    assert (result.texts, result.table.to_pylist()) == (["Lyon", "Nice"], [row])


def test_a_converted_table_has_the_microseconds_of_its_log(tmp_path):
    times = pa.array([1_000_001_999], pa.timestamp("ns"))
    pq.write_table(pa.table({"text": ["a"], "at": times}), tmp_path / "a.parquet")
    convert_to_deltalake(tmp_path)
    assert read(tmp_path).table["at"].cast(pa.int64()).to_pylist() == [1_000_001]


def test_features_that_are_listed_but_not_used_do_no_harm(root):
    commit(root, protocol("typeWidening", "deletionVectors"))
    assert read(root).texts == ["new", "c"]


def test_a_random_prefix_is_part_of_its_table(tmp_path):
    write_deltalake(tmp_path, pa.table({"text": ["old"]}))
    [add] = first_action(tmp_path, "add")
    (tmp_path / "Xy").mkdir()
    for text in ("stale", "new"):
        pq.write_table(pa.table({"text": [text]}), tmp_path / "Xy" / f"{text}.parquet")
    commit(tmp_path, {"add": add | {"path": "Xy/new.parquet"}})
    assert read(tmp_path / "Xy").texts == ["new"]


@pytest.mark.parametrize("pattern", ["", "*", "*/*.arrow"])
def test_a_split_that_was_not_saved_again_is_passed_over(tmp_path, pattern):
    splits = {name: datasets.Dataset.from_dict({"text": [name]}) for name in ("test", "train")}
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    datasets.DatasetDict(train=splits["train"]).save_to_disk(tmp_path)
    assert read(tmp_path / pattern).texts == ["train"]
    assert len(find_inputs([str(tmp_path / pattern)]).passed_over) == 1
