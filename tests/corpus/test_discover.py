import os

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


def test_the_outputs_of_other_jobs_are_read_only_when_named(make):
    make(
        "in/a.csv",
        "in/old/part-0.parquet",
        "in/old.batchner/manifest.json",
        "in/own/part-0.parquet",
    )
    make("in/own.batchner/manifest.json", "in/a.csv.batchner/lock")
    listing = find_inputs(["in"], exclude=["in/own"])
    assert [file.name for file in listing.files] == ["a.csv"]
    assert [name for name, _ in listing.passed_over] == ["old"]
    assert names("in/old") == ["part-0.parquet"]
    assert names("in/ol*") == ["old/part-0.parquet"]


def test_a_home_folder_that_does_not_exist_matches_nothing():
    with pytest.raises(UsageError, match="No file or folder"):
        names("~nobody-by-that-name/in")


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
    make("in/sheet.rtf", "in/_temporary/b.csv", "in/out/c.parquet", "in/old.batchner/d.jsonl")
    (tmp_path / "in" / "gone.csv").symlink_to("nowhere")
    listing = find_inputs([pattern], ["in/out"])
    assert [file.name for file in listing.files] == ["licence.csv"]
    named = [name for name, _ in listing.passed_over]
    assert named == ["README.txt", "_temporary", "gone.csv", "sheet.rtf"]


def test_a_data_file_named_outright_is_read(make):
    make("README.txt", "_a.csv", ".cache/b.csv")
    assert names("README.txt", "_a.csv", ".cache") == ["README.txt", "_a.csv", "b.csv"]


def test_a_named_pipe_is_refused_with_a_remedy():
    os.mkfifo("a.jsonl")
    with pytest.raises(UsageError, match=r"a\.jsonl is not a regular file.*annotate - -o -"):
        names("a.jsonl")


def test_parquet_needs_no_suffix(tmp_path):
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "000000_0")
    assert [file.format for file in find_inputs(["."]).files] == ["parquet"]


@pytest.mark.parametrize("pattern", ["in", "in/year=2030", "in/*/*/*", "in/year=2030/_k=1/a.csv"])
def test_partitions_do_not_depend_on_how_a_file_is_reached(make, pattern):
    make("in/year=2030/_k=1/a.csv")
    assert find_inputs([pattern]).files[0].partition == (("year", "2030"), ("_k", "1"))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("missing", "matches 'missing'"), ("in/*.csv", "matches"), ("", "matches"), ("in", "a.rtf")],
)
def test_finding_nothing_is_an_error(make, pattern, message):
    make("in/a.rtf")
    with pytest.raises(UsageError, match=message):
        find_inputs([pattern])


@pytest.mark.parametrize("pattern", ["in", "in/*", "in/*/*.csv", "in/**/*.csv"])
def test_a_folder_that_cannot_be_read_is_a_failure(make, tmp_path, monkeypatch, pattern):
    make("in/open/a.csv", "in/closed/b.csv", "in/lost+found/c.csv")
    scandir = os.scandir

    def refuse(path):  # a mode would not stop root
        if not path.endswith(("in", "open")):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)
    listing = find_inputs([pattern])
    assert [file.name for file in listing.files] == ["open/a.csv"]
    assert list(listing.failures) == [str(tmp_path / "in/closed")]


def test_wildcards_match_as_in_a_shell(make, tmp_path):
    make("in/a.csv", "in/b/c.csv", "in/b/d/e.csv", "in/b/d/f.txt", "in/.g/h.csv", "in/b.csv")
    (tmp_path / "in" / "b" / "loop").symlink_to("..")
    assert names("in/**/*.csv") == ["a.csv", "b/c.csv", "b/d/e.csv", "b.csv"]
    assert names("in/*/d/[f-z].*") == ["b/d/f.txt"]
    assert names("in/?/c.csv") == ["b/c.csv"]


def test_a_spreadsheet_is_refused_and_the_other_files_are_listed(make, tmp_path):
    make("in/a.csv", "in/b.XLSX", "in/~$b.xlsx")
    listing = find_inputs(["in"])
    assert [file.name for file in listing.files] == ["a.csv"]
    assert list(listing.failures) == [str(tmp_path / "in/b.XLSX")]
    with pytest.raises(UsageError, match=r"b\.XLSX: .*Save each sheet as CSV"):
        find_inputs(["in/b.XLSX"], may_be_empty=True)
