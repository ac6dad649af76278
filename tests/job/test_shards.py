import os
import random
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchner import Annotator, UsageError
from batchner.corpus.input_file import InputFile
from batchner.job.product import Entities
from batchner.job.request import Job, Shard
from batchner.job.run import run_job
from batchner.job.summary import UnfinishedError
from batchner.options import Options
from tests.job.conftest import RULES
from tests.job.files import append, ids, is_complete, lines, shapes, snapshot
from tests.job.processes import finish, signal_at_step, start


@pytest.fixture
def array(annotate):
    """Runs the shards one after the other, and gives the documents that each annotated."""

    def run(count, *options, only=None):
        results = [annotate("--shard", f"{i}/{count}", *options) for i in only or range(count)]
        return [result.json["documents"] for result in results]

    return run


def assert_as_one_run(annotate, *options):
    annotate("-o", "calm", *options)
    assert pq.read_table("out").equals(pq.read_table("calm"))
    assert sorted(snapshot()) == sorted(snapshot("calm"))


def test_shards_split_one_file_and_the_last_completes_it(annotate, array):
    append("in/a.jsonl", lines(100, 160))
    assert array(3, only=[2, 0]) == [20, 20]
    assert not is_complete()
    assert annotate("--shard", "1/3").json["complete"]
    assert_as_one_run(annotate)
    assert [annotate("--shard", f"{i}/3").json["skipped"] for i in range(3)] == [20, 20, 20]
    assert is_complete()


def test_shards_balance_by_size_and_keep_a_compressed_file_whole(array):
    append("in/a.jsonl.gz", lines(100, 140))
    append("in/b.jsonl", lines(140, 144, padding="x" * 1000))
    append("in/c.jsonl", lines(144, 184))
    assert array(3) == [40, 4, 40]


def test_shards_need_no_common_state(annotate):
    append("in/a.jsonl", lines(0, 30))
    append("in/b.jsonl", lines(30, 41, late=1.5))
    results = [annotate("--shard", f"{i}/3", "--state-dir", f"state{i}") for i in range(3)]
    assert sum(result.json["documents"] for result in results) == 41
    assert_as_one_run(annotate)


def test_the_number_of_shards_may_change(annotate, array):
    append("in/a.jsonl", lines(0, 70))
    assert sum(array(3, only=[1]) + array(5, only=[0, 3]) + array(2)) == 70
    assert_as_one_run(annotate)


def test_more_shards_than_parts(array):
    append("in/a.jsonl", lines(0, 3))
    assert array(3) == [3, 0, 0]
    assert is_complete()


def test_new_files_spread_over_the_shards_and_widen_the_output(array):
    append("in/a.jsonl", lines(100, 116))
    array(2)
    for start_id in range(200, 216, 4):
        append(f"in/{start_id}.jsonl", lines(start_id, start_id + 4, late=1))
    assert array(2, only=[1]) == [8]
    assert not is_complete()
    assert array(2, only=[0]) == [8]
    assert is_complete()
    assert shapes() == {(32, "id", "text", "late", "entities")}


def test_the_last_shard_judges_the_rejects_of_all(annotate, array):
    append("in/a.jsonl", b"bad\n" + lines(0, 3) + b"worse\n" + lines(3, 6))
    array(2, "--max-rejects", 1, only=[0])
    assert annotate("--shard", "1/2", "--max-rejects", 1, code=3).json["rejected"] == 2
    assert not is_complete()
    assert array(2, "--max-rejects", 2, only=[1]) == [0]
    assert is_complete()
    kept = sorted(path.read_bytes() for path in Path("out.batchner/rejects").glob("*.raw"))
    assert kept == [b"bad\n", b"worse\n"]


def test_a_broken_file_fails_every_shard_so_that_all_retry(annotate, array):
    append("in/a.jsonl", lines(0, 8))
    Path("in/b.jsonl.gz").write_bytes(b"\x1f\x8b\x08")
    for shard in ("0/2", "1/2"):
        assert annotate("--shard", shard, code=1).json["documents"] == 4
    Path("in/b.jsonl.gz").unlink()
    append("in/b.jsonl.gz", lines(8, 12))
    assert sum(array(2)) == 4
    assert is_complete()


def test_shards_overwrite_their_own_parts_once(annotate, array):
    append("in/a.jsonl", lines(100, 124))
    array(2)
    options = "--overwrite", "--words"
    assert array(2, *options, only=[0, 0]) == [12, 0]
    assert not is_complete()
    assert array(2, *options, only=[1]) == [12]
    assert_as_one_run(annotate, "--words")


def test_the_first_shard_settles_all_but_the_precision_for_the_rest(annotate, array, monkeypatch):
    load, loads = Annotator.of, []
    append("in/a.jsonl", lines(0, 8))
    array(2, "--precision", "fp16", only=[0])
    next(Path("out").iterdir()).unlink()
    assert "--min-score" in annotate("--shard", "1/2", "--min-score", 0.5, code=2).stderr
    monkeypatch.setattr(Annotator, "of", lambda *given: loads.append(given) or load(*given))
    array(2, "--precision", "auto", only=[1])
    options, defaults, _ = loads[0]
    assert (options.precision, len(defaults)) == ("auto", 1)


@pytest.mark.parametrize(("seed", "finders"), [(0, []), (1, RULES), (2, RULES)])
def test_shards_that_run_together_and_get_killed(annotate, command, seed, finders):
    append("in/a.jsonl", lines(0, 40) + b"bad\n" + lines(40, 60))
    append("in/b.jsonl.gz", lines(60, 80, late=True))
    moments, options = random.Random(seed), [*finders, "--max-rejects", 1]

    def begin(shard, prepare=None):
        return start(command("--shard", shard, *options), prepare, f"{shard[0]}.log")

    kills = [partial(signal_at_step, signal.SIGKILL, moments.randint(5, 70)) for _ in range(4)]
    codes = [finish(each) for each in [begin(f"{i}/4", kill) for i, kill in enumerate(kills)]]
    assert -signal.SIGKILL in codes
    assert [finish(each) for each in [begin(f"{i}/3") for i in range(3)]] == [0, 0, 0]
    assert_as_one_run(annotate, *options)
    assert not list(Path("out.batchner/scratch").iterdir())


def test_a_plan_fixes_the_files_until_its_job_is_done(cli, array):
    append("in/a.jsonl", lines(0, 4))
    planned = cli("plan", "in", "-o", "out", "--json").json
    assert (planned["rows"], planned["columns"]) == (4, {"id": "int64", "text": "string"})
    append("in/b.jsonl", lines(4, 20, late=1))
    assert array(3) == [4, 0, 0]
    assert is_complete()
    assert "16 rows" in cli("plan", "in", "-o", "out").stdout
    assert not is_complete()
    assert sum(array(3)) == 16
    append("in/c.jsonl", lines(20, 28))
    assert sum(array(3)) == 8
    assert ids() == list(range(28))
    assert is_complete()


def test_a_planned_shard_opens_only_its_own_files(cli, command, array, monkeypatch):
    for number in range(4):
        append(f"in/{number}.jsonl", lines(100 + 4 * number, 104 + 4 * number))
    assert cli("plan", *command()[1:]).code == 0
    opened, open_raw = set(), InputFile.open_raw
    monkeypatch.setattr(InputFile, "open_raw", lambda file: opened.add(file.name) or open_raw(file))
    array(2, only=[1])
    assert opened == {"1.jsonl", "3.jsonl"}


def test_a_plan_without_a_usable_file_fails(cli):
    append("in/a.jsonl", lines(0, 5))
    result = cli("plan", "in", "-o", "out", "--text-column", "body")
    assert (result.code, "a.jsonl" in result.stderr) == (2, True)


def test_a_scan_in_processes_finds_the_same(cli, monkeypatch):
    append("in/a.jsonl", lines(0, 5))
    append("in/b.jsonl.gz", lines(5, 9, late=[1]))
    append("in/c.jsonl", b'{"body": "Anna"}\n')
    expected = cli("plan", "in", "-o", "out", "--json").json
    assert len(expected["failed"]) == 1
    shutil.rmtree("out.batchner")
    monkeypatch.setattr("batchner.job.scan.WORTH_PROCESSES_BYTES", 0)
    monkeypatch.setattr("batchner.job.scan.cpu_limit", lambda: 2)
    assert cli("plan", "in", "-o", "out", "--json").json == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shard", "2/2"], "I from 0 to N-1"),
        (["--shard", "0/2", "-o", "out.parquet"], "shards cannot share"),
        (["--device", "cpu,cuda:0"], "List GPUs"),
        (["--device", "cpu,cpu", "--ray", "local"], "Ray picks"),
        (["-o", "s3://bucket/out.parquet"], "does not end in .parquet"),
        (["-o", "s3://key:hidden@bucket/out"], "AWS_SECRET_ACCESS_KEY"),
        (["-o", "gs://bucket/out"], "not supported"),
    ],
)
def test_wrong_calls_are_refused(annotate, options, message):
    append("in/a.jsonl", lines(0, 3))
    error = annotate(*options, code=2).stderr
    assert message in error
    assert "hidden" not in error
    assert [path.name for path in Path().iterdir()] == ["in"]


def test_the_slurm_script_runs_its_share():
    append("in/a.jsonl", lines(0, 8))
    append("job.toml", b'input = "in"\noutput = "out"\npart-rows = 4\n')
    append("job.toml", b'model = "none"\npattern = "LOC=Lyon"')
    variables = {
        "BATCHNER_COMMAND": str(Path(sys.executable).with_name("batchner")),
        "SLURM_ARRAY_TASK_ID": "1",
        "SLURM_ARRAY_TASK_COUNT": "2",
    }
    script = Path(__file__).parents[2] / "jobs/slurm.sh"
    subprocess.run(["bash", script, "job.toml"], env=os.environ | variables, check=True)
    assert ids() == [4, 5, 6, 7]


def test_shards_read_each_row_group_once_between_them(annotate, array):
    Path("in").mkdir()
    pq.write_table(pa.table({"id": range(60), "text": ["Lyon"] * 60}), "in/a.parquet", 10)
    assert array(6, *RULES) == [10] * 6
    assert_as_one_run(annotate, *RULES)


@dataclass(frozen=True)
class Private(Entities):
    is_private = True


def test_the_shards_of_a_private_job_store_no_path():
    append("jane/doe=roe/smith.jsonl", lines(0, 8) + b"worthless\n")
    append("jane/brown.jsonl", b'{"body": "no text"}')
    options = Options("none", pattern=["X=Lyon"])
    job = Job(("jane",), "out", options, Private(), (), ("id",), part_rows=4, max_rejects="1")
    for number, message in enumerate(["brown.jsonl", "An input failed", "brown.jsonl"]):
        with pytest.raises(UnfinishedError, match=message):
            run_job(replace(job, shard=Shard(number, 3)))
    assert ids() == list(range(8))
    for path in filter(Path.is_file, Path().glob("out*/**/*")):
        stored = path.read_bytes()
        if path.suffix == ".parquet":
            stored += str(pq.read_table(path).to_pylist()).encode()
        assert not re.search(rb"jane|roe|smith|brown|worthless|X=Lyon", stored), path
    shutil.rmtree("jane/doe=roe")
    with pytest.raises(UsageError, match="their inputs are gone"):
        run_job(replace(job, keep_columns=(), overwrite=True))


def test_parts_that_overlap_are_mended_before_the_output_is_complete(annotate):
    append("in/a.jsonl", lines(0, 8))
    annotate(*RULES, "-o", "other", "--part-rows", 5)
    annotate(*RULES, "--part-rows", 3)
    max(Path("out").glob("part-*")).unlink()
    shutil.copy(max(Path("other").glob("part-*")), "out")
    assert ids() == [0, 1, 2, 3, 4, 5, 5, 6, 7]
    assert annotate(*RULES, "--shard", "0/1").json["complete"]
    assert ids() == list(range(8))


def test_an_unfinished_array_makes_up_an_older_part_that_was_lost(annotate, array):
    append("in/a.jsonl", lines(100, 108))
    array(2, *RULES)
    append("in/b.jsonl", lines(108, 116))
    array(2, *RULES, only=[0])
    min(Path("out").glob("part-*")).unlink()
    assert array(2, *RULES) == [4, 4]
    assert is_complete()
    assert ids() == list(range(100, 116))


@pytest.mark.parametrize("harm", [Path.unlink, partial(Path.write_bytes, data=b"PAR1")])
def test_a_plan_that_has_lost_its_tasks_is_made_again(array, harm):
    append("in/a.jsonl", lines(0, 12))
    array(2, *RULES, only=[1])
    harm(next(Path("out.batchner/plans").glob("*.parquet")))
    array(2, *RULES, only=[0])
    assert (ids(), is_complete()) == (list(range(12)), True)


def test_shards_share_out_documents_and_a_mailbox_that_grows(annotate, array):
    def message(number):
        return f"From x Mon Jan  4 10:00:00 2027\nSubject: {number}\n\nLyon {number}\n\n".encode()

    for number in range(6):
        append(f"in/{number}.html", f"<p>Lyon {number}</p>".encode())
        append("in/box.mbox", message(number))
    assert sum(array(3, *RULES)) == 12
    append("in/box.mbox", message(6))
    assert sum(array(3, *RULES)) == 1
    annotate("-o", "calm", *RULES)
    assert pq.read_table("out").equals(pq.read_table("calm"))
