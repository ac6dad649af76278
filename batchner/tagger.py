"""A loaded model: from words to tokens, and from tokens to logits."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from batchner.decode.pooling import tokens_needed
from batchner.decode.scheme import PROBE_TEXTS, opens_with_inside
from batchner.errors import UsageError
from batchner.model.batches import Batch, pack
from batchner.model.checkpoint import Checkpoint, load_checkpoint, longest_window
from batchner.model.engine import build_forward
from batchner.model.hardware import choose_hardware
from batchner.model.runner import Runner
from batchner.options import Options
from batchner.tags import TagSet, possible_schemes
from batchner.text.characters import Characters
from batchner.text.tokens import Tokens
from batchner.text.windows import Windows, cut_windows
from batchner.text.words import DEFAULT_WORD_RULE, find_words

# Models trained on sentences lose accuracy in longer windows.
DEFAULT_WINDOW = 128
_PROBE_VOCABULARY = 72

#: Hears the tokens of each finished batch, and the share of the call's work that they were.
OnBatch = Callable[[int, float], None]


class Tagger:
    """Settles every choice that the options leave open. Safe to share between threads."""

    def __init__(self, options: Options) -> None:
        self.hardware = choose_hardware(options.device, options.precision)
        checkpoint = load_checkpoint(options.model, options.revision, options.labels)
        self.folder = checkpoint.folder
        self.tokenizer = checkpoint.tokenizer
        self.word_rule: str = checkpoint.recorded.get("word_rule", DEFAULT_WORD_RULE)
        self._specials = len(self.tokenizer.prefix) + len(self.tokenizer.suffix)
        self.window, self.overlap = self._settle_window(checkpoint, options)

        # The vocabulary gives a model of any language or field something that it knows.
        known_words = " ".join(self.tokenizer.spread_of_vocabulary(_PROBE_VOCABULARY))
        characters = Characters.of(pa.array([*PROBE_TEXTS, known_words]))
        tokens = self.tokenizer(characters, find_words(characters, self.word_rule))
        firsts = tokens_needed(tokens, "first")
        probe, rows = self._pack(tokens, self.windows(tokens), firsts)
        forward, self.engine, probed = build_forward(checkpoint, self.hardware, probe)
        self.runner = Runner(forward, self.hardware)

        labels = checkpoint.labels
        recorded = checkpoint.recorded.get("scheme", "auto")
        scheme = recorded if options.scheme == "auto" else options.scheme
        self.tags = TagSet(labels, possible_schemes(labels)[0] if scheme == "auto" else scheme)
        is_open = scheme == "auto" and self.tags.scheme == "iob2"
        if is_open and opens_with_inside(tokens.merged(firsts), probed[rows], self.tags):
            self.tags = TagSet(labels, "iob1")

    def windows(self, tokens: Tokens) -> Windows:
        return cut_windows(tokens, self.window - self._specials, self.overlap)

    def logits(self, tokens: Tokens, wanted: np.ndarray, on_batch: OnBatch) -> np.ndarray:
        """The logits of the `wanted` tokens, each from the window that owns it."""
        if not len(wanted):
            return np.zeros((0, len(self.tags.labels)), np.float32)
        work, rows = self._pack(tokens, self.windows(tokens), wanted)
        logits = self.runner.run(work, lambda count: on_batch(count, count / len(work.ids)))
        return logits.take(rows, axis=0)

    def _pack(
        self, tokens: Tokens, windows: Windows, wanted: np.ndarray
    ) -> tuple[Batch, np.ndarray]:
        return pack(tokens.ids, windows, wanted, self.tokenizer.prefix, self.tokenizer.suffix)

    def _settle_window(self, checkpoint: Checkpoint, options: Options) -> tuple[int, int]:
        longest = longest_window(checkpoint.stock.config)
        window = options.window
        if window is None:
            window = checkpoint.recorded.get("window", DEFAULT_WINDOW)
            window = min(window, longest or window)
        if not self._specials < window <= (longest or window):
            raise UsageError(
                f"--window is {window}, but the model {options.model} reads from "
                f"{self._specials + 1} to {longest or 'any number of'} tokens at once."
            )
        room = window - self._specials
        overlap = min(window // 8, room - 1) if options.overlap is None else options.overlap
        if overlap >= room:
            raise UsageError(
                f"--overlap is {overlap}, but a window of {window} holds only {room} tokens of "
                "text. Lower --overlap or raise --window."
            )
        return window, overlap
