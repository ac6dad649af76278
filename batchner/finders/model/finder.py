"""What every kind of model has in common, whether it tags tokens or scores spans."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from batchner.finders.finder import Findings, scaled
from batchner.options import BUFFER_BYTES, ModelDefaults, Options
from batchner.progress import OnBatch
from batchner.text.characters import Characters
from batchner.text.pieces import portions_of
from batchner.text.preprocessor import Prepared, Preprocessor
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

    @property
    def on_gpu(self) -> bool:
        return self.options.device.startswith("cuda")

    @property
    def description(self) -> str:
        options = self.options
        return (
            f"{options.model} on {options.device} in {options.precision} ({self.engine}), "
            f"reading {options.reading}, aggregation {options.aggregation}, "
            f"scheme {options.scheme}, windows of {options.window} tokens"
        )

    @property
    def audit_counts(self) -> Counter[str]:
        """With a draft or 8-bit products, the totals of the comparison with the exact way."""
        return Counter()

    def find(self, characters: Characters, on_batch: OnBatch, words: bool = False) -> Findings:
        """`on_batch` may raise to stop."""
        size = _GPU_PORTION if self.on_gpu else _CPU_PORTION
        entities, tagged, counts = [], [], Counter[str]()
        for portion, origins in portions_of(characters, size):
            part = len(portion.code_points) / len(characters.code_points)
            (found,) = self.find_each(self.preprocessor(portion), scaled(on_batch, part), words)
            entities.append(found.entities.moved(portion, origins))
            if found.words is not None:
                tagged.append(found.words.moved(portion, origins))
            counts += found.counts
        return Findings(Spans.joined(entities), Spans.joined(tagged) if words else None, counts)

    @abstractmethod
    def find_each(
        self,
        text: Prepared,
        on_batch: OnBatch,
        words: bool,
        variants: Sequence[Options] = (),
        strict: bool = False,
    ) -> list[Findings]:
        """One pass of the model, decoded in its own way and then as each of the `variants`."""

    def counting(self, text: Prepared, on_batch: OnBatch) -> tuple[Counter[str], OnBatch]:
        """The counts for a text, and an `on_batch` that adds the computed tokens to them."""
        tokenizer = self.preprocessor.tokenizer
        counts = Counter(
            source_tokens=len(text.tokens),
            unknown_tokens=tokenizer.count_unknown(text.tokens, text.view.characters),
        )

        def count(computed: int, share: float) -> None:
            counts["tokens"] += computed
            on_batch(computed, share)

        return counts, count
