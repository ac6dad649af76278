import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from batchner import UsageError
from batchner.decode.pooling import Pooling, log_softmax
from batchner.decode.viterbi import viterbi
from batchner.ragged import mask_of
from batchner.tags import TagSet, possible_schemes
from batchner.text.tokens import Tokens
from batchner.text.words import JOINT, NOTHING, SUBWORD, WORD

PREFIXES = {"iob2": "BI", "iob1": "BI", "io": "I", "bioes": "BIES", "bilou": "BILU"}


def labels_of(scheme):
    return [*(f"{prefix}-{kind}" for kind in ("A", "b-c") for prefix in PREFIXES[scheme]), "O"]


def may_follow(before, label, scheme):
    if scheme in ("io", "iob1"):
        return True
    extends = before[0] in "BI" and label[0] in "IEL" and before[2:] == label[2:]
    must_extend = label[0] in "IEL" or (scheme != "iob2" and before[0] in "BI")
    return extends or not must_extend


def best_score(scores, labels, scheme):
    """The textbook recurrence, between an O before the text and an O after it."""
    steps = np.array([[0 if may_follow(a, b, scheme) else -np.inf for b in labels] for a in labels])
    best = steps[-1] + scores[0]
    for row in scores[1:]:
        best = (best[:, None] + steps).max(axis=0) + row
    return (best + steps[:, -1]).max()


@pytest.mark.parametrize("scheme", PREFIXES)
@pytest.mark.parametrize("seed", range(12))
def test_viterbi_finds_the_best_legal_path(scheme, seed):
    random, labels = np.random.default_rng(seed), labels_of(scheme)
    offsets = np.cumsum([0, *random.integers(1, 40, 25)])
    logits = 3 * random.standard_normal((offsets[-1], len(labels)), np.float32)
    logits[:, -1] += seed
    scores = log_softmax(logits)
    path = viterbi(scores, mask_of(offsets, len(scores)), TagSet(labels, scheme))

    for start, end in itertools.pairwise(offsets):
        tags = ["O", *(labels[tag] for tag in path[start:end]), "O"]
        assert all(may_follow(a, b, scheme) for a, b in itertools.pairwise(tags))
        found = scores[np.arange(start, end), path[start:end]].sum()
        assert found == pytest.approx(best_score(scores[start:end], labels, scheme), abs=1e-3)


@pytest.mark.parametrize(
    ("scheme", "sequence", "starts"),
    [
        ("iob2", "B-A I-A B-A I-b-c O I-A", "x.xxxx"),
        ("iob1", "I-A I-A B-A I-A", "x.x."),
        ("bioes", "B-A I-A E-A I-A S-A E-A", "x..xxx"),
        ("bilou", "B-A L-A U-A B-A L-A", "x.xx."),
    ],
)
def test_spans_start_where_conlleval_starts_them(scheme, sequence, starts):
    labels = labels_of(scheme)
    path = np.array([labels.index(label) for label in sequence.split()])
    found = TagSet(labels, scheme).span_starts(path, mask_of([0], len(path)))
    assert "".join("x" if start else "." for start in found) == starts


@pytest.mark.parametrize(
    ("labels", "scheme", "types"),
    [
        (["O", "PERSON", "E-MAIL"], "io", ("E-MAIL", "PERSON")),
        (["O", "B", "I"], "iob2", ("ENTITY",)),
        (["[PAD]", "X", "O", "B_PER", "I_PER"], "iob2", ("PER",)),
        (["O", "U-creative-work", "B-x", "L-x"], "bilou", ("creative-work", "x")),
    ],
)
def test_label_names(labels, scheme, types):
    assert possible_schemes(labels)[0] == scheme
    assert TagSet(labels, scheme).types == types


def test_a_type_without_a_begin_label_can_still_open():
    tags = TagSet(["O", "B-LOC", "I-LOC", "I-PER"], "iob2")
    scores = log_softmax(np.array([[9, 0, 0, 0], [1, 0, 0, 9]], np.float32))
    assert viterbi(scores, np.array([True, False]), tags).tolist() == [0, 3]


def test_a_scheme_must_fit_the_labels():
    with pytest.raises(UsageError, match="Use iob2"):
        TagSet(labels_of("iob2"), "bioes")


def pooled(boundaries, logits, aggregation):
    places = np.arange(len(boundaries))
    tokens = Tokens(places, places, places + 1, np.array(boundaries), np.array([0, len(places)]))
    tags = TagSet(["O", "B-A", "I-A"], "iob2")
    text = SimpleNamespace(cleaning=(), view=SimpleNamespace(characters=None))
    words, scores = Pooling(tags, aggregation)(text, tokens, np.array(logits, np.float32))
    return list(zip(words.starts, words.ends, strict=True)), scores


@pytest.mark.parametrize(
    ("aggregation", "spans", "expected"),
    [
        ("first", [(0, 3)], [[1, 0, 0]]),
        ("average", [(0, 3)], [[1, 3, 1]]),
        ("max", [(0, 3)], [[0, 9, 0]]),
        ("token", [(0, 1), (1, 3)], [[1, 0, 0], [0, 9, 0]]),
    ],
)
def test_aggregation(aggregation, spans, expected):
    logits = [[1, 0, 0], [0, 9, 0], [2, 0, 3]]
    found, scores = pooled([WORD, SUBWORD, NOTHING], logits, aggregation)
    assert found == spans
    exact = np.exp(expected)
    assert np.exp(scores) == pytest.approx(exact / exact.sum(axis=1, keepdims=True), abs=1e-6)


def test_a_compound_splits_only_where_it_would_hide_a_name():
    outside, name = [5, 0, 0], [0, 5, 0]
    boundaries = [WORD, JOINT, JOINT, WORD, JOINT, WORD, JOINT]
    logits = [outside, name, name, name, outside, outside, outside]
    assert pooled(boundaries, logits, "first")[0] == [(0, 1), (1, 3), (3, 5), (5, 7)]
