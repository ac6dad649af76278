"""int8 and drafts: what they change, and that they say so."""

import json
import random
import shutil
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from batchner import Annotator, UsageError
from batchner.finders.model.routing import Routing, route
from batchner.model.batches import Batch
from batchner.model.checkpoint import load_checkpoint
from tests.parity import mixed_batch, one_by_one, relative_error
from tests.tiny_models import PACKED_FAMILIES, SAMPLE_TEXTS

WORDS = " ".join(SAMPLE_TEXTS).split()


def shuffled_texts(count, seed):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randrange(3, 70))) for _ in range(count)]


def places(column):
    rows = enumerate(column.to_pylist())
    return {
        (row, span["start"], span["end"], span["label"]) for row, spans in rows for span in spans
    }


@pytest.mark.parametrize("family", [f for f in PACKED_FAMILIES if f != "modernbert"])
def test_int8_is_close_to_the_stock_model(tiny_model, family):
    tagger = Annotator(tiny_model(family), device="cpu", precision="int8").models[0].tagger
    batch = mixed_batch()
    expected = one_by_one(load_checkpoint(tiny_model(family)).stock, batch)
    assert 1e-3 < relative_error(tagger.runner.run(batch), expected) < 0.1


def test_int8_finds_the_same_names_and_reports_agreement(real_model, real_annotator):
    annotator = Annotator(real_model, device="cpu", precision="int8")
    found, expected = (places(each.annotate(SAMPLE_TEXTS)) for each in (annotator, real_annotator))
    assert len(found & expected) >= 0.95 * len(expected)
    assert annotator.agreement >= 0.95
    assert real_annotator.agreement is None


def test_int8_gives_the_same_with_a_fresh_a_cached_and_a_damaged_calibration(
    tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def run():
        return Annotator(tiny_model(), device="cpu", precision="int8").annotate(SAMPLE_TEXTS)

    fresh = run()
    (cached,) = (tmp_path / "batchner").iterdir()
    written = cached.stat().st_mtime_ns
    assert run() == fresh
    assert cached.stat().st_mtime_ns == written
    cached.write_bytes(b"cut")
    assert run() == fresh


@pytest.mark.parametrize("family", ["deberta-v2", "modernbert"])
def test_int8_is_refused_where_it_cannot_run(tiny_model, family):
    with pytest.raises(UsageError, match="Use --precision auto"):
        Annotator(tiny_model(family), device="cpu", precision="int8")


def test_int8_does_not_load_the_runtimes_telemetry(tiny_model):
    Annotator(tiny_model(), device="cpu", precision="int8")
    assert "openvino" in sys.modules
    assert not any(module for name, module in sys.modules.items() if "openvino_telemetry" in name)


@pytest.mark.parametrize("context", [0, 4, 16, None])
@pytest.mark.parametrize("seed", range(5))
def test_thinned_windows_answer_for_every_unsure_word_from_its_own_window(seed, context):
    rng = np.random.default_rng(seed)
    shape = mixed_batch(seed=seed)
    inner = (shape.positions > 0) & (np.roll(shape.positions, -1) > 0)
    work = Batch(np.arange(len(shape.ids)), shape.offsets, shape.wanted[inner[shape.wanted]])
    logits = np.zeros((len(work.wanted), 3), np.float32)
    is_unsure = rng.random(len(logits)) < 0.02
    logits[~is_unsure, (rng.random((~is_unsure).sum()) < 0.1).astype(int)] = 9

    thinned, rows = route(work, logits, np.arange(3) > 0, Routing(0.9, context), (1, 1))
    assert set(np.flatnonzero(is_unsure)) <= set(rows)
    assert (thinned.ids[thinned.wanted] == work.wanted[rows]).all()
    assert (thinned.positions == work.positions[thinned.ids]).all()
    assert (np.diff(thinned.lengths) <= 0).all()
    for ids in np.split(thinned.ids, thinned.offsets[1:-1]):
        window = np.searchsorted(work.offsets, ids[0])
        start, end = work.offsets[window : window + 2]
        assert (ids[0], ids[-1]) == (start, end - 1)
        assert set(ids) & set(work.wanted[is_unsure])
        assert context is not None or len(ids) == end - start


def write_corpus(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def distilled(cli, model, folder, *options):
    corpus = write_corpus(folder / "corpus.jsonl", shuffled_texts(120, 0))
    result = cli("distill", corpus, "--model", model, "-o", folder / "draft", "--json", *options)
    assert result.code == 0, result.stderr
    return folder / "draft", result.json


@pytest.mark.parametrize("family", ["bert", "distilbert", "modernbert", "deberta-v2"])
def test_a_draft_reaches_its_agreement_on_new_text_and_also_tags_alone(
    cli, tiny_model, tmp_path, family
):
    model = tiny_model(family)
    draft, facts = distilled(cli, model, tmp_path, "--agreement", 0.8, "--epochs", 1)
    assert facts["agreement"] >= 0.8
    assert facts["layers"] == 1

    texts = shuffled_texts(40, 1)
    expected = places(Annotator(model).annotate(texts))
    corpus = write_corpus(tmp_path / "new.jsonl", texts)
    result = cli(
        "annotate", corpus, "-o", tmp_path / "out", "--model", model, "--draft", draft, "--json"
    )
    found = places(pq.read_table(tmp_path / "out")["entities"])
    true_agreement = 2 * len(found & expected) / (len(found) + len(expected))
    assert true_agreement > 0.75
    assert result.json["agreement"] == pytest.approx(true_agreement, abs=0.1)
    assert "Agreement with the full model" in result.stderr
    assert places(Annotator(draft).annotate(texts)) != expected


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


def test_too_little_text_is_refused_and_leaves_nothing(cli, tiny_model, tmp_path):
    corpus = write_corpus(tmp_path / "corpus.jsonl", ["Oslo", "Bergen"])
    result = cli("distill", corpus, "--model", tiny_model(), "-o", tmp_path / "draft")
    assert (result.code, "too few to measure" in result.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == [corpus]
