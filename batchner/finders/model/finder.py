"""What every kind of model has in common, whether it tags tokens or scores spans."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from batchner.errors import UsageError
from batchner.finders.finder import NO_LEANING, Findings, Leaning, scaled
from batchner.finders.model.languages import Reach
from batchner.options import BUFFER_BYTES, ModelDefaults, Options
from batchner.progress import OnBatch
from batchner.text.characters import Characters
from batchner.text.pieces import portions_of
from batchner.text.preprocessor import Preprocessed, Preprocessor
from batchner.text.spans import Spans

#: The characters read at once. A CPU's batches are full with less text than a GPU's.
_CPU_PORTION, _GPU_PORTION = 192 << 10, 2 * BUFFER_BYTES


class ModelFinder(ABC):
    """A loaded model. Safe to share between threads."""

    folder: Path
    defaults: ModelDefaults
    #: Those in force, with nothing left open.
    options: Options
    #: The name of its forward pass.
    engine: str
    types: tuple[str, ...]
    preprocessor: Preprocessor

    @cached_property
    def reach(self) -> Reach:
        given = tuple(code for codes in self.options.languages for code in codes.split(","))
        return Reach.of(given, self.folder, self.preprocessor.tokenizer)

    @property
    def on_gpu(self) -> bool:
        return self.options.device.startswith("cuda")

    @property
    def description(self) -> str:
        options = self.options
        name = "=".join([*options.languages, *options.models])
        return (
            f"{name} on {options.device} in {options.precision} ({self.engine}), "
            f"{self.way_of_reading}, windows of {options.window} tokens"
        )

    @property
    def way_of_reading(self) -> str:
        options = self.options
        return (
            f"reading {options.reading}, aggregation {options.aggregation}, scheme {options.scheme}"
        )

    @property
    def checked_counts(self) -> Counter[str]:
        """With a draft or 8-bit products, the totals of the comparison with the exact way."""
        return Counter()

    def find(
        self,
        characters: Characters,
        on_batch: OnBatch,
        words: bool = False,
        leaning: Leaning = NO_LEANING,
        is_read: np.ndarray | None = None,
    ) -> Findings:
        """In all texts, or in those that `is_read` marks. `on_batch` may raise to stop."""
        size = _GPU_PORTION if self.on_gpu else _CPU_PORTION
        entities, tagged, counts = [], [], Counter[str]()
        for portion, origins in portions_of(characters, size, is_read):
            part = len(portion.code_points) / len(characters.code_points)
            text = self.preprocessor(portion)
            (found,) = self.find_each(text, scaled(on_batch, part), words, leaning=leaning)
            entities.append(found.entities.moved(portion, origins))
            if found.words is not None:
                tagged.append(found.words.moved(portion, origins))
            elif words:
                raise UsageError(
                    f"The model {self.options.model} finds spans, and gives words no tags. "
                    "Ask for its entities only."
                )
            counts += found.counts
        return Findings(Spans.joined(entities), Spans.joined(tagged) if words else None, counts)

    @abstractmethod
    def find_each(
        self,
        text: Preprocessed,
        on_batch: OnBatch,
        words: bool,
        variants: Sequence[Options] = (),
        strict: bool = False,
        leaning: Leaning = NO_LEANING,
    ) -> list[Findings]:
        """One pass of the model, decoded in its own way and then as each of the `variants`."""

    def counting(self, text: Preprocessed, on_batch: OnBatch) -> tuple[Counter[str], OnBatch]:
        """The counts for a text, and an `on_batch` that adds the computed tokens to them."""
        counts = Counter(source_tokens=len(text.tokens))

        def count(computed: int, share: float) -> None:
            counts["tokens"] += computed
            on_batch(computed, share)

        return counts, count

    def check_window(self, longest: int | None) -> None:
        window, overlap = self.preprocessor.window, self.preprocessor.overlap
        specials = self.preprocessor.tokenizer.special_count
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
