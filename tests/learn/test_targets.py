import random

import pytest

from batchner.errors import UsageError
from batchner.learn.fit import Batches
from batchner.learn.flat_examples import FlatExamples
from batchner.learn.gold.examples import Example, Notes, Span
from batchner.learn.held_out import hold_out, without_held_out
from batchner.learn.recipe import load_base
from batchner.learn.targets import Record, choose_record, labels_for, token_labels, training_windows
from batchner.text.view import CLEANING
from tests.tiny_models import BIO, SAMPLE_TEXTS

LABELS = labels_for(["PER", "LOC"])


def example(text, *phrases, label="PER", document=None):
    spans = tuple(Span(text.index(p), text.index(p) + len(p), label) for p in phrases)
    return Example(text, spans, "here", document=document)


def tokenized(folder, examples, window=128, rule="compound", aggregation="first"):
    tokenizer, flat = load_base(folder, None, LABELS, 0).tokenizer, FlatExamples.of(examples)
    record = Record("iob2", window, rule, "words", aggregation, CLEANING)
    text = record.preprocessor(tokenizer)(flat.characters)
    return tokenizer, text, token_labels(flat, text, LABELS, aggregation)


def names_taught(text, targets):
    names, spelling = [], text.view.characters.text
    for start, end, target in zip(text.tokens.starts, text.tokens.ends, targets, strict=True):
        if LABELS[target] == "B-PER":
            names.append([start, end])
        elif LABELS[target] != "O":
            assert LABELS[target] == "I-PER"
            names[-1][1] = end
    return [spelling[start:end] for start, end in names]


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_every_subword_of_a_name_is_labelled_by_tag_name(tiny_model, family):
    text = "an anti-Curie note to Jean-Luc Zqx Nansen, unMarie"
    gold = example(text, "Curie", "Jean-Luc Zqx", "Nansen", "Marie")
    _, prepared, targets = tokenized(tiny_model(family), [gold])
    assert names_taught(prepared, targets) == ["Curie", "Jean-Luc Zqx", "Nansen", "unMarie"]


def test_spans_follow_their_text_into_the_cleaned_view(tiny_model):
    gold = example("<p>By <b>Ada</b> &amp; O&#39;Neil</p><li>Zed</li>", "Ada", "O&#39;Neil", "Zed")
    _, prepared, targets = tokenized(tiny_model(), [gold])
    assert names_taught(prepared, targets) == ["Ada", "O'Neil", "Zed"]


def test_long_texts_are_learnt_whole_and_once_an_epoch(tiny_model):
    gold = [example(" ".join(SAMPLE_TEXTS) + " Zed", "Zed"), example("Ada", "Ada")]
    tokenizer, text, targets = tokenized(tiny_model(), gold, window=32)
    windows = training_windows(tokenizer, text, targets, "first")
    assert windows.lengths.max() <= 32
    learnt = []
    for batch in Batches([windows], 100, 0, 0):
        counted = batch["weights"] > 0
        ids = batch["input_ids"].flatten()[batch["positions"]]
        learnt += zip(ids[counted].tolist(), batch["targets"][counted].tolist(), strict=True)
    assert sorted(learnt) == sorted(zip(text.tokens.ids.tolist(), targets.tolist(), strict=True))


def record_for(folder, *examples):
    return choose_record(
        FlatExamples.of(examples), load_base(folder, None, LABELS, 0).tokenizer, 128
    )


@pytest.mark.parametrize(
    ("text", "name", "units"),
    [
        ("anti-Ada talk", "Ada", ("compound", "first")),
        ("Ada-led talk", "Ada", ("unhyphenated", "first")),
        ("Ada_notes.txt", "Ada", ("plain", "first")),
        ("to Osloon now", "Oslo", ("plain", "token")),
        ("홍길동은 갔다", "홍길동", ("characters", "token")),
    ],
)
def test_the_units_follow_the_gold(tiny_model, text, name, units):
    record = record_for(tiny_model(), example(text, name))
    assert (record.word_rule, record.aggregation) == units


@pytest.mark.parametrize(
    ("text", "phrase", "left_out"),
    [
        ("We met Ada today.", "Ada", set()),
        ("See https://example.com/ada today.", "https://example.com/ada", {"links"}),
        ('See <a title="Ada">this</a> today.', "Ada", {"markup"}),
        ("Ada Road\nOslo", "Ada Road\nOslo", {"lists"}),
        ("Ada Road\n\nOslo", "Ada Road\n\nOslo", {"breaks"}),
        ("At Ada Road<br>Oslo", "Ada Road<br>Oslo", {"breaks"}),
        ('Ask <a href="mailto:a@b.no">Ada</a> now.', "a@b.no", {"links"}),
        ("the sign and ?!", "?!", {"entities", "case"}),
    ],
)
def test_cleaning_hides_nothing_that_the_gold_marks(tiny_model, text, phrase, left_out):
    assert set(CLEANING) - set(record_for(tiny_model(), example(text, phrase)).cleaning) == left_out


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
