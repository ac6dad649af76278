import itertools
import json

import pytest
import torch
import transformers

from batchner import Annotator
from tests.tiny_models import SAMPLE_DATA

PEOPLE = ["Marie Curie", "Roald Amundsen", "Nansen", "Graham Bell"]
PLACES = ["Paris", "Nova Scotia", "Espoo", "Vienna"]
FRAMES = ["{} left for {}.", "Then {} died in {}, alone", "a note from {} in {}"]
SAMPLE = SAMPLE_DATA / "rail_requests.csv"


@pytest.fixture
def gold(tmp_path):
    lines = [
        frame.format(f"[who : {person}]", f"[where : {place}]")
        for frame, person, place in itertools.product(FRAMES, PEOPLE, PLACES)
    ]
    (path := tmp_path / "gold.txt").write_text("\n".join(lines))
    return path


@pytest.fixture
def quick(cli, tiny_model):
    return lambda gold, *more: cli("train", gold, "--base", tiny_model(), "--epochs", 1, *more)


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert"])
def test_the_model_works_in_annotate_and_the_pipeline(cli, tiny_model, gold, tmp_path, family):
    out = tmp_path / "model"
    options = ["--epochs", 20, "--learning-rate", 0.005, "--json"]
    result = cli("train", gold, "--base", tiny_model(family), "-o", out, *options).json
    assert result["labels"] == ["O", "B-where", "I-where", "B-who", "I-who"]
    assert (result["training_examples"], result["held_out_examples"], result["f1"]) == (43, 5, 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gold.txt", "model"]
    assert "| all types | 100.0 |" in (out / "README.md").read_text()

    text, expected = "Marie Curie left for Nova Scotia.", ["Marie Curie", "Nova Scotia"]
    annotator = Annotator(str(out))
    assert annotator.options.window == result["record"]["window"] == 64
    assert [entity["text"] for entity in annotator.annotate([text]).to_pylist()[0]] == expected
    for strategy in ("simple", "first"):
        pipe = transformers.pipeline("ner", str(out), aggregation_strategy=strategy, device="cpu")
        assert [text[e["start"] : e["end"]].strip(" .") for e in pipe(text)] == expected


def test_the_seed_and_not_the_row_order_decides_the_weights(quick, gold, tmp_path):
    def weights(name, *options):
        assert quick(gold, "-o", tmp_path / name, *options).code == 0
        return (tmp_path / name / "model.safetensors").read_bytes()

    first = weights("a")
    gold.write_text("\n".join(reversed(gold.read_text().splitlines())))
    assert weights("b") == first != weights("c", "--seed", 1)


def test_only_our_own_model_is_replaced_and_only_on_request(quick, gold, tmp_path):
    (out := tmp_path / "model").mkdir()
    assert quick(gold, "-o", out).code == 0
    assert "--overwrite" in quick(gold, "-o", out).stderr
    assert quick(SAMPLE, "-o", out, "--overwrite").code == 0
    assert "B-station" in json.loads((out / "config.json").read_text())["label2id"]

    (out / "notes.txt").write_text("mine")
    for target in (out, gold, tmp_path):
        assert quick(gold, "-o", target, "--overwrite").code == 2
    assert (out / "notes.txt").read_text() == "mine"


def test_a_failed_run_leaves_no_model_and_the_next_finishes(quick, gold, tmp_path, monkeypatch):
    def fill_disk(*_, **__):
        raise OSError(28, "No space left on device")

    out = tmp_path / "model"
    with monkeypatch.context() as patch:
        patch.setattr(transformers.PreTrainedTokenizerBase, "save_pretrained", fill_disk)
        failed = quick(gold, "-o", out, "--epochs", 2)
    assert (failed.code, out.exists()) == (1, False)
    assert "No space left" in failed.stderr
    again = quick(gold, "-o", out, "--epochs", 2)
    assert (again.code, out.exists()) == (0, True)
    assert "Going on from step" in again.stderr


def test_a_checkpoint_that_cannot_be_written_is_explained(quick, gold, tmp_path, monkeypatch):
    save = torch.save
    monkeypatch.setattr(torch, "save", lambda weights, *_, **__: save(weights, "/dev/full"))
    failed = quick(gold, "-o", tmp_path / "model", "--epochs", 2)
    assert (failed.code, "Check the space" in failed.stderr) == (1, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--window", 9999], "at most 512"), (["--dev", SAMPLE], "same names")],
)
def test_a_wrong_call_leaves_nothing(quick, gold, tmp_path, options, message):
    result = quick(gold, "-o", tmp_path / "model", *options)
    assert result.code == 2
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == [gold]


def test_spans_inside_words_are_learnt_as_they_are(cli, tiny_model, tmp_path):
    endings = itertools.product(["Nansen", "Curie", "Bell"], ["lle", "lta", "ssa"], PLACES)
    rows = [
        {"text": f"{name}{ending} {place}", "label": [[0, len(name), "who"]]}
        for name, ending, place in endings
    ]
    (gold := tmp_path / "gold.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = ["--epochs", 20, "--learning-rate", 0.005, "--json"]
    result = cli("train", gold, "--base", tiny_model(), "-o", tmp_path / "model", *options).json
    assert (result["record"]["aggregation"], result["f1"]) == ("token", 1)
    entities = Annotator(tmp_path / "model").annotate(["Curielta Espoo"]).flatten()
    assert entities.field("text").to_pylist() == ["Curie"]
