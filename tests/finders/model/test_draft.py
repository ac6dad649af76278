"""Annotating with a draft."""

import json
import shutil
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from batchner import Annotator, UsageError
from tests.drafts import distilled, places, shuffled_texts

# Holds a model, and a draft of it that release 0.1.0 made.
FORMAT_1 = Path(__file__).parents[2] / "output" / "format_1.tar.xz"


@pytest.fixture
def released(tmp_path):
    with tarfile.open(FORMAT_1) as archive:
        archive.extractall(tmp_path, filter="data")

    def annotator(routing=None, **options):
        if routing:
            path = tmp_path / "draft" / "config.json"
            config = json.loads(path.read_text())
            config["batchner"]["draft"]["routing"] = routing
            path.write_text(json.dumps(config))
        return Annotator(tmp_path / "model", **{"draft": tmp_path / "draft"} | options)

    return annotator


def test_a_draft_of_the_first_release_keeps_its_agreement(released):
    texts = shuffled_texts(40, 1)
    found, expected = (places(each.annotate(texts)) for each in (released(), released(draft=None)))
    assert len(found & expected) >= 0.97 * len(found | expected) > 100


def test_a_texts_result_does_not_depend_on_other_rows(released):
    annotator = released({"threshold": 0.2, "context": 4, "copies": True}, window=32)
    sentences = [f"{text}." for text in shuffled_texts(6, 2)]
    texts = [" ".join(sentences[first:] + sentences[:first]) for first in range(6)] + ["", None]
    alone = [annotator.annotate([text]) for text in texts]
    expected = {(row, *span[1:]) for row, each in enumerate(alone) for span in places(each)}
    assert places(annotator.annotate(texts)) == expected
    assert places(released(draft=None, window=32).annotate(texts)) != expected


def test_a_faulty_record_is_named(released):
    with pytest.raises(UsageError, match=r"config.json: .*\$.routing.threshold"):
        released({"threshold": "high", "context": 4})


def test_a_draft_belongs_to_one_model_and_to_the_job_it_began(cli, tiny_model, tmp_path):
    draft, _ = distilled(cli, tiny_model(), tmp_path, "--epochs", 1)
    job = ["annotate", tmp_path / "corpus.jsonl", "-o", tmp_path / "out", "--model"]

    for model, folder, message in [
        (tiny_model(seed=1), draft, "was made for another model"),
        (tiny_model(), tiny_model(), "not a draft"),
        (tiny_model(), tmp_path / "absent", "not a folder"),
    ]:
        result = cli(*job, model, "--draft", folder)
        assert (result.code, message in result.stderr) == (2, True)

    job += [tiny_model(), "--precision", "int8", "--device", "cpu"]
    assert cli(*job, "--draft", draft).code == 0
    assert cli(*job, "--draft", draft.rename(tmp_path / "moved"), "--json").json["skipped"] == 120
    without = cli(*job)
    assert (without.code, "--draft is unset" in without.stderr) == (2, True)


@pytest.mark.usefixtures("forked_workers")
def test_relative_paths_reach_workers_and_shards(cli, tiny_model, tmp_path, monkeypatch):
    distilled(cli, shutil.copytree(tiny_model(), tmp_path / "model"), tmp_path, "--epochs", 1)
    (tmp_path / "below").mkdir()
    for folder, up, shard, device in [(".", "", "0/2", "cpu,cpu"), ("below", "../", "1/2", "cpu")]:
        monkeypatch.chdir(tmp_path / folder)
        result = cli(
            *("annotate", f"{up}corpus.jsonl", "-o", f"{up}out", "--part-rows", 20, "--json"),
            *("--model", f"{up}model", "--draft", f"{up}draft"),
            *("--shard", shard, "--device", device),
        )
        assert result.code == 0, result.stderr
        assert result.json["documents"] > 0
        assert result.json["agreement"] is not None
    assert result.json["complete"]
    assert pq.read_table(tmp_path / "out").num_rows == 120
