import numpy as np
import pytest

from batchner.model.batches import pack
from batchner.ragged import offsets_of, ranges
from batchner.text.tokens import Tokens
from batchner.text.windows import sentence_windows, sliding_windows
from batchner.text.words import SUBWORD, WORD


def random_tokens(random, word_chance):
    offsets = offsets_of(random.choice([0, 1, 5, 30, 31, 200, 700], 12))
    places = np.arange(offsets[-1])
    boundaries = np.where(random.random(len(places)) < word_chance, WORD, SUBWORD)
    boundaries[offsets[:-1][np.diff(offsets) > 0]] = WORD
    ids = random.integers(10, 13, len(places), np.int32)
    return Tokens(ids, places, places + 1, boundaries, offsets)


@pytest.mark.parametrize("by_sentence", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_every_token_is_owned_once_by_a_window_of_its_own_text(seed, by_sentence):
    random = np.random.default_rng(seed)
    tokens = random_tokens(random, random.choice([0.01, 0.3, 0.9]))
    size = int(random.choice([1, 2, 7, 30, 126]))
    overlap, sentences = int(random.integers(size)), random.integers(0, len(tokens), 60)
    if by_sentence:
        windows = sentence_windows(tokens, np.sort(sentences), size, overlap)
    else:
        windows = sliding_windows(tokens, size, overlap)

    owned = ranges(windows.own_starts, windows.own_ends - windows.own_starts)
    assert sorted(owned) == list(range(len(tokens)))
    assert (windows.starts <= windows.own_starts).all()
    assert (windows.own_ends <= windows.ends).all()
    assert (
        0 < (windows.ends - windows.starts).min() <= (windows.ends - windows.starts).max() <= size
    )
    first_text, last_text = (
        np.searchsorted(tokens.text_offsets, edge, "right")
        for edge in (windows.starts, windows.ends - 1)
    )
    assert (first_text == last_text).all()


@pytest.mark.parametrize("seed", range(10))
def test_windows_are_cut_between_words_and_seams_lie_mid_overlap(seed):
    tokens = random_tokens(np.random.default_rng(seed), 0.8)
    windows = sliding_windows(tokens, 126, 16)
    boundaries = np.append(tokens.boundaries, WORD)
    for edges in vars(windows).values():
        assert (boundaries[edges] == WORD).all()
    seams = np.flatnonzero(windows.own_ends < windows.ends)
    assert (windows.ends[seams] - windows.starts[seams + 1] >= 16).all()
    middles = (windows.ends[seams] + windows.starts[seams + 1]) // 2
    assert (abs(windows.own_ends[seams] - middles) <= 6).all()


@pytest.mark.parametrize("seed", range(10))
def test_windows_are_filled_with_whole_sentences_and_share_nothing(seed):
    random = np.random.default_rng(seed)
    tokens = random_tokens(random, 1)
    sentences = np.cumsum(random.integers(1, 60, len(tokens)))
    sentences = np.union1d(sentences[sentences < len(tokens)], tokens.text_offsets)
    windows = sentence_windows(tokens, sentences, 126, 16)

    assert (windows.ends - windows.starts).sum() == len(tokens)
    assert np.isin([windows.starts, windows.ends], sentences).all()
    inner = ~np.isin(windows.ends, tokens.text_offsets)
    next_ends = sentences[np.searchsorted(sentences, windows.ends[inner], "right")]
    assert (next_ends - windows.starts[inner] > 126).all()


@pytest.mark.parametrize("seed", range(10))
def test_packing_holds_each_distinct_window_once_and_finds_every_token_again(seed):
    random = np.random.default_rng(seed)
    tokens = random_tokens(random, 0.8)
    windows = sliding_windows(tokens, 4, 1)
    wanted = np.flatnonzero(random.random(len(tokens)) < 0.7)
    work, rows = pack(tokens.ids, windows, wanted, [1], [2, 3])

    sequences = [tuple(ids) for ids in np.split(work.ids, work.offsets[1:-1])]
    spans = zip(windows.starts, windows.ends, strict=True)
    assert sorted(sequences) == sorted({(1, *tokens.ids[a:b], 2, 3) for a, b in spans})
    assert (np.diff(work.lengths) <= 0).all()
    batches = list(work.split(20))
    assert max(len(batch.ids) for batch in batches) <= 20
    found = np.concatenate([batch.ids[batch.wanted] for batch in batches])
    assert (found[rows] == tokens.ids[wanted]).all()
