"""From stored texts to the tokens and windows that one model reads. Training goes this way too."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from batchner.options import default_overlap
from batchner.ragged import union
from batchner.text.characters import UNSPACED, Characters
from batchner.text.tokens import Tokenizer, Tokens
from batchner.text.view import View, clean
from batchner.text.windows import Windows, sentence_windows, sliding_windows
from batchner.text.words import Words, find_words

# A model that is read raw has learnt from text as it is stored, line ends included.
_RAW_CLEANING = ("breaks", "entities")


@dataclass(frozen=True)
class Preprocessed:
    """Positions are those of the `view`."""

    view: View
    words: Words
    tokens: Tokens
    windows: Windows
    cleaning: tuple[str, ...]
    #: Whether the words were given, and so get one tag each.
    is_presplit: bool = False


@dataclass(frozen=True)
class Preprocessor:
    tokenizer: Tokenizer
    reading: str
    #: One of `WORD_RULES`, or a model's own way to find words.
    word_rule: str | Callable[[Characters], Words]
    cleaning: tuple[str, ...]
    #: In tokens, special ones included.
    window: int
    #: None for windows of whole sentences.
    overlap: int | None

    def __call__(self, stored: Characters, given: Words | None = None) -> Preprocessed:
        """Words that are `given` are read as they stand: not cleaned, and not cut otherwise."""
        steps = () if given else self.cleaning
        if self.reading == "raw":
            steps = tuple(step for step in steps if step in _RAW_CLEANING)
        view = clean(stored, steps, self.tokenizer)
        words = given or self._words(view.characters)
        if self.reading == "raw":
            tokens = self.tokenizer.raw(view.characters, words)
        else:
            tokens = self._separated(self.tokenizer.by_word(view.characters, words), view)

        room = self.window - self.tokenizer.special_count
        overlap = default_overlap(self.window) if self.overlap is None else self.overlap
        if self.overlap is None and not given:
            windows = sentence_windows(tokens, view.sentences, room, overlap)
        else:
            windows = sliding_windows(tokens, room, overlap)
        return Preprocessed(view, words, tokens, windows, steps, is_presplit=given is not None)

    def _words(self, characters: Characters) -> Words:
        rule = self.word_rule
        return find_words(characters, rule) if isinstance(rule, str) else rule(characters)

    def _separated(self, tokens: Tokens, view: View) -> Tokens:
        """Word by word, a model would not see a break. It gets punctuation where there is none."""
        places = union(np.searchsorted(tokens.starts, view.breaks))
        places = np.setdiff1d(places, union(tokens.text_offsets), assume_unique=True)
        places = places[view.characters.classes[tokens.ends[places - 1] - 1] >= UNSPACED]
        return tokens.with_inserted(places, self.tokenizer.separator_id)
