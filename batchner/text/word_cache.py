"""The tokens of words that have been met before, looked up without holding the GIL."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.ragged import offsets_of, ranges

_MOST_WORDS = 100_000
_LONGEST_WORD = 64
# A look-up goes through all the known words, of which this many cost as much as encoding one.
_KNOWN_PER_ENCODED = 200


@dataclass(frozen=True)
class WordTokens:
    """The tokens of some words, end to end."""

    #: For each token: its id, its start in the word, and whether it is tied to the one before.
    rows: np.ndarray
    offsets: np.ndarray

    def picked(self, words: np.ndarray) -> "WordTokens":
        firsts = self.offsets[words]
        counts = self.offsets[words + 1] - firsts
        return WordTokens(self.rows.take(ranges(firsts, counts), axis=0), offsets_of(counts))

    def followed_by(self, other: "WordTokens") -> "WordTokens":
        offsets = np.append(self.offsets, other.offsets[1:] + len(self.rows))
        return WordTokens(np.concatenate([self.rows, other.rows]), offsets)


class WordCache:
    """Safe to share between threads: what it knows is replaced whole, and never changed."""

    def __init__(self, encode: Callable[[list[str]], WordTokens]) -> None:
        self._encode = encode
        self._known = pa.array([], pa.large_string()), encode([])

    def __call__(self, words: pa.Array) -> WordTokens:
        """Each distinct word is encoded at most once."""
        distinct = words.dictionary_encode()
        return self._of_distinct(distinct.dictionary).picked(distinct.indices.to_numpy())

    def _of_distinct(self, words: pa.Array) -> WordTokens:
        spellings, tokens = self._known
        if len(words) * _KNOWN_PER_ENCODED <= len(spellings):
            return self._encode(words.to_pylist())
        places = _places_in(spellings, words)
        known, new = np.flatnonzero(places >= 0), np.flatnonzero(places < 0)
        new_words = words.take(new)
        new_tokens = self._encode(new_words.to_pylist())
        if len(new):
            self._learn(new_words, new_tokens, spellings)
        order = np.argsort(np.append(known, new), kind="stable")
        return tokens.picked(places[known]).followed_by(new_tokens).picked(order)

    def _learn(self, words: pa.Array, new_tokens: WordTokens, searched: pa.Array) -> None:
        spellings, tokens = self._known
        is_wanted = pc.utf8_length(words).to_numpy() <= _LONGEST_WORD
        if spellings is not searched:
            # Another thread may have met the same words meanwhile.
            is_wanted &= _places_in(spellings, words) < 0
        if len(spellings) > _MOST_WORDS:
            # The commonest words are among the first to be met.
            kept = np.arange(_MOST_WORDS // 2)
            spellings, tokens = spellings.take(kept), tokens.picked(kept)
        wanted = np.flatnonzero(is_wanted)
        self._known = (
            pa.concat_arrays([spellings, words.take(wanted)]),
            tokens.followed_by(new_tokens.picked(wanted)),
        )


def _places_in(known: pa.Array, words: pa.Array) -> np.ndarray:
    """-1 for a word that is not known. Arrow hashes the `words`, since they are the fewer."""
    word_of = pc.index_in(known, words).fill_null(len(words)).to_numpy()
    places = np.full(len(words) + 1, -1)
    places[word_of] = np.arange(len(known))
    return places[:-1]
