"""Outputs that batchner 0.2.0 stored: see make_format_2.py."""

import gzip
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.job.files import append, column, ids, lines
from tests.output.make_format_2 import KEY, RULES


@pytest.fixture(autouse=True)
def stored(in_empty_folder, monkeypatch):
    monkeypatch.setenv("BATCHNER_KEY", KEY)
    for name in ("format_1.tar.xz", "format_2.tar.xz"):
        with tarfile.open(Path(__file__).with_name(name)) as archive:
            archive.extractall(filter="data")


@pytest.fixture(params=["annotate", "redact"])
def resume(cli, request):
    def run(ending, *options):
        output = f"2-{request.param}-{ending}"
        style = ["--style", "pseudonym"] * (request.param == "redact")
        result = cli(request.param, "2-in", "-o", output, *RULES, *style, "--json", *options)
        assert result.code == 0, result.stderr
        return result.json["documents"], sorted(ids(output))

    return run


@pytest.mark.parametrize(
    ("ending", "left"), [("finished", 0), ("finished.parquet", 0), ("half", 3), ("sharded", 4)]
)
def test_it_goes_on_whole(resume, ending, left):
    assert resume(ending) == (left, list(range(9)))
    append("2-in/day=mon/a.jsonl", lines(9, 10))
    assert resume(ending) == (1, list(range(10)))


def test_a_half_done_array_is_finished_by_its_missing_shard(resume):
    assert resume("sharded", "--shard", "0/2")[1] == list(range(9))


def test_a_file_may_move_between_folders_that_are_no_column(resume):
    Path("2-in/day=mon").rename("2-in/day=tue")
    assert resume("finished")[0] == 0


@pytest.mark.parametrize("has_state", [True, False])
def test_an_output_that_both_releases_wrote_to_goes_on(cli, has_state):
    if not has_state:
        shutil.rmtree("2-from-1.batchner")
    packed = Path("in/b.jsonl.gz")
    append("in/b.jsonl", gzip.decompress(packed.read_bytes()) + lines(16, 17))
    packed.unlink()
    append("in/c.csv", b"c4,Di\n")
    command = ["annotate", "in", "-o", "2-from-1", "--model", "model", "--max-rejects", 2, "--json"]
    assert [cli(*command).json["documents"] for _ in range(2)] == [2, 0]
    numbered = [id for id in ids("2-from-1") if id not in (None, 90)]
    assert numbered == [*range(7), *range(10, 17), 20, 21, 22]
    assert [key for key in column("key", "2-from-1") if key] == ["c1", "c2", "c3", "c4"]
