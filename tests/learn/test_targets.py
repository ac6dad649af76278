import random

import pytest

from batchner.errors import UsageError
from batchner.learn.base_model import load_base
from batchner.learn.batching import Batches
from batchner.learn.gold.examples import Example, Notes, Span
from batchner.learn.layout import Layout
from batchner.learn.record import Record
from batchner.learn.split import hold_out, without_held_out
from batchner.learn.targets import choose_word_rule, labels_for, token_labels, training_windows
from tests.tiny_models import BIO, SAMPLE_TEXTS

LABELS = labels_for(["PER", "LOC"])


def example(text, *phrases, label="PER", document=None):
    spans = tuple(Span(text.index(p), text.index(p) + len(p), label) for p in phrases)
    return Example(text, spans, "here", document=document)


def tokenized(folder, examples):
    tokenizer, layout = load_base(folder, None, LABELS, 0).tokenizer, Layout.of(examples)
    tokens = tokenizer(layout.characters, layout.words("compound"))
    return tokenizer, tokens, token_labels(layout, tokens, LABELS)


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_every_subword_of_a_name_is_labelled_by_tag_name(tiny_model, family):
    text = "an anti-Curie note to Jean-Luc Zqx Nansen, unMarie"
    gold = example(text, "Curie", "Jean-Luc Zqx", "Nansen", "Marie")
    _, tokens, targets = tokenized(tiny_model(family), [gold])
    names = []
    for start, end, target in zip(tokens.starts, tokens.ends, targets, strict=True):
        if LABELS[target] == "B-PER":
            names.append([start, end])
        elif LABELS[target] != "O":
            assert LABELS[target] == "I-PER"
            names[-1][1] = end
    assert [text[a:b] for a, b in names] == ["Curie", "Jean-Luc Zqx", "Nansen", "unMarie"]


def test_long_texts_are_learnt_whole_and_once_an_epoch(tiny_model):
    gold = [example(" ".join(SAMPLE_TEXTS) + " Zed", "Zed"), example("Ada", "Ada")]
    tokenizer, tokens, targets = tokenized(tiny_model(), gold)
    cuts = Record("iob2", 32, "compound").windows(tokens, tokenizer)
    windows = training_windows(tokenizer, tokens, cuts, targets)
    assert windows.lengths.max() <= 32
    learnt = []
    for batch in Batches(windows, 100, 1, 0, 0):
        counted = batch["weights"] > 0
        ids = batch["input_ids"].flatten()[batch["positions"]]
        learnt += zip(ids[counted].tolist(), batch["targets"][counted].tolist(), strict=True)
    assert sorted(learnt) == sorted(zip(tokens.ids.tolist(), targets.tolist(), strict=True))


@pytest.mark.parametrize(
    ("text", "rule"),
    [("anti-Ada talk", "compound"), ("Ada-led talk", "unhyphenated"), ("Ada_notes.txt", "plain")],
)
def test_the_word_rule_follows_the_gold(text, rule):
    assert choose_word_rule(Layout.of([example(text, "Ada")])) == rule


def test_a_tagger_keeps_only_the_rows_of_labels_with_the_same_name(tiny_model):
    old = load_base(tiny_model(), None, BIO, 0).model.classifier.weight
    labels = labels_for(["AAA", "LOC", "PER"])
    new = load_base(tiny_model(), None, labels, 0).model.classifier.weight
    assert len(labels) == len(BIO)
    assert new[labels.index("B-PER")].equal(old[BIO.index("B-PER")])
    assert not any(new[labels.index("B-AAA")].equal(row) for row in old)


def test_the_split_keeps_copies_together_and_ignores_row_order():
    gold = [example(f"{case} Ada {n}", "Ada") for n in range(60) for case in ("see", "SEE ")]
    gold.append(example("only Oslo", "Oslo", label="LOC"))
    for seed in range(20):
        training, held_out = hold_out(gold, seed)
        assert len(held_out) == 14
        assert not {e.text.split()[-1] for e in training} & {e.text.split()[-1] for e in held_out}
        assert gold[-1] in training
        assert set(hold_out(random.Random(seed).sample(gold, len(gold)), seed)[1]) == set(held_out)


def test_the_split_keeps_documents_together():
    gold = [example(f"Ada {n}", "Ada", document=str(n // 4)) for n in range(200)]
    training, held_out = hold_out(gold, 0)
    assert not {e.document for e in training} & {e.document for e in held_out}
    assert len(held_out) == 20


def test_no_text_is_both_learnt_and_scored():
    gold = [example("see Ada", "Ada"), example("ask Ada", "Ada")]
    assert without_held_out(gold, gold[:1], Notes()) == gold[1:]
    with pytest.raises(UsageError, match="in --dev too"):
        without_held_out(gold, gold, Notes())
    with pytest.raises(UsageError, match="too few"):
        hold_out(gold[:1], 0)
