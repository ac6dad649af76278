from itertools import chain
from pathlib import Path

import pytest

from batchner.job import execute
from tests.job.files import append, column, ids, is_complete, lines, shapes, snapshot


@pytest.fixture(autouse=True)
def two_files(in_empty_folder):
    append("in/a.jsonl", lines(0, 6))
    append("in/b.jsonl", lines(6, 9))


@pytest.mark.parametrize("rows", [0, 2, 11])
def test_a_rewritten_file_is_replaced_only_when_asked(annotate_to, out, rows):
    annotate_to()
    Path("in/a.jsonl").write_bytes(lines(100, 100 + rows))
    assert "a.jsonl: It was rewritten" in annotate_to(code=2).stderr
    assert ids(out) == list(range(9))
    assert annotate_to("--overwrite").json["documents"] == rows
    assert ids(out) == [*range(100, 100 + rows), 6, 7, 8]
    assert annotate_to("--overwrite").json["documents"] == 0


def test_undoing_an_append_is_a_rewrite(annotate):
    annotate()
    append("in/b.jsonl", lines(9, 12))
    annotate()
    Path("in/b.jsonl").write_bytes(lines(6, 9))
    assert "rewritten" in annotate(code=2).stderr
    annotate("--overwrite")
    assert ids() == list(range(9))


def test_other_settings_are_refused_by_name(annotate, tiny_model):
    annotate()
    before = snapshot()
    assert "--min-score is 0.5, was 0.0" in annotate("--min-score", 0.5, code=2).stderr
    assert "--model is" in annotate("--model", tiny_model(seed=1), code=2).stderr
    assert snapshot() == before


def test_rows_whose_source_is_gone_survive_changed_columns(annotate_to, out):
    annotate_to()
    old = column("entities", out)
    Path("in/a.jsonl").unlink()
    options = ["--words", "--output-column", "found", "--window", 16]
    assert annotate_to("--overwrite", *options).json["documents"] == 3
    assert shapes(out) == {(9, "id", "text", "found", "words")}
    assert column("found", out)[:6] == old[:6]
    assert annotate_to(*options).json["documents"] == 0


def test_fewer_columns(annotate):
    annotate()
    annotate("--overwrite", "--keep-columns", "id")
    assert shapes() == {(9, "id", "entities")}


def test_a_trial_never_drops_finished_work(annotate):
    annotate("--limit", 2)
    assert annotate("--limit", 2, "--overwrite", "--words").json["documents"] == 2
    annotate("--words")
    before = snapshot()
    assert "--limit" in annotate("--limit", 2, "--overwrite", code=2).stderr
    assert "--sample" in annotate("--sample", "50%", "--overwrite", code=2).stderr
    assert snapshot() == before


def test_a_sample_may_replace_a_sample(annotate):
    annotate("--sample", "50%")
    assert annotate("--sample", "50%", "--overwrite", "--words").json["documents"]


def test_a_model_that_does_not_load_costs_no_rows(annotate, cli):
    annotate()
    annotate("--overwrite", "--words", "--window", 99999, code=2)
    assert cli("status", "out", "--json").json["remaining"] == 9
    assert annotate().json["skipped"] == 9
    assert is_complete()


def test_a_job_begun_on_a_gpu_moves_only_when_told(annotate, monkeypatch):
    def on_gpu(*given, settled_by=execute.settled_by):
        settings = settled_by(*given)
        settings.models[0].settled.update(device="cuda", precision="fp16")
        return settings

    with monkeypatch.context() as patch:
        patch.setattr(execute, "settled_by", on_gpu)
        annotate()
    monkeypatch.setattr("batchner.model.hardware.gpu_count", lambda: 0)
    append("in/c.jsonl", lines(9, 10))
    assert "--device cpu" in annotate("--precision", "auto", code=2).stderr
    assert annotate("--precision", "auto", "--device", "cpu").json["documents"] == 1
    assert annotate("--precision", "auto").json["skipped"] == 10


def test_a_term_list_counts_by_its_content_and_a_pattern_as_written(annotate):
    def run(terms, pattern="N=\\d", code=0):
        return annotate("--model", "none", "--terms", terms, "--pattern", pattern, code=code)

    append("terms.csv", b"term,label\nAnna,PER\n")
    run("terms.csv")
    Path("terms.csv").rename("moved.csv")
    assert run("moved.csv").json["skipped"] == 9
    assert "--pattern is N=x, was N=" in run("moved.csv", "N=x", code=2).stderr
    append("moved.csv", b"Lyon,LOC\n")
    assert "--terms is" in run("moved.csv", code=2).stderr


def test_several_models_are_recorded_in_their_order(annotate, cli, tiny_model):
    first, second = ("--model", tiny_model()), ("--model", tiny_model(seed=1))
    annotate(*first, *second)
    assert annotate(*first, *second, "--scheme", "auto", "--threads", 1).json["skipped"] == 9
    assert "--model is" in annotate(*second, *first, code=2).stderr
    assert "--model is" in annotate(*first, code=2).stderr
    (settings,) = cli("status", "out", "--json").json["settings"]
    assert settings["model"] == f"{first[1]}, {second[1]}"


def test_naming_what_auto_came_to_is_no_difference(annotate, cli):
    annotate("--precision", "auto")
    (settings,) = cli("status", "out", "--json").json["settings"]
    named = [(f"--{name}", settings[name]) for name in ("scheme", "window", "reading", "precision")]
    assert annotate(*chain(*named), "--clean").json["skipped"] == 9
    assert "--window is 16, was 128" in annotate("--window", 16, code=2).stderr
