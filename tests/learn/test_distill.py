"""`batchner distill`, from a corpus to a draft or a refusal."""

import json

import pyarrow.parquet as pq
import pytest

from batchner import Annotator
from tests.drafts import distilled, places, shuffled_texts, write_corpus


@pytest.mark.parametrize(
    ("family", "reading"),
    [("bert", "words"), ("distilbert", "words"), ("modernbert", "raw"), ("deberta-v2", "raw")],
)
def test_a_draft_reaches_its_agreement_on_new_text_and_also_tags_alone(
    cli, tiny_model, tmp_path, family, reading
):
    model = tiny_model(family)
    options = ["--reading", reading, "--agreement", 0.8, "--epochs", 1]
    draft, facts = distilled(cli, model, tmp_path, *options)
    assert facts["agreement"] >= 0.8
    assert facts["layers"] == 1

    texts = shuffled_texts(40, 1)
    expected = places(Annotator(model, reading=reading).annotate(texts))
    corpus = write_corpus(tmp_path / "new.jsonl", texts)
    options = ["--model", model, "--reading", reading, "--draft", draft, "--json"]
    result = cli("annotate", corpus, "-o", tmp_path / "out", *options)
    found = places(pq.read_table(tmp_path / "out")["entities"])
    true_agreement = 2 * len(found & expected) / (len(found) + len(expected))
    assert true_agreement > 0.75
    assert result.json["agreement"] == pytest.approx(true_agreement, abs=0.1)
    assert "Agreement with the full model" in result.stderr
    assert places(Annotator(draft).annotate(texts)) != expected


def test_one_long_text_is_enough(cli, tiny_model, tmp_path):
    (book := tmp_path / "book.txt").write_text("\n".join(shuffled_texts(60, 0)))
    options = ["--model", tiny_model(), "--epochs", 1, "--agreement", 0.8, "--json"]
    facts = cli("distill", book, "-o", tmp_path / "draft", *options).json
    assert facts["agreement"] >= 0.8
    assert facts["training_tokens"] > 3 * facts["spans"] > 0


def test_a_draft_that_will_not_pay_is_saved_with_a_plain_warning(cli, tiny_model, tmp_path):
    corpus = write_corpus(tmp_path / "corpus.jsonl", shuffled_texts(120, 0))
    options = ["--model", tiny_model(), "--layers", 2, "--width", 0.1, "--epochs", 1]
    result = cli("distill", corpus, "-o", tmp_path / "draft", *options, "--agreement", 1)
    assert result.code == 0
    assert "This draft will not pay: it sends 100% of the tokens" in result.stderr
    assert "pays off    never" in result.stdout
    assert json.loads((tmp_path / "draft" / "training.json").read_text())["agreement"] == 1


@pytest.mark.parametrize(
    ("texts", "family", "options", "message"),
    [
        ([""], "bert", [], "no text to learn from"),
        (["Oslo"], "bert", [], "too few to measure"),
        (["Oslo", "Bergen"], "bert", ["--layers", 3], "the model has 2"),
        (["Oslo", "Bergen"], "openai_privacy_filter", [], "mixture of experts"),
    ],
)
def test_a_refusal_leaves_nothing(cli, tiny_model, tmp_path, texts, family, options, message):
    corpus = write_corpus(tmp_path / "corpus.jsonl", texts)
    model = tiny_model(family)
    result = cli("distill", corpus, "--model", model, "-o", tmp_path / "draft", *options)
    assert (result.code, message in result.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == [corpus]
