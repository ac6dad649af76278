import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from batchner.ragged import offsets_of
from batchner.text.tokens import WordCache, WordTokens


def spelt_out(words):
    rows = [(ord(letter), start, 0) for word in words for start, letter in enumerate(word)]
    counts = np.array([len(word) for word in words], int)
    return WordTokens(np.array(rows, np.int32).reshape(-1, 3), offsets_of(counts))


def strings(words):
    return pa.array(words, pa.large_string())


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr("batchner.text.tokens._MOST_CACHED_WORDS", 300)


def test_the_cache_changes_no_token_however_it_is_filled_and_shared():
    cache = WordCache(spelt_out)

    def check(seed):
        rng = random.Random(seed)
        count = rng.choice([0, 1, 30, 500])
        words = [str(rng.randrange(900)) * rng.choice([1, 1, 1, 40]) for _ in range(count)]
        found, expected = cache(strings(words)), spelt_out(words)
        np.testing.assert_array_equal(found.rows, expected.rows)
        np.testing.assert_array_equal(found.offsets, expected.offsets)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(60)))


def test_a_full_cache_keeps_the_words_that_it_met_first():
    met = []
    cache = WordCache(lambda words: met.extend(words) or spelt_out(words))
    for first in range(0, 2000, 100):
        cache(strings(["the", "the", *map(str, range(first, first + 100))]))
    cache(strings(["the", *map(str, range(1000, 1100))]))
    assert (met.count("the"), met.count("1000")) == (1, 2)
