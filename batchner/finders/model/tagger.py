"""A loaded model: from words to tokens, and from tokens to logits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from batchner.decode.decoder import Decoder
from batchner.decode.pooling import Pooling
from batchner.errors import UsageError
from batchner.finders.model.probe import RAW_WINDOW, sample_batch, settle_defaults
from batchner.finders.model.workload import Workload
from batchner.model.calibration import calibration_texts
from batchner.model.checkpoint import Checkpoint, load_checkpoint, longest_window
from batchner.model.engine import build_forward
from batchner.model.hardware import choose_hardware
from batchner.model.runner import Runner
from batchner.options import ModelDefaults, Options
from batchner.progress import OnBatch
from batchner.tags import TagSet
from batchner.text.characters import Characters
from batchner.text.preprocessor import Preprocessor


class Tagger:
    """Settles every choice that the options leave open. Safe to share between threads."""

    def __init__(
        self,
        options: Options,
        defaults: ModelDefaults | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        hardware = choose_hardware(options.device, options.precision, options.threads)
        if checkpoint is None:
            checkpoint = load_checkpoint(options.models[0], options.revision, options.labels)
        self.hardware = hardware.suited_to(checkpoint.config)
        self.folder = checkpoint.folder
        self.tokenizer = checkpoint.tokenizer
        self.fingerprint = checkpoint.fingerprint()

        #: What the forward pass is checked on and, for int8, calibrated on.
        self.sample = sample_batch(
            checkpoint, calibration_texts() if self.hardware.precision == "int8" else []
        )
        # The default window is settled only once the model runs, and is seldom above this.
        checked_window = options.window or checkpoint.window(RAW_WINDOW)
        forward, self.engine = build_forward(checkpoint, self.hardware, self.sample, checked_window)
        self.runner = Runner(forward, self.hardware)
        self.defaults = defaults = defaults or settle_defaults(checkpoint, self.runner)
        is_guessed = options.aggregation == "auto"

        self.options = options = replace(
            options.with_defaults(defaults),
            device=str(self.hardware.device),
            precision=self.hardware.precision,
        )
        self.tags = TagSet(checkpoint.labels, options.scheme, defaults.iob1_types)
        self.preprocessor = Preprocessor(
            self.tokenizer,
            options.reading,
            (is_guessed and defaults.word_rule) or checkpoint.word_rule,
            defaults.cleaning if options.clean else (),
            options.window or defaults.window,
            options.overlap,
        )
        self._check_window(longest_window(checkpoint.config))
        self._pooling = Pooling(
            self.tags,
            options.aggregation,
            tags_tokens=defaults.aggregation == "token",
            prefers_words=is_guessed and defaults.prefers_words,
        )

    def decoder(self, variant: Options | None = None) -> Decoder:
        """The tagger's own, or one with the aggregation and search of a `variant`."""
        if variant is None:
            return Decoder(self._pooling, self.options.decode, self.options.min_score)
        pooling = replace(self._pooling, aggregation=variant.aggregation, prefers_words=False)
        return Decoder(pooling, variant.decode, self.options.min_score)

    def prepare(self, characters: Characters, decoders: Sequence[Decoder] = ()) -> Workload:
        """The work whose logits serve each of the `decoders`; without any, those of all tokens."""
        return Workload.serving(self.preprocessor(characters), decoders, self.tokenizer)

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
