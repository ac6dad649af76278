import random
from collections import Counter

from batchner import Annotator
from batchner.learn.augment import label_with, mentions_in, mixed_epochs, with_names_swapped
from batchner.learn.gold.examples import Example, Span

NAMES = {"who": ["Ada", "Jean-Luc Picard", "홍길동"], "where": ["Oslo", "São 🌴 Tomé"]}


def random_example(rng):
    text, spans = "", []
    for label in rng.choices(list(NAMES), k=rng.randrange(4)):
        text += rng.choice(["", " to ", ", "])
        name = rng.choice(NAMES[label])
        spans.append(Span(len(text), len(text) + len(name), label))
        text += name
    return Example(text + ".", tuple(spans), "here")


def frame(example):
    text = example.text
    for start, end, label in reversed(example.spans):
        text = f"{text[:start]}<{label}>{text[end:]}"
    return text


def test_swapping_changes_only_names_and_keeps_their_types():
    rng = random.Random(0)
    gold = [random_example(rng) for _ in range(200)]
    first, second = with_names_swapped([gold] * 2, mentions_in(gold), 0)
    assert gold != first != second
    for epoch in (first, second):
        assert list(map(frame, epoch)) == list(map(frame, gold))
        assert set(mentions_in(epoch)) == set(mentions_in(gold))


def test_a_name_gets_its_commonest_type_and_the_gold_counts_most():
    patterns = ["where=Oslo|Ada", "who=OSLO"]
    texts = ["in Oslo", "in Oslo now", "by OSLO", "in Ada", "nothing"]
    gold = [Example("ask ada", (Span(4, 7, "who"),), "here")]
    labelled, _ = label_with(Annotator("none", pattern=patterns), texts, gold)
    assert list(mentions_in(labelled)) == [("Oslo", "where")] * 2 + [
        ("OSLO", "where"),
        ("Ada", "who"),
    ]
    assert [example.text for example in labelled] == texts


def test_every_epoch_has_the_gold_and_the_last_have_nothing_else():
    gold = [Example("gold", (), "here")]
    labelled = [Example(f"text {n}", (), "there") for n in range(7)]
    epochs = mixed_epochs(gold, labelled, 10, 0)
    assert Counter(each for epoch in epochs for each in epoch) == Counter(gold * 10 + labelled * 3)
    assert epochs[-2:] == [gold, gold]
