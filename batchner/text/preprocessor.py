"""From stored texts to the tokens and windows that one model reads. Training goes this way too."""

from dataclasses import dataclass

from batchner.text.characters import Characters
from batchner.text.tokens import Tokenizer, Tokens
from batchner.text.windows import Windows, cut_windows
from batchner.text.words import Words, find_words


@dataclass(frozen=True)
class Prepared:
    characters: Characters
    words: Words
    tokens: Tokens
    windows: Windows


@dataclass(frozen=True)
class Preprocessor:
    tokenizer: Tokenizer
    word_rule: str
    #: In tokens, special ones included.
    window: int
    overlap: int | None

    def __call__(self, characters: Characters, given: Words | None = None) -> Prepared:
        """Words that are `given` are read as they stand."""
        words = given or find_words(characters, self.word_rule)
        tokens = self.tokenizer(characters, words)
        room = self.window - self.tokenizer.special_count
        overlap = self.window // 8 if self.overlap is None else self.overlap
        return Prepared(characters, words, tokens, cut_windows(tokens, room, overlap))
