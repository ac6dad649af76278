"""The kit's runner, with sections that misbehave."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchmarks.gpu import run
from benchmarks.gpu.bench import Bench

SECTION = """
import json, sys, time
from benchmarks.gpu.bench import Bench
Bench(**json.loads(sys.argv[1])).record("figure", value=1)
{{"replay": lambda: time.sleep(600), "kernels": lambda: 1 / 0, "peers": print}}["{section}"]()
"""


def test_a_section_that_hangs_or_fails_keeps_its_figures(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(run, "_SECTION_PROGRAM", SECTION)
    (figures := tmp_path / "figures.jsonl").touch()
    # A second passes with each figure, however slow the machine is.
    clock = SimpleNamespace(monotonic=lambda: figures.read_text().count("\n"), sleep=time.sleep)
    monkeypatch.setattr(run, "time", clock)
    bench = Bench("", str(tmp_path), str(tmp_path), True, None)
    limits = {"replay": 1, "kernels": 60, "peers": 60}
    outcomes = [run.run_section(replace(bench, section=name), limits[name]) for name in limits]
    assert outcomes == ["out of time", "failed: see log.txt", "done"]
    stored = figures.read_text()
    assert [json.loads(line)["name"] for line in stored.splitlines()] == ["figure", "end"] * 3
    assert capsys.readouterr().out == stored
    assert "ZeroDivisionError" in (tmp_path / "log.txt").read_text()


def test_sections_that_all_hang_each_get_time_and_end_within_eight_minutes():
    names, spent = list(run.SECTIONS), []
    for index in range(len(names)):
        spent.append(run.seconds_for(names[index:], run._SECONDS - sum(spent)))
    assert min(spent) > 15
    assert sum(spent) == pytest.approx(run._SECONDS)
    assert run._SECONDS < 480
