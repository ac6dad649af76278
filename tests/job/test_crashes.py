import os
import random
import shutil
import signal
import tempfile
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.job.conftest import RULES
from tests.job.files import append, ids, is_complete, lines, shapes
from tests.job.processes import finish, kill_after, limit_file_size, signal_at_step, start


def widen():
    append("in/c.jsonl", lines(40, 45, late={"a": 1}))
    return []


def overwrite():
    Path("in/b.jsonl").write_bytes(lines(100, 107))
    return ["--overwrite", "--pattern", "PER=Anna"]


def overwrite_columns():
    Path("in/b.jsonl").unlink()
    return ["--overwrite", "--names"]


@pytest.mark.parametrize("change", [None, widen, overwrite, overwrite_columns])
def test_a_job_killed_at_random_moments_ends_as_an_undisturbed_one(annotate, command, out, change):
    append("in/a.jsonl.gz", lines(0, 15) + b"bad\n" + lines(15, 30))
    append("in/b.jsonl", lines(30, 40))
    # A model slows each start. It matters where a run settles the model's defaults.
    finders = [] if out == "out" and change in (None, overwrite) else RULES
    options, calm = [*finders, "--max-rejects", 1], out.replace("out", "calm")
    if change:
        annotate(*options, "-o", calm)
        annotate(*options, "-o", out)
        options += change()
    annotate(*options, "-o", calm)
    expected = pq.read_table(calm)

    # Moments are counted in file operations, so that a seed gives the same ones on any machine.
    moments, kills = random.Random(f"{out}{change and change.__name__}"), 0
    while True:
        kill = partial(signal_at_step, signal.SIGKILL, moments.randint(6, 24) + 3 * kills)
        code = finish(start(command(*options, "-o", out), kill))
        if code != -signal.SIGKILL:
            break
        kills += 1
        if is_complete(out) and not change:
            assert pq.read_table(out).equals(expected)
    assert code == 0, Path("stderr.log").read_text()
    assert kills >= 2
    assert pq.read_table(out).equals(expected)
    assert shapes(out) == shapes(calm)
    assert not list(Path(f"{out}.batchner/scratch").iterdir())
    if out == "out":
        assert sorted(p.name for p in Path(out).iterdir()) == sorted(
            p.name for p in Path(calm).iterdir()
        )


def test_a_job_killed_by_the_clock_ends_as_an_undisturbed_one(annotate, command, out):
    """These kills fall within computing and writing too. Any timing must pass."""
    append("in/a.jsonl.gz", lines(0, 400) + b"bad\n" + lines(400, 800))
    options, calm = ["--max-rejects", 1, "--part-rows", 10], out.replace("out", "calm")
    annotate(*options, "-o", calm)
    moments = random.Random(out)
    kills = [partial(kill_after, moments.uniform(0, 0.1)) for _ in range(6)]
    codes = {finish(start(command(*options, "-o", out), kill)) for kill in kills}
    assert {-signal.SIGKILL} <= codes <= {-signal.SIGKILL, 0}
    annotate(*options, "-o", out)
    assert pq.read_table(out).equals(pq.read_table(calm))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_job_and_keeps_its_parts(annotate, command, number):
    append("in/a.jsonl", lines(0, 200))
    assert finish(start(command(), partial(signal_at_step, number, 60))) == 1
    log = Path("stderr.log").read_text()
    assert f"Stopped by {number.name}" in log
    assert "Traceback" not in log
    done = len(ids())
    assert 0 < done < 200
    assert annotate().json["documents"] == 200 - done
    assert ids() == list(range(200))


def test_a_write_that_runs_out_of_room_loses_nothing(annotate_to, command, out):
    append("in/a.jsonl", lines(0, 8) + lines(8, 9, noise=random.Random(0).randbytes(60_000).hex()))
    assert finish(start(command("-o", out), partial(limit_file_size, 30_000))) == 1
    assert "Cannot write the output" in Path("stderr.log").read_text()
    assert not is_complete(out)
    assert annotate_to().json["documents"] == 1
    assert ids(out) == list(range(9))


@pytest.mark.parametrize("options", [[], ["--state-dir", "elsewhere"]])
def test_a_second_run_stands_back(annotate, command, options):
    append("in/a.jsonl", lines(0, 40))
    first = start(command(), partial(signal_at_step, signal.SIGSTOP, 30))
    try:
        while first.is_alive() and not list(Path().glob("out/part-*")):
            first.join(0.02)
        assert "Another run" in annotate(*options, code=1).stderr
    finally:
        while first.is_alive():
            os.kill(first.pid, signal.SIGCONT)
            first.join(0.02)
    assert first.exitcode == 0
    assert ids() == list(range(40))


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="needs a second file system")
def test_the_state_may_lie_on_another_file_system(annotate_to, cli, out):
    append("in/a.jsonl", lines(0, 9))
    state = tempfile.mkdtemp(dir="/dev/shm")
    try:
        annotate_to("--state-dir", state)
        assert cli("status", out, "--state-dir", state, "--json").json["complete"]
    finally:
        shutil.rmtree(state)
    assert sorted(path.name for path in Path().iterdir()) == ["in", out]
    assert shapes(out) == {(9, "id", "text", "entities")}
