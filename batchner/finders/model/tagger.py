"""A loaded model: from words to tokens, and from tokens to logits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from batchner.decode.pooling import tokens_needed
from batchner.decode.scheme import PROBE_TEXTS, detect_scheme
from batchner.errors import UsageError
from batchner.finders.model.workload import Workload
from batchner.model.calibration import calibration_texts
from batchner.model.checkpoint import load_checkpoint, longest_window
from batchner.model.engine import build_forward
from batchner.model.hardware import choose_hardware
from batchner.model.runner import OnBatch, Runner
from batchner.options import ModelDefaults, Options
from batchner.tags import TagSet
from batchner.text.characters import Characters
from batchner.text.preprocessor import Preprocessor
from batchner.text.words import DEFAULT_WORD_RULE, Words

# Models trained on sentences lose accuracy in longer windows.
DEFAULT_WINDOW = 128
_PROBE_VOCABULARY = 72


class Tagger:
    """Settles every choice that the options leave open. Safe to share between threads."""

    def __init__(self, options: Options, defaults: ModelDefaults | None = None) -> None:
        hardware = choose_hardware(options.device, options.precision, options.threads)
        checkpoint = load_checkpoint(options.model, options.revision, options.labels)
        self.hardware = hardware.suited_to(checkpoint.config)
        self.folder = checkpoint.folder
        self.tokenizer = checkpoint.tokenizer
        self.fingerprint = checkpoint.fingerprint()
        word_rule = checkpoint.recorded.get("word_rule", DEFAULT_WORD_RULE)
        longest = longest_window(checkpoint.config)
        window = checkpoint.recorded.get("window", DEFAULT_WINDOW)
        window = min(window, longest or window)

        # The vocabulary gives a model of any language or field something that it knows.
        known_words = " ".join(self.tokenizer.spread_of_vocabulary(_PROBE_VOCABULARY))
        extra_texts = calibration_texts() if self.hardware.precision == "int8" else []
        characters = Characters.of(pa.array([*PROBE_TEXTS, known_words, *extra_texts]))
        self.preprocessor = Preprocessor(self.tokenizer, word_rule, window, 0)
        probe = self.prepare(characters, ["first"])
        self.sample = probe.batch
        forward, self.engine = build_forward(checkpoint, self.hardware, self.sample)
        self.runner = Runner(forward, self.hardware)

        if defaults is None:
            scheme = checkpoint.recorded.get("scheme") or detect_scheme(
                checkpoint.labels, probe.tokens, self.score(probe)
            )
            defaults = ModelDefaults(scheme, "words", "first", window)
        self.defaults = defaults
        self.default_scheme, self.default_window = defaults.scheme, defaults.window
        self.options = options = replace(
            options.with_defaults(defaults),
            device=str(self.hardware.device),
            precision=self.hardware.precision,
        )
        self.tags = TagSet(checkpoint.labels, options.scheme)
        if unknown := set(options.types or ()) - set(self.tags.types):
            raise UsageError(
                f"--types names {', '.join(sorted(unknown))}, which the model "
                f"{options.model} does not tag. It has {', '.join(self.tags.types)}."
            )
        window = options.window or defaults.window
        self.preprocessor = Preprocessor(self.tokenizer, word_rule, window, options.overlap)
        self._check_window(longest)

    def prepare(
        self, characters: Characters, aggregations: Sequence[str], given: Words | None = None
    ) -> Workload:
        """The work whose logits serve each of the `aggregations`."""
        text = self.preprocessor(characters, given)
        widest = max(aggregations, key=lambda name: name != "first")
        return Workload.of(text, tokens_needed(text.tokens, widest), self.tokenizer)

    def score(self, work: Workload, on_batch: OnBatch = lambda *_: None) -> np.ndarray:
        """The logits of `work.tokens`, each from the window that owns it."""
        if not len(work.wanted):
            return np.zeros((0, len(self.tags.labels)), np.float32)
        return self.runner.run(work.batch, on_batch).take(work.rows, axis=0)

    def _check_window(self, longest: int | None) -> None:
        window, overlap = self.preprocessor.window, self.preprocessor.overlap
        specials = self.tokenizer.special_count
        if not specials < window <= (longest or window):
            raise UsageError(
                f"--window is {window}, but the model {self.options.model} reads from "
                f"{specials + 1} to {longest or 'any number of'} tokens at once."
            )
        if overlap is not None and overlap >= window - specials:
            raise UsageError(
                f"--overlap is {overlap}, but a window of {window} holds only "
                f"{window - specials} tokens of text. Lower --overlap or raise --window."
            )
