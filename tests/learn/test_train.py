import itertools
import json

import pytest
import torch
import transformers

from batchner import Annotator
from batchner.learn import train
from batchner.learn.gold.examples import Example
from batchner.learn.recipe import base_for, languages_in
from tests.drafts import write_corpus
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
    assert (result["training_examples"], result["held_out_examples"], result["f1"]) == (48, 5, 1)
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


@pytest.fixture
def taught(monkeypatch):
    """The examples of each epoch, as training turns them into windows."""
    epochs, windows = [], train._Learner._windows

    def spy(self, examples):
        epochs.append(examples)
        return windows(self, examples)

    monkeypatch.setattr(train._Learner, "_windows", spy)
    return epochs


def test_small_gold_is_scored_before_the_rest_of_it_is_learnt(quick, taught, tmp_path):
    (gold := tmp_path / "gold.txt").write_text("\n".join(f"{n} by [who : Ada]" for n in range(40)))
    result = quick(gold, "-o", tmp_path / "model", "--json")
    assert [len({example.text for example in epoch}) for epoch in taught] == [36, 40]
    assert (result.json["training_examples"], result.json["fitted"]["scores"]) == (40, {})
    said = "rest on 4 entities in 4 held-out examples. They were taken before"
    assert said in result.stderr
    assert said in (tmp_path / "model" / "README.md").read_text()


def test_dev_is_never_learnt_and_chooses_the_epoch_only_on_request(quick, gold, taught, tmp_path):
    (dev := tmp_path / "dev.txt").write_text("we rang [who : Nansen]")
    plain = quick(gold, "--dev", dev, "-o", tmp_path / "a", "--json").json
    assert not any("rang" in example.text for epoch in taught for example in epoch)
    patient = quick(gold, "--dev", dev, "-o", tmp_path / "b", "--patience", 1, "--json").json
    assert ["best epoch" in each["scored"] for each in (plain, patient)] == [False, True]


def test_ample_gold_is_learnt_as_it_is_and_chooses_the_epoch(quick, taught, tmp_path):
    lines = [f"{n} [who : Ada{n}] [where : Oslo]" for n in range(1000)]
    (gold := tmp_path / "gold.txt").write_text("\n".join(lines))
    result = quick(gold, "-o", tmp_path / "model", "--batch-tokens", 4000, "--json").json
    assert (result["training_examples"], list(result["fitted"]["scores"])) == (900, ["1"])
    (epoch,) = taught
    assert all(each.text.split()[1] == "Ada" + each.text.split()[0] for each in epoch)


def test_unlabelled_text_is_labelled_and_learnt(cli, tiny_model, gold, taught, tmp_path):
    (corpus := tmp_path / "corpus.csv").write_text("id,body\n1,a note from Nansen in Espoo too\n")
    options = ["--base", tiny_model(), "--epochs", 20, "--learning-rate", 0.005, "--json"]
    command = ["train", gold, "-o", tmp_path / "model", "--unlabelled", corpus, *options]
    refused = cli(*command)
    assert (refused.code, "with --unlabelled-column" in refused.stderr, taught) == (2, True, [])

    result = cli(*command, "--unlabelled-column", "body").json
    assert (result["training_examples"], result["unlabelled_texts"]) == (48, 1)
    learnt = [each for epoch in taught for each in epoch if each.text.endswith(" too")]
    assert {tuple(span.label for span in each.spans) for each in learnt} == {("who", "where")}
    assert cli("evaluate", gold, "--model", tmp_path / "model", "--json").json["f1"] == 1


def test_a_corpus_without_text_is_refused(quick, gold, tmp_path):
    corpus = write_corpus(tmp_path / "corpus.jsonl", [""])
    result = quick(gold, "-o", tmp_path / "model", "--unlabelled", corpus)
    assert (result.code, "no text to learn from" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("line", "sentences", "is_refused"),
    [
        ("[tea : Assam {}]", 0, True),
        ("- [tea : Assam {}], [tea : Sencha].", 3, True),
        ("[tea : Assam {}]", 12, False),
        ("[number : {}] [street : Mill Lane]", 0, False),
    ],
)
def test_a_list_of_names_is_no_gold(quick, tmp_path, line, sentences, is_refused):
    lines = [line.format(n) for n in range(30)]
    lines += [f"pour {n} cups of [tea : Oolong]" for n in range(sentences)]
    (gold := tmp_path / "gold.txt").write_text("\n".join(lines))
    result = quick(gold, "-o", tmp_path / "model")
    assert (result.code, "--terms" in result.stderr) == (2 * is_refused, is_refused)


def test_the_types_that_a_base_will_lose_are_named(quick, gold, tmp_path):
    gold.write_text(gold.read_text().replace("[who", "[PER"))
    warning = quick(gold, "-o", tmp_path / "model").stderr.partition("The base tags ")[2]
    assert warning.startswith("LOC, creative-work, and the gold does not")
    assert f"--model {tmp_path / 'model'}" in warning


@pytest.mark.parametrize(
    ("texts", "languages", "base"),
    [
        (["wake me at nine", "play some jazz", "is it cold in Oslo"] * 9, ["en"], "roberta-base"),
        (["weck mich um neun", "spiel etwas Jazz", "ist es kalt"] * 9, ["de"], "xlm-roberta-base"),
        (["我们明天去北京看朋友。"] * 9, ["zh"], "xlm-roberta-base"),
        (["A7 12"], [], "xlm-roberta-base"),
        (["qzx vbnk wrtp " * 20, "Show me the sales of last week. " * 9], ["en"], "roberta-base"),
    ],
)
def test_the_default_base_suits_the_language(texts, languages, base):
    assert languages_in([Example(text, (), "here") for text in texts]) == languages
    assert base_for(languages) == f"FacebookAI/{base}"
