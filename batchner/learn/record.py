"""What a checkpoint records about how it reads text."""

from dataclasses import dataclass

from batchner.options import default_overlap
from batchner.text.tokens import Tokenizer, Tokens
from batchner.text.windows import Windows, cut_windows


@dataclass(frozen=True)
class Record:
    scheme: str
    #: In tokens, special ones included.
    window: int
    word_rule: str

    def windows(self, tokens: Tokens, tokenizer: Tokenizer) -> Windows:
        """Those that an annotator with default options will cut."""
        room = self.window - len(tokenizer.prefix) - len(tokenizer.suffix)
        return cut_windows(tokens, room, default_overlap(self.window))
