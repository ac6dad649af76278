"""What goes to the full model, and where its answers go. The logits here are made up."""

import numpy as np
import pyarrow as pa
import pytest

from batchner.finders.model.draft import Question, Router, Routing, stretches_for
from batchner.finders.model.tagger import Tagger
from batchner.options import Options
from batchner.text.characters import Characters
from tests.drafts import shuffled_texts

FILLER = "and so it went on and on and on."
PERSON, PLACE = 1, 3


@pytest.fixture(scope="module")
def taggers(tiny_model):
    choices = {"aggregation": "first", "window": 40, "device": "cpu"}
    return {
        "sentences": Tagger(Options(tiny_model(), reading="words", **choices)),
        "overlapping": Tagger(Options(tiny_model("roberta"), reading="raw", overlap=8, **choices)),
    }


def prepared(tagger, texts):
    return tagger.workload(Characters.of(pa.array(texts)), [tagger.decoder()])


def sequences(batch):
    pairs = list(zip(batch.ids.tolist(), batch.positions.tolist(), strict=True))
    edges = zip(batch.offsets, batch.offsets[1:], strict=False)
    return [tuple(pairs[start:end]) for start, end in edges]


def window_of(batch, rows):
    return np.searchsorted(batch.offsets, batch.wanted[rows], "right") - 1


@pytest.mark.parametrize("kind", ["sentences", "overlapping"])
@pytest.mark.parametrize("context", [0, 4, None])
@pytest.mark.parametrize("seed", range(3))
def test_each_word_asked_about_is_answered_in_its_own_window_thinned(taggers, kind, context, seed):
    tagger, rng = taggers[kind], np.random.default_rng(seed)
    work = prepared(tagger, shuffled_texts(8, seed) * 2)
    is_asked, is_named = rng.random((2, len(work.wanted))) < [[0.05], [0.1]]
    allowances = is_asked * rng.choice([0, 0, 40], len(is_asked))
    found = stretches_for(Question(is_asked, is_named, context, allowances), work, tagger.tokenizer)

    assert set(np.flatnonzero(is_asked)) <= set(found.answered)
    thin, whole = sequences(found.batch), sequences(work.batch)
    assert len(set(thin)) == len(thin)
    assert (np.diff(found.batch.lengths) <= 0).all()
    rows = work.rows[found.answered]
    places = found.batch.wanted[found.rows], work.batch.wanted[rows]
    assert (found.batch.positions[places[0]] == work.batch.positions[places[1]]).all()
    for a, b in zip(window_of(found.batch, found.rows), window_of(work.batch, rows), strict=True):
        assert {whole[b][0], whole[b][-1]} <= set(thin[a]) <= set(whole[b])
        assert context is not None or thin[a] == whole[b]
    in_whole = window_of(work.batch, work.rows[allowances > 0])
    assert {whole[index] for index in in_whole} <= set(thin)
    assert context is None or sum(map(len, thin)) < sum(map(len, whole))


def route(tagger, texts, copies=True, certainty=9):
    """The draft half thinks "Oslo" a person. Gives each mention's label, and how many were sent."""
    work = prepared(tagger, texts)
    words = work.text.view.characters.slices(work.tokens.starts, work.tokens.ends).to_pylist()
    is_name = np.array(words) == "Oslo"
    drafted = np.zeros((len(words), len(tagger.tags.labels)), np.float32)
    drafted[~is_name, 0], drafted[is_name, PERSON] = 9, 2
    sent = []

    def answer(stretches):
        sent.extend(stretches.answered[is_name[stretches.answered]])
        logits = drafted[stretches.answered]
        logits[is_name[stretches.answered], PLACE] = certainty
        return logits

    router = Router(Routing(0.9, 2, copies), tagger.tags, tagger.tokenizer)
    return router.corrected(work, drafted, answer)[is_name].argmax(axis=1).tolist(), len(sent)


def test_an_unsure_name_is_sent_once_for_each_text(taggers):
    text = f"Oslo {FILLER} " * 3
    tagger = taggers["sentences"]
    assert route(tagger, [text]) == ([PLACE] * 3, 1)
    assert route(tagger, [text, "", text, "Oslo"]) == ([PLACE] * 7, 3)
    assert route(tagger, [text], copies=False) == ([PLACE] * 3, 3)


def test_an_answer_that_is_itself_unsure_is_not_copied(taggers):
    assert route(taggers["sentences"], [f"Oslo {FILLER} " * 3], certainty=3) == ([PLACE] * 3, 3)


def answered_words(tagger, text, certainties, routing):
    """The words that get the full model's answer. Those in `certainties` are drafted as names."""
    work = prepared(tagger, [text])
    words = work.text.view.characters.slices(work.tokens.starts, work.tokens.ends).to_pylist()
    drafted = np.zeros((len(words), len(tagger.tags.labels)), np.float32)
    for row, word in zip(drafted, words, strict=True):
        row[PERSON if word in certainties else 0] = certainties.get(word, 20)
    router = Router(routing, tagger.tags, tagger.tokenizer)
    logits = router.corrected(work, drafted, lambda stretches: -drafted[stretches.answered])
    return " ".join(np.array(words)[(logits != drafted).any(axis=1)])


def test_a_name_with_one_unsure_word_is_asked_about_whole(taggers):
    text, certainties = "so Anna Berg Oslo went on", {"Anna": 20, "Berg": 20, "Oslo": 2}
    found = answered_words(taggers["sentences"], text, certainties, Routing(0.9, 0))
    assert found == "Anna Berg Oslo"


def test_a_window_goes_whole_only_where_an_error_is_likely(taggers):
    text, routing = "so it is Oslo and so on", Routing(0.999, 0, tokens_per_error=40)
    assert answered_words(taggers["sentences"], text, {"Oslo": 2}, routing) == text
    assert answered_words(taggers["sentences"], text, {"Oslo": 7}, routing) == "Oslo"
