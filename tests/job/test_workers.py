import os
import signal
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch

from tests.job.conftest import RULES
from tests.job.files import append, ids, is_complete, lines
from tests.job.processes import descendants, finish, is_running, start, wait_until


@pytest.mark.parametrize(("out", "finders"), [("out", []), ("out.parquet", RULES)])
def test_two_workers_give_the_rows_and_counts_of_one(annotate, out, finders):
    append("in/a.jsonl.gz", lines(0, 30) + b"bad\n" + lines(30, 50))
    append("in/b.jsonl", lines(50, 70, late=1))
    alone = annotate(*finders, "-o", "calm", "--max-rejects", 1).json
    crew = annotate(*finders, "-o", out, "--max-rejects", 1, "--device", "cpu,cpu")
    assert "2 workers" in crew.stderr
    for key in ("documents", "entities", "rejected", "tokens", "source_tokens", "complete"):
        assert crew.json[key] == alone[key]
    spans, expected = (pq.read_table(each)["entities"].to_pylist() for each in (out, "calm"))
    assert spans == [[pytest.approx(span, abs=1e-4) for span in row] for row in expected]
    assert ids(out) == list(range(70))


@pytest.mark.skipif(torch.cuda.is_available(), reason="the error is that there is no GPU")
def test_each_gpu_gets_a_worker_whose_error_reaches_the_user(annotate, forked_workers, monkeypatch):
    append("in/a.jsonl", lines(0, 20))
    monkeypatch.setattr("batchner.model.hardware.gpu_count", lambda: 2)
    error = annotate(code=2).stderr
    assert "--device cuda:0 needs a GPU" in error or "--device cuda:1 needs a GPU" in error


@pytest.mark.parametrize(
    ("victim", "number", "code"),
    [("worker", signal.SIGKILL, 1), ("job", signal.SIGKILL, -9), ("job", signal.SIGTERM, 1)],
)
def test_no_process_outlives_a_death(annotate, command, victim, number, code):
    append("in/a.jsonl", lines(0, 2000))
    job = start(command(*RULES, "--device", "cpu,cpu"))
    wait_until(lambda: list(Path().glob("out/part-*")))
    workers = descendants(job.pid)
    assert len(workers) == 2
    os.kill(job.pid if victim == "job" else workers[0], number)
    assert finish(job) == code
    wait_until(lambda: not any(map(is_running, workers)))
    log = Path("stderr.log").read_text()
    assert ("died" in log) == (victim == "worker")
    assert "Traceback" not in log
    assert not is_complete()
    annotate(*RULES, "--part-rows", 1000)
    assert ids() == list(range(2000))
