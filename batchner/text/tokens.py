"""Tokenizing word by word, so that each distinct word meets the tokenizer once."""

from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import tokenizers

from batchner.ragged import mask_of, offsets_of, ranges, run_ends
from batchner.text.characters import Characters
from batchner.text.words import NOTHING, WORD, Words

_CACHED_WORDS = 100_000
_LONGEST_CACHED_WORD = 64
_WORDS_PER_CALL = 512


@dataclass(frozen=True)
class Tokens:
    """Tokens of many texts, in order. Positions are those of their `Characters`."""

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


class Tokenizer:
    """A checkpoint's tokenizer, applied to our words. Safe to share between threads."""

    def __init__(self, backend: tokenizers.Tokenizer, unknown_id: int) -> None:
        self._backend = tokenizers.Tokenizer.from_str(backend.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        # "[SEP]" in a document is text.
        self._backend.encode_special_tokens = True
        self._unknown_id = unknown_id
        self._cache: dict[str, bytes] = {}

        framed = self._backend.encode("a")
        content = [index for index, owner in enumerate(framed.sequence_ids) if owner == 0]
        #: The special tokens that go before and after each window.
        self.prefix: list[int] = framed.ids[: content[0]]
        self.suffix: list[int] = framed.ids[content[-1] + 1 :]
        self.special_count = len(self.prefix) + len(self.suffix)
        self._backend.post_processor = None
        # Byte BPE makes the space part of the next token; the others ignore or supply it.
        bare, spaced = self._backend.encode_batch(["a", " a"])
        self._needs_spaces = bare.ids != spaced.ids

    @classmethod
    def of(cls, stock: Any) -> "Tokenizer":
        """Wrap a transformers tokenizer."""
        if not hasattr(stock, "backend_tokenizer"):
            raise ValueError(f"{type(stock).__name__} gives no character offsets.")
        return cls(stock.backend_tokenizer, stock.unk_token_id or 0)

    def spread_of_vocabulary(self, count: int) -> list[str]:
        """Up to `count` words that the tokenizer knows, evenly spread over its ids."""
        size = self._backend.get_vocab_size()
        pieces = (self._backend.decode([i]).strip() for i in range(0, size, -(-size // count)))
        return [piece for piece in pieces if piece.isalpha()]

    def __call__(self, characters: Characters, words: Words) -> Tokens:
        spellings, spelling_of = self._distinct_words(characters, words)
        encoded = self._encode_cached(spellings)
        counts = np.fromiter(map(len, encoded), np.int64, len(encoded)) // 12
        table = np.frombuffer(b"".join(encoded), np.int32).reshape(-1, 3)

        lengths = counts[spelling_of]
        word_offsets = offsets_of(lengths)
        ids, starts, attached = table[ranges(offsets_of(counts)[spelling_of], lengths)].T
        starts = starts + np.repeat(words.starts, lengths)
        # Tokens tile their word, whatever the tokenizer's normalizer dropped from it.
        ends = np.empty_like(starts)
        ends[:-1] = starts[1:]
        ends[word_offsets[1:] - 1] = words.ends
        boundaries = words.boundaries[starts]
        boundaries[attached != 0] = NOTHING
        boundaries[word_offsets[:-1]] = WORD
        text_offsets = word_offsets[np.searchsorted(words.starts, characters.text_offsets)]
        return Tokens(np.ascontiguousarray(ids), starts, ends, boundaries, text_offsets)

    def _distinct_words(self, characters: Characters, words: Words) -> tuple[list[str], np.ndarray]:
        distinct = characters.slices(words.starts, words.ends).dictionary_encode()
        spellings, spelling_of = distinct.dictionary.to_pylist(), distinct.indices.to_numpy()
        if not self._needs_spaces:
            return spellings, spelling_of
        # Any run of white space reaches the model as one space.
        count = len(words.starts)
        spaced = ~mask_of(np.searchsorted(words.starts, characters.text_offsets), count)
        spaced[1:] &= words.starts[1:] > words.ends[:-1]
        keys = spelling_of * 2 + spaced
        used = mask_of(keys, 2 * len(spellings))
        spellings = [" " * (key & 1) + spellings[key >> 1] for key in np.flatnonzero(used).tolist()]
        return spellings, (np.cumsum(used) - 1)[keys]

    def _encode_cached(self, spellings: list[str]) -> list[bytes]:
        if len(self._cache) > _CACHED_WORDS:
            self._cache = {}
        cache = self._cache
        missing = [spelling for spelling in spellings if spelling not in cache]
        fresh = dict(zip(missing, self._encode(missing), strict=True))
        cache.update((s, rows) for s, rows in fresh.items() if len(s) <= _LONGEST_CACHED_WORD)
        return [cache.get(spelling) or fresh[spelling] for spelling in spellings]

    def _encode(self, spellings: list[str]) -> list[bytes]:
        """For each word, int32 rows of (id, start, whether it shares a character)."""
        calls = [
            spellings[first : first + _WORDS_PER_CALL]
            for first in range(0, len(spellings), _WORDS_PER_CALL)
        ]
        encodings = self._backend.encode_batch(calls, is_pretokenized=True)
        return list(chain.from_iterable(map(self._rows_by_word, calls, encodings)))

    def _rows_by_word(self, spellings: list[str], encoding: tokenizers.Encoding) -> list[bytes]:
        word = np.array(encoding.word_ids, np.int64)
        offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.int64, 2 * len(word))
        space = np.array([spelling[0] == " " for spelling in spellings])[word]
        last = np.fromiter(map(len, spellings), np.int64)[word] - space - 1
        starts = np.clip(offsets[::2] - space, 0, last)
        # The bytes of one character, or a lone space marker and its word, cannot be parted.
        attached = np.zeros(len(word), bool)
        attached[1:] = (starts[1:] <= starts[:-1]) | (offsets[2::2] < offsets[1:-1:2])
        bounds = np.searchsorted(word, np.arange(len(spellings) + 1))
        starts[mask_of(bounds, len(word))] = 0
        data = np.column_stack([encoding.ids, starts, attached]).astype(np.int32).tobytes()
        unknown = np.array([self._unknown_id, 0, 0], np.int32).tobytes()
        edges = (bounds * 12).tolist()
        return [data[start:end] or unknown for start, end in pairwise(edges)]
