"""A loaded model: from words to tokens, and from tokens to logits."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from batchner.decode.pooling import tokens_needed
from batchner.decode.scheme import PROBE_TEXTS, detect_scheme
from batchner.errors import UsageError
from batchner.model.batches import Batch, pack
from batchner.model.calibration import calibration_texts
from batchner.model.checkpoint import load_checkpoint, longest_window
from batchner.model.engine import build_forward
from batchner.model.hardware import choose_hardware
from batchner.model.runner import OnBatch, Runner
from batchner.options import Options, default_overlap
from batchner.startup import tune_memory
from batchner.tags import TagSet
from batchner.text.characters import Characters
from batchner.text.tokens import Tokens
from batchner.text.windows import Windows, cut_windows
from batchner.text.words import DEFAULT_WORD_RULE, find_words

# Models trained on sentences lose accuracy in longer windows.
DEFAULT_WINDOW = 128
_PROBE_VOCABULARY = 72


class Tagger:
    """Settles every choice that the options leave open. Safe to share between threads."""

    def __init__(self, options: Options) -> None:
        self.hardware = choose_hardware(options.device, options.precision)
        tune_memory(self.hardware.streams)
        checkpoint = load_checkpoint(options.model, options.revision, options.labels)
        self.folder = checkpoint.folder
        self.tokenizer = checkpoint.tokenizer
        self.fingerprint = checkpoint.fingerprint()
        self.word_rule: str = checkpoint.recorded.get("word_rule", DEFAULT_WORD_RULE)
        self._specials = len(self.tokenizer.prefix) + len(self.tokenizer.suffix)
        longest = longest_window(checkpoint.stock.config)
        window = checkpoint.recorded.get("window", DEFAULT_WINDOW)
        self.default_window: int = min(window, longest or window)
        self.window, self.overlap = self._settle_window(options, longest)

        # The vocabulary gives a model of any language or field something that it knows.
        known_words = " ".join(self.tokenizer.spread_of_vocabulary(_PROBE_VOCABULARY))
        extra_texts = calibration_texts() if self.hardware.precision == "int8" else []
        characters = Characters.of(pa.array([*PROBE_TEXTS, known_words, *extra_texts]))
        tokens = self.tokenizer(characters, find_words(characters, self.word_rule))
        firsts = tokens_needed(tokens, "first")
        probe_windows = cut_windows(tokens, self.default_window - self._specials, 0)
        self.sample, rows = self.pack(tokens, probe_windows, firsts)
        forward, self.engine = build_forward(checkpoint, self.hardware, self.sample)
        self.runner = Runner(forward, self.hardware)
        #: What `logits` calls. A draft puts itself in between.
        self.run: Callable[[Batch, OnBatch], np.ndarray] = self.runner.run

        self.default_scheme: str = checkpoint.recorded.get("scheme") or detect_scheme(
            checkpoint.labels, tokens.merged(firsts), self.runner.run(self.sample)[rows]
        )
        scheme = self.default_scheme if options.scheme == "auto" else options.scheme
        self.tags = TagSet(checkpoint.labels, scheme)
        if unknown := set(options.types or ()) - set(self.tags.types):
            raise UsageError(
                f"--types names {', '.join(sorted(unknown))}, which the model "
                f"{options.model} does not tag. It has {', '.join(self.tags.types)}."
            )
        self.options = replace(
            options,
            scheme=scheme,
            window=self.window,
            overlap=self.overlap,
            device=str(self.hardware.device),
            precision=self.hardware.precision,
        )

    def windows(self, tokens: Tokens) -> Windows:
        return cut_windows(tokens, self.window - self._specials, self.overlap)

    def logits(
        self, tokens: Tokens, windows: Windows, wanted: np.ndarray, on_batch: OnBatch
    ) -> np.ndarray:
        """The logits of the `wanted` tokens, each from the window that owns it."""
        if not len(wanted):
            return np.zeros((0, len(self.tags.labels)), np.float32)
        work, rows = self.pack(tokens, windows, wanted)
        return self.run(work, on_batch).take(rows, axis=0)

    def pack(
        self, tokens: Tokens, windows: Windows, wanted: np.ndarray
    ) -> tuple[Batch, np.ndarray]:
        return pack(tokens.ids, windows, wanted, self.tokenizer.prefix, self.tokenizer.suffix)

    def _settle_window(self, options: Options, longest: int | None) -> tuple[int, int]:
        window = self.default_window if options.window is None else options.window
        if not self._specials < window <= (longest or window):
            raise UsageError(
                f"--window is {window}, but the model {options.model} reads from "
                f"{self._specials + 1} to {longest or 'any number of'} tokens at once."
            )
        room = window - self._specials
        overlap = default_overlap(window) if options.overlap is None else options.overlap
        if overlap >= room:
            raise UsageError(
                f"--overlap is {overlap}, but a window of {window} holds only {room} tokens of "
                "text. Lower --overlap or raise --window."
            )
        return window, overlap
