import gzip
import json
import os
import shutil
from pathlib import Path

import pytest
import transformers

from batchner import Annotator, progress
from tests.job.conftest import RULES
from tests.job.files import append, ids, is_complete, lines

BAD = [b'{"id": 1, "te', b'{"text": "Malm\xf6"}']


def kept_rejects(state="out.batchner"):
    found = []
    for index in sorted(Path(state).rglob("rejects/*.jsonl")):
        raw = index.with_suffix(".raw").read_bytes()
        for each in map(json.loads, index.read_bytes().splitlines()):
            found.append((each["line"], raw[each["offset"] :][: each["size"]]))
    return found


@pytest.fixture
def with_rejects():
    append("in/a.jsonl", lines(0, 4) + BAD[0] + b"\n" + BAD[1] + b"\n" + lines(4, 8))


def test_rejects_are_kept_and_count_until_accepted(annotate_to, cli, out, with_rejects):
    assert "a.jsonl, line 5" in annotate_to(code=3).stderr
    assert ids(out) == list(range(8))
    status = cli("status", out, "--json").json
    assert (status["complete"], status["done"], status["rejected"]) == (False, 8, 2)
    assert sum(status["reject_reasons"].values()) == 2
    annotate_to("--max-rejects", "19%", code=3)
    shutil.rmtree(f"{out}.batchner")
    assert annotate_to("--max-rejects", "20%").json["documents"] == 0
    assert kept_rejects(f"{out}.batchner") == [(5, BAD[0]), (6, BAD[1])]
    append("in/a.jsonl", lines(8, 9))
    assert annotate_to().json["rejected"] == 0
    append("in/a.jsonl", b"bad\n" * 4)
    assert "line 12" in annotate_to(code=3).stderr
    assert annotate_to("--max-rejects", 4).json["rejected_total"] == 6


def test_the_first_reject_of_each_file_is_named(annotate, with_rejects):
    append("in/b.jsonl", lines(8, 9) + b"bad\n")
    message = annotate(code=3).stderr
    assert "a.jsonl, line 5" in message
    assert "b.jsonl, line 2" in message


def test_a_damaged_list_of_rejects_does_not_stop_status(annotate, cli):
    append("in/a.jsonl", lines(0, 2) + b"bad\n")
    annotate(*RULES, "--max-rejects", 1)
    append(next(Path("out.batchner/rejects").glob("*.jsonl")), b"looked at\n")
    assert cli("status", "out", "--json").json["rejected"] == 1


def test_a_truncated_file_fails_alone_until_it_is_whole(annotate):
    whole = gzip.compress(lines(0, 50))
    append("in/b.jsonl", lines(50, 52))
    Path("in/a.jsonl.gz").write_bytes(whole[:-20])
    assert list(annotate(code=1).json["failed"]) == [str(Path("in/a.jsonl.gz").resolve())]
    assert (ids(), is_complete()) == ([50, 51], False)
    Path("in/a.jsonl.gz").write_bytes(whole)
    annotate()
    assert ids() == list(range(52))


def test_a_folder_that_cannot_be_listed_fails_alone(annotate, monkeypatch):
    append("in/closed/a.jsonl", lines(0, 2))
    append("in/open.jsonl", lines(2, 4))
    scandir = os.scandir

    def refuse(path):  # a mode would not stop root
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)
    assert "closed: Permission denied" in annotate(code=1).stderr
    assert (ids(), is_complete()) == ([2, 3], False)


def test_a_file_that_grows_during_the_run_is_done_as_it_was(annotate, monkeypatch):
    append("in/a.jsonl", lines(0, 6))
    with monkeypatch.context() as patch:
        patch.setattr(progress, "tqdm", changing_first(progress.tqdm, lines(0, 9)))
        assert annotate().json["complete"]
    assert ids() == list(range(6))
    assert annotate().json["documents"] == 3


def test_a_file_that_is_rewritten_during_the_run_is_noticed(annotate, monkeypatch):
    later = lines(2, 8)
    append("in/a.jsonl", lines(0, 6))
    with monkeypatch.context() as patch:
        patch.setattr(progress, "tqdm", changing_first(progress.tqdm, later))
        assert "changed while" in annotate(code=1).stderr
    assert not is_complete()
    annotate()
    assert ids() == [json.loads(line)["id"] for line in later.splitlines()]


def changing_first(function, content):
    def call(*arguments, **options):
        Path("in/a.jsonl").write_bytes(content)
        return function(*arguments, **options)

    return call


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "./no/such/model"], "No such model"),
        (["--text-column", "body"], "id, text"),
        (["--output-column", "ID"], "--output-column"),
        (["--keep-columns", "nope"], "nope"),
        (["--device", "cuda:99"], "cuda"),
        (["--encoding", "nope"], "--encoding nope"),
        (["--max-rejects", "few"], "--max-rejects"),
        (["--types", "NOPE"], "NOPE"),
        (["--state-dir", "out/state"], "--state-dir"),
        (["--state-dir", "in/a.jsonl"], "--state-dir"),
        (["-o", "in"], "would overwrite"),
        (["-o", "in/a.jsonl/out"], "Cannot make"),
        (["-o", "mine"], "did not write"),
        (["-o", "mine/notes.parquet"], "did not write"),
        (["missing.jsonl"], "No file or folder"),
    ],
)
def test_a_wrong_call_is_explained_and_leaves_nothing(annotate, options, message):
    append("in/a.jsonl", lines(0, 2))
    append("mine/notes.parquet", b"mine")
    before = set(Path().rglob("*"))
    assert message in annotate(*options, code=2).stderr.replace("'", "")
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize("flaw", ["labels", "head"])
def test_a_checkpoint_that_cannot_tag_is_refused(annotate, tiny_model, flaw):
    append("in/a.jsonl", lines(0, 2))
    shutil.copytree(tiny_model(labels=("LABEL_0", "LABEL_1")), "labels")
    shutil.copytree(tiny_model(), "head")
    transformers.AutoModel.from_pretrained("head").save_pretrained("head")
    assert annotate("--model", flaw, code=2).stderr.count(flaw) > 1
    assert not Path("out").exists()


@pytest.mark.parametrize("is_foreseen", [True, False])
def test_a_document_that_does_not_fit_in_memory_fails_its_file_alone(
    annotate, monkeypatch, is_foreseen
):
    def annotate_buffer(self, texts, *rest, annotate_buffer=Annotator.annotate_buffer):
        if texts.nbytes > 1e6:
            raise MemoryError
        return annotate_buffer(self, texts, *rest)

    long = json.dumps({"id": 5, "text": "Lyon " * 600_000}).encode()
    append("in/a.jsonl", lines(0, 4) + b"bad\n" + long)
    append("in/b.jsonl", lines(6, 8))
    options = [*RULES, "--max-rejects", 1]
    with monkeypatch.context() as patch:
        if is_foreseen:
            patch.setattr("batchner.job.execute.spare_memory", lambda: 50e6)
        else:
            patch.setattr(Annotator, "annotate_buffer", annotate_buffer)
        assert "a.jsonl: Record 6 has a text of 3 MB" in annotate(*options, code=1).stderr
    assert ids() == [0, 1, 2, 3, 6, 7]
    assert annotate(*options).json["documents"] == 1
