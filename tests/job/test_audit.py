"""`redact --audit`: the second output keeps in step with the first."""

import random
import signal
import stat
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.job.conftest import RULES
from tests.job.files import append, column, ids, is_complete, lines
from tests.job.processes import finish, signal_at_step, start

JOB = ["redact", "in", "-o", "out", *RULES, "--keep-columns", "id", "--part-rows", 4, "--json"]


@pytest.fixture
def redact(cli):
    append("in/a.jsonl", lines(0, 6))
    append("in/b.jsonl", lines(6, 9))

    def run(*options, code=0):
        result = cli(*JOB, *options)
        assert result.code == code, result.stderr
        return result

    return run


def assert_in_step(audit="audit"):
    """Hiding the audit's spans in the audit's texts gives the output."""
    assert ids(audit) == ids()
    for row, redacted in zip(pq.read_table(audit).to_pylist(), column("text"), strict=True):
        text = row["text"]
        for span in reversed(row["entities"]):
            text = f"{text[: span['start']]}[{span['label']}]{text[span['end'] :]}"
        assert row["text"] != text == redacted


@pytest.mark.parametrize("audit", ["audit", "audit.parquet"])
def test_it_follows_the_output_through_reruns(redact, cli, audit):
    redact("--audit", audit)
    assert_in_step(audit)
    append("in/b.jsonl", lines(9, 10))
    Path("in/a.jsonl").write_bytes(lines(20, 22))
    assert redact("--audit", audit, "--overwrite").json["documents"] == 3
    assert_in_step(audit)
    assert redact("--audit", audit).json["documents"] == 0
    assert "a.jsonl" in (shown := cli("show", audit).stdout)
    assert "[LOC : Lyon]" in shown
    assert cli("status", audit, "--json").json["complete"]


@pytest.mark.parametrize("shards", [[[]], [["--shard", "1/2"], ["--shard", "0/2"]]])
def test_rows_that_it_lacks_are_done_again(redact, shards):
    redact()
    assert sum(redact("--audit", "audit", *each).json["documents"] for each in shards) == 9
    min(Path("audit").glob("part-*")).unlink()
    assert sum(redact("--audit", "audit", *each).json["documents"] for each in shards) == 4
    assert is_complete("audit")
    assert_in_step()


def test_it_catches_up_with_runs_that_were_not_given_it(redact):
    redact("--audit", "audit")
    Path("in/a.jsonl").write_bytes(b"")
    redact("--overwrite", "--pattern", "PER=Anna")
    redact("--audit", "audit", "--pattern", "PER=Anna")
    assert_in_step()


def test_one_file_of_a_shared_part_is_replaced_in_both(redact):
    for number in range(100, 220):
        append(f"in/{number}.jsonl", lines(number, number + 1))
    redact("--audit", "audit", "--part-rows", 50)
    Path("in/107.jsonl").write_bytes(lines(500, 501))
    assert redact("--audit", "audit", "--overwrite").json["documents"] == 1
    assert_in_step()


@pytest.mark.parametrize("seed", range(3))
def test_a_killed_run_leaves_neither_behind(redact, seed):
    kill = partial(signal_at_step, signal.SIGKILL, random.Random(seed).randint(20, 50))
    finish(start([*JOB, "--audit", "out-audit"], kill))
    redact("--audit", "out-audit")
    assert_in_step("out-audit")


def test_it_is_as_private_as_the_inputs_and_is_no_input(redact):
    Path("in/a.jsonl").chmod(0o600)
    Path("out").mkdir(0o755)
    for documents in (9, 0):
        assert redact("--audit", "in/audit").json["documents"] == documents
    assert redact().json["documents"] == 0
    assert stat.S_IMODE(Path("in/audit").stat().st_mode) == 0o700


def test_as_one_file_it_is_as_private_as_the_inputs_too(redact):
    Path().chmod(0o755)
    Path("in/a.jsonl").chmod(0o600)
    redact("--audit", "audit.parquet")
    assert stat.S_IMODE(Path("audit.parquet").stat().st_mode) == 0o600


@pytest.mark.parametrize("audit", ["audit", "audit.parquet"])
def test_several_workers_keep_it_in_step(redact, audit):
    for number in range(100, 220):
        append(f"in/{number}.jsonl", lines(number, number + 1))
    redact("--audit", audit, "--part-rows", 50)
    for number in (107, 207):
        Path(f"in/{number}.jsonl").write_bytes(lines(5 * number, 5 * number + 1))
    assert redact("--audit", audit, "--overwrite", "--device", "cpu,cpu").json["documents"] == 2
    assert_in_step(audit)


@pytest.mark.parametrize("audit", ["out", "out/audit", "out.batchner/audit", "."])
def test_it_must_lie_apart_from_the_output(redact, audit):
    assert "must lie apart" in redact("--audit", audit, code=2).stderr
    assert not Path("out").exists()


def test_it_never_takes_over_another_output(redact, cli):
    assert cli("annotate", "in", "-o", "other", *RULES).code == 0
    assert "rows of another job" in redact("--audit", "other", code=2).stderr
    assert is_complete("other")
    redact("--audit", "audit")
    assert "rows of another job" in redact("--audit", "audit", "-o", "second", code=2).stderr


def test_it_follows_rows_that_were_made_again_in_other_parts(redact):
    for number in range(100, 220):
        append(f"in/{number}.jsonl", lines(number, number + 1))
    redact("--audit", "audit", "--part-rows", 50)
    for part in Path("out").glob("part-*"):
        part.unlink()
    redact("--part-rows", 70)
    redact("--audit", "audit")
    assert_in_step()
