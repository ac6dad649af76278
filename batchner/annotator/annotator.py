"""Texts in, entities out."""

import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa

from batchner.annotator.agreement import agreement_of
from batchner.annotator.copies import Origin, safely_after_fork
from batchner.annotator.frames import with_columns
from batchner.annotator.pieces import Pieces
from batchner.annotator.texts import as_strings, split_into_buffers
from batchner.columns import SPANS, WORDS_COLUMN
from batchner.concurrency import ordered_map
from batchner.errors import UsageError
from batchner.finders.model.finder import ModelFinder
from batchner.finders.model.tagger import Tagger
from batchner.model.runner import OnBatch
from batchner.options import BUFFER_BYTES, DEFAULT_MODEL, ModelDefaults, Options
from batchner.text.characters import Characters

T = TypeVar("T")

_CPU_PORTION_BYTES = 192 << 10


@dataclass(frozen=True)
class Annotations:
    """The results for one buffer of texts."""

    entities: pa.Array
    words: pa.Array | None
    counts: Counter[str]


class Annotator:
    """Finds named entities. The keyword arguments are the fields of `batchner.options.Options`."""

    def __init__(self, model: str = DEFAULT_MODEL, **options: Any) -> None:
        safely_after_fork(lambda: self._load(Options(model, **options)))

    @classmethod
    def of(cls, options: Options, defaults: Sequence[ModelDefaults] = ()) -> "Annotator":
        """`defaults` are those that a job has settled, one for each model."""
        annotator = cls.__new__(cls)
        safely_after_fork(lambda: annotator._load(options, defaults))
        return annotator

    def __getstate__(self) -> dict[str, Any]:
        kept = {"_origin": self._origin, "_defaults": self._defaults}
        return {"options": self._origin.options, **kept}

    @cached_property
    def models(self) -> list[ModelFinder]:
        """An unpickled copy loads at first use: an error while unpickling would hang a pool."""
        safely_after_fork(lambda: self._load(self.options, self._defaults))
        return self.models

    @property
    def tagger(self) -> Tagger:
        return self.models[0].tagger

    def _load(self, requested: Options, defaults: Sequence[ModelDefaults] = ()) -> None:
        model = ModelFinder(requested, *defaults)
        #: The options in force, with nothing left to decide.
        self.options = model.options
        self._origin = Origin.of(self.options, model.folder)
        self._defaults = [model.defaults]
        self.models = [model]

    @property
    def agreement(self) -> float | None:
        """With a draft or 8-bit products: span F1 against the exact way, on a sample so far."""
        return agreement_of(self.models[0].audit_counts)

    def annotate(self, texts: Iterable[str | None]) -> pa.Array:
        """One list of entities for each text, or null for a null text."""
        return _joined(result.entities for result in self._annotate_all(texts, words=False))

    def words(self, texts: Iterable[str | None]) -> pa.Array:
        """One list of tagged words for each text."""
        return _joined(result.words for result in self._annotate_all(texts, words=True))

    def __call__(
        self, data: T, text_column: str | None = None, output_column: str = "entities"
    ) -> T:
        """Add the entities to a Polars frame, an Arrow table or a batch of `datasets.map`."""
        if self.options.words and output_column == WORDS_COLUMN:
            raise UsageError(f"words=True takes the column {WORDS_COLUMN!r}. Name another.")
        names = [output_column, *[WORDS_COLUMN] * self.options.words]
        return with_columns(data, names, self._columns, text_column)

    def annotate_buffer(self, texts: pa.Array, on_batch: OnBatch, words: bool) -> Annotations:
        """Annotate texts that fit in memory together. `on_batch` may raise to stop."""
        # The arrays in between are fifty times the text, and a CPU's batches are full with less.
        portion_bytes = 2 * BUFFER_BYTES if self._is_on_gpu else _CPU_PORTION_BYTES
        pieces, results = Pieces.of(texts), []
        for portion in split_into_buffers(pieces.texts, portion_bytes):

            def on_portion_batch(tokens: int, share: float, rows: int = len(portion)) -> None:
                on_batch(tokens, share * rows / len(pieces.texts))

            results.append(self._annotate_portion(portion, on_portion_batch, words))
        return Annotations(
            pieces.joined(_joined(result.entities for result in results)),
            pieces.joined(_joined(result.words for result in results)) if words else None,
            sum((result.counts for result in results), Counter()),
        )

    @property
    def _is_on_gpu(self) -> bool:
        return self.options.device.startswith("cuda")

    def _annotate_portion(self, texts: pa.Array, on_batch: OnBatch, words: bool) -> Annotations:
        characters, is_null = Characters.of(texts), texts.is_null()
        found = self.models[0].find(characters, on_batch, words)
        return Annotations(
            found.entities.by_text(characters, is_null),
            found.words.by_text(characters, is_null) if found.words else None,
            found.counts,
        )

    def map_buffers(
        self, work: Callable[[Any, Callable[[], None]], T], buffers: Iterable[Any]
    ) -> Generator[T, None, None]:
        """Run `work(buffer, check)` on enough buffers at once to keep the model busy, in order.

        `check` raises once the caller has stopped listening; call it after each batch.
        """
        stopped = threading.Event()

        def check() -> None:
            if stopped.is_set():
                raise CancelledError

        workers = 8 if self._is_on_gpu else 3
        return ordered_map(lambda buffer: work(buffer, check), buffers, workers, stopped.set)

    def _columns(self, texts: pa.Array) -> list[pa.Array]:
        """The entities, and the words if the options ask for them, from one pass of the model."""
        results = list(self._annotate_all(texts, self.options.words))
        columns = [_joined(result.entities for result in results)]
        if self.options.words:
            columns.append(_joined(result.words for result in results))
        return columns

    def _annotate_all(self, texts: Iterable[str | None], words: bool) -> Iterator[Annotations]:
        def work(buffer: pa.Array, check: Callable[[], None]) -> Annotations:
            return self.annotate_buffer(buffer, lambda *_: check(), words)

        return self.map_buffers(work, split_into_buffers(as_strings(texts)))


def _joined(arrays: Iterable[pa.Array]) -> pa.Array:
    return pa.concat_arrays([pa.array([], SPANS), *arrays])
