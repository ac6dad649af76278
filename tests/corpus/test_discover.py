import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchner.corpus.discover import find_inputs
from batchner.errors import UsageError
from tests.corpus.reading import write


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def make(tmp_path):
    return lambda *names: [write(tmp_path / name, "x") for name in names]


def names(*patterns, exclude=()):
    return [file.name for file in find_inputs(patterns, exclude).files]


def test_arguments_keep_their_order_and_a_file_counts_once(make, tmp_path):
    make("in/b.csv", "in/a/z.JSONL.gz", "in/c.txt", "other[1]/d.tsv")
    (tmp_path / "in" / "link.txt").symlink_to("c.txt")
    (tmp_path / "in" / "a" / "loop").symlink_to("..")
    assert names("in/c.txt", "other[1]", "in") == ["c.txt", "d.tsv", "a/z.JSONL.gz", "b.csv"]
    assert names("in/*/*.gz", "other[1]/*") == ["a/z.JSONL.gz", "d.tsv"]


def test_clashing_names_gain_their_folders(make):
    make("x/in/a.txt", "y/in/a.txt", "y/in/b.txt")
    assert names("x/in", "y/in") == ["x/in/a.txt", "y/in/a.txt", "b.txt"]


@pytest.mark.parametrize("pattern", ["in", "in/*", "in/**"])
def test_only_markers_and_notes_are_passed_over_quietly(make, tmp_path, pattern):
    make("in/_SUCCESS", "in/.a.csv.crc", "in/README.txt", "in/LICENSE", "in/licence.csv")
    make("in/sheet.pdf", "in/_temporary/b.csv", "in/out/c.parquet", "in/old.batchner/d.jsonl")
    (tmp_path / "in" / "gone.csv").symlink_to("nowhere")
    listing = find_inputs([pattern], ["in/out"])
    assert [file.name for file in listing.files] == ["licence.csv"]
    assert [name for name, _ in listing.passed_over] == ["_temporary", "gone.csv", "sheet.pdf"]


def test_a_data_file_named_outright_is_read(make):
    make("README.txt", "_a.csv", ".cache/b.csv")
    assert names("README.txt", "_a.csv", ".cache") == ["README.txt", "_a.csv", "b.csv"]


def test_parquet_needs_no_suffix(tmp_path):
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "000000_0")
    assert [file.format for file in find_inputs(["."]).files] == ["parquet"]


@pytest.mark.parametrize("pattern", ["in", "in/year=2030", "in/*/*/*", "in/year=2030/_k=1/a.csv"])
def test_partitions_do_not_depend_on_how_a_file_is_reached(make, pattern):
    make("in/year=2030/_k=1/a.csv")
    assert find_inputs([pattern]).files[0].partition == (("year", "2030"), ("_k", "1"))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("missing", "matches 'missing'"), ("in/*.csv", "matches"), ("", "matches"), ("in", "a.pdf")],
)
def test_finding_nothing_is_an_error(make, pattern, message):
    make("in/a.pdf")
    with pytest.raises(UsageError, match=message):
        find_inputs([pattern])
