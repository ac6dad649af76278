"""Tokenizing as the model was trained: word by word, or the raw text whole."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers

from batchner.ragged import mask_of, offsets_of, ranges, run_ends
from batchner.text.characters import Characters
from batchner.text.words import NOTHING, WORD, Words

_WORDS_PER_CALL = 512
# Of byte BPE and of SentencePiece.
_SPACE_MARKERS = "Ġ▁"
_MOST_CACHED_WORDS = 100_000
_LONGEST_CACHED_WORD = 64
# A look-up goes through all the known words, of which this many cost as much as encoding one.
_KNOWN_PER_ENCODED = 200


@dataclass(frozen=True)
class Tokens:
    """Tokens of many texts, in order. Positions are those of their `Characters`.

    A token may cover white space, or nothing at all. `Words.trimmed` takes that off.
    """

    ids: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    #: What each token begins: NOTHING, a SUBWORD, a JOINT or a WORD.
    boundaries: np.ndarray
    text_offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def picked(self, rows: np.ndarray, text_offsets: np.ndarray) -> "Tokens":
        """Some stretches of these tokens, each as a text of its own."""
        boundaries = self.boundaries[rows]
        boundaries[mask_of(text_offsets, len(rows))] = WORD
        return Tokens(self.ids[rows], self.starts[rows], self.ends[rows], boundaries, text_offsets)

    def merged(self, firsts: np.ndarray) -> "Tokens":
        """The tokens at `firsts`, each stretched over those up to the next."""
        return Tokens(
            self.ids[firsts],
            self.starts[firsts],
            self.ends[run_ends(firsts, len(self)) - 1],
            self.boundaries[firsts],
            np.searchsorted(firsts, self.text_offsets),
        )

    def with_inserted(self, places: np.ndarray, token_id: int) -> "Tokens":
        """A token that stands for no text, before each of these. None may open a text."""
        if not len(places):
            return self
        positions = self.ends[places - 1]
        return Tokens(
            np.insert(self.ids, places, token_id),
            np.insert(self.starts, places, positions),
            np.insert(self.ends, places, positions),
            np.insert(self.boundaries, places, WORD),
            self.text_offsets + np.searchsorted(places, self.text_offsets),
        )


class Tokenizer:
    """A checkpoint's tokenizer. Safe to share between threads."""

    def __init__(self, backend: tokenizers.Tokenizer, unknown_id: int) -> None:
        self._backend = backend
        #: The length to which it last cut texts, most often in training; or None.
        self.saved_length: int | None = (self._backend.truncation or {}).get("max_length")
        self._backend.no_truncation()
        self._backend.no_padding()
        # "[SEP]" in a document is text.
        self._backend.encode_special_tokens = True
        self.unknown_id = unknown_id
        self._size: int = self._backend.get_vocab_size()
        self._cached = WordCache(self._encode)

        framed = self._backend.encode("a")
        content = [index for index, owner in enumerate(framed.sequence_ids) if owner == 0]
        #: The special tokens that go before and after each window.
        self.prefix: list[int] = framed.ids[: content[0]]
        self.suffix: list[int] = framed.ids[content[-1] + 1 :]
        self.special_count = len(self.prefix) + len(self.suffix)
        self._backend.post_processor = None
        bare, spaced, apart, close = self._backend.encode_batch(["a", " a", "a .", "a."])
        #: Byte BPE makes the space part of the next token; the others ignore or supply it.
        self.needs_spaces: bool = bare.ids != spaced.ids
        #: WordPiece does not, so that it gives the same ids raw as word by word.
        self.sees_spaces: bool = apart.ids != close.ids
        #: Byte BPE does so only if it was set up for words that are split in advance.
        self.adds_space = getattr(self._backend.pre_tokenizer, "add_prefix_space", False)
        self.ignores_case: bool = self._backend.encode("A").ids == self._backend.encode("a").ids
        self.separator_id: int = apart.ids[-1]

    @classmethod
    def of(cls, stock: Any) -> "Tokenizer":
        """Take over a transformers tokenizer, which is then no longer fit to use or to save."""
        if not hasattr(stock, "backend_tokenizer"):
            raise ValueError(f"{type(stock).__name__} gives no character offsets.")
        return cls(stock.backend_tokenizer, stock.unk_token_id or 0)

    def spread_of_pieces(self, count: int) -> list[str]:
        """Up to `count` tokens as text, evenly spread over the ids."""
        size = self._size
        return [self._backend.decode([i]).strip() for i in range(0, size, -(-size // count))]

    @cached_property
    def first_word_id(self) -> int:
        """Ids count in order of frequency from here. Single characters may come before."""
        pieces = (self._backend.decode([i]).strip() for i in range(self._size))
        return next((i for i, piece in enumerate(pieces) if len(piece) > 1 and piece.isalpha()), 0)

    def common_pieces(self, count: int) -> tuple[list[str], list[str]]:
        """Of the commonest tokens, those of several letters that begin a word, and that go on."""
        beginnings: list[str] = []
        continuations: list[str] = []
        for index in range(self._size)[self.first_word_id :][:count]:
            token = self._backend.id_to_token(index) or " "
            piece = self._backend.decode([index]).strip().removeprefix("##")
            goes_on = token[0] not in _SPACE_MARKERS if self.sees_spaces else token.startswith("##")
            if len(piece) > 1 and piece.isalpha():
                (continuations if goes_on else beginnings).append(piece)
        return beginnings, continuations

    def encode_words(self, spellings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """The ids of each word in the middle of a sentence, end to end, and their offsets."""
        tokens = self._cached(_spaced(spellings, True) if self.needs_spaces else spellings)
        return tokens.rows[:, 0], tokens.offsets

    def count_tokens(self, spellings: Sequence[str]) -> np.ndarray:
        return np.diff(self.encode_words(pa.array(spellings, pa.large_string()))[1])

    def raw(self, characters: Characters, words: Words) -> Tokens:
        """Exactly the ids that the tokenizer gives for each whole text."""
        texts = characters.texts().to_pylist()
        encodings = self._backend.encode_batch(texts, add_special_tokens=False)
        counts = np.fromiter(map(len, encodings), np.int64, len(texts))
        text_offsets = offsets_of(counts)
        ids, offsets = _ids_and_offsets(encodings)
        own_starts, own_ends = offsets.T + np.repeat(characters.text_offsets[:-1], counts)

        inked_starts, inked_ends = words.trimmed(own_starts, own_ends)
        is_blank = inked_starts >= inked_ends
        starts = np.maximum.accumulate(np.where(is_blank, own_starts, inked_starts))
        # Tokens tile their word, whatever the tokenizer's normalizer dropped from it.
        word_ends = np.append(words.ends, 0)[np.searchsorted(words.ends, inked_ends)]
        ends = np.where(is_blank, starts, word_ends)
        ends[:-1] = np.minimum(ends[:-1], starts[1:])
        boundaries = np.where(is_blank, WORD, words.boundaries[starts]).astype(np.uint8)
        # The bytes of one character, or a lone space marker and its word, cannot be parted.
        boundaries[1:][(starts[1:] < own_ends[:-1]) & ~is_blank[:-1]] = NOTHING
        boundaries[mask_of(text_offsets, len(ids))] = WORD
        return Tokens(ids, starts, ends, boundaries, text_offsets)

    def by_word(self, characters: Characters, words: Words) -> Tokens:
        spellings = characters.slices(words.starts, words.ends)
        first_words = np.searchsorted(words.starts, characters.text_offsets)
        if self.needs_spaces:
            # Any run of white space reaches the model as one space.
            follows_space = ~mask_of(first_words, len(spellings))
            follows_space[1:] &= words.starts[1:] > words.ends[:-1]
            spellings = _spaced(spellings, follows_space)
        found = self._cached(spellings)
        word_offsets, (ids, starts, attached) = found.offsets, found.rows.T
        starts = starts + np.repeat(words.starts, np.diff(word_offsets))
        # Tokens tile their word, whatever the tokenizer's normalizer dropped from it.
        ends = np.empty_like(starts)
        ends[:-1] = starts[1:]
        ends[word_offsets[1:] - 1] = words.ends
        boundaries = words.boundaries[starts]
        boundaries[attached != 0] = NOTHING
        boundaries[word_offsets[:-1]] = WORD
        text_offsets = word_offsets[first_words]
        return Tokens(np.ascontiguousarray(ids), starts, ends, boundaries, text_offsets)

    def _encode(self, spellings: list[str]) -> "WordTokens":
        firsts = range(0, len(spellings), _WORDS_PER_CALL)
        calls = [spellings[first : first + _WORDS_PER_CALL] for first in firsts]
        encodings = self._backend.encode_batch(calls, is_pretokenized=True)
        ids, offsets = _ids_and_offsets(encodings)
        word = np.fromiter(chain.from_iterable(each.word_ids for each in encodings), np.int64)
        word += np.repeat(np.array(firsts, np.int64), [len(each) for each in encodings])

        space = np.array([spelling[0] == " " for spelling in spellings], bool)[word]
        last = np.fromiter(map(len, spellings), np.int64)[word] - space - 1
        starts = np.clip(offsets[:, 0] - space, 0, last)
        # The bytes of one character, or a lone space marker and its word, cannot be parted.
        attached = np.zeros(len(word), bool)
        attached[1:] = (starts[1:] <= starts[:-1]) | (offsets[1:, 0] < offsets[:-1, 1])
        counts = np.bincount(word, minlength=len(spellings))
        bounds = offsets_of(counts)
        starts[mask_of(bounds, len(word))] = 0
        rows = np.column_stack([ids, starts, attached]).astype(np.int32)
        # A word of which the normalizer leaves nothing still needs a tag.
        rows = np.insert(rows, bounds[:-1][counts == 0], (self.unknown_id, 0, 0), axis=0)
        return WordTokens(rows, offsets_of(np.maximum(counts, 1)))


def _ids_and_offsets(encodings: list[tokenizers.Encoding]) -> tuple[np.ndarray, np.ndarray]:
    """End to end. Each token's start and end count from the start of its own input."""
    ids = np.fromiter(chain.from_iterable(each.ids for each in encodings), np.int32)
    pairs = chain.from_iterable(each.offsets for each in encodings)
    return ids, np.fromiter(chain.from_iterable(pairs), np.int64, 2 * len(ids)).reshape(-1, 2)


def _spaced(spellings: pa.Array, follows_space: np.ndarray | bool) -> pa.Array:
    space, nothing = (pa.scalar(text, spellings.type) for text in (" ", ""))
    return pc.binary_join_element_wise(
        pc.if_else(follows_space, space, nothing), spellings, nothing
    )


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
    """The tokens of words that have been met before, looked up without holding the GIL.

    Safe to share between threads: what it knows is replaced whole, and never changed.
    """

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
        is_wanted = pc.utf8_length(words).to_numpy() <= _LONGEST_CACHED_WORD
        if spellings is not searched:
            # Another thread may have met the same words meanwhile.
            is_wanted &= _places_in(spellings, words) < 0
        if len(spellings) > _MOST_CACHED_WORDS:
            # The commonest words are among the first to be met.
            kept = np.arange(_MOST_CACHED_WORDS // 2)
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
