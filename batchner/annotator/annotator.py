"""Texts in, entities out."""

import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from batchner.annotator.agreement import agreement_of
from batchner.annotator.copies import Origin, safely_after_fork
from batchner.annotator.frames import with_columns
from batchner.annotator.texts import as_strings, split_into_buffers
from batchner.columns import SPANS, WORDS_COLUMN
from batchner.concurrency import ordered_map
from batchner.decode.pooling import tokens_needed
from batchner.decode.spans import decode, split_words
from batchner.errors import UsageError
from batchner.options import DEFAULT_MODEL, Options
from batchner.startup import collection_paused
from batchner.text.characters import Characters
from batchner.text.tokens import Tokens
from batchner.text.words import WORD, Words, find_words

with collection_paused():
    from batchner.annotator.audit import audit_for
    from batchner.annotator.draft import with_draft
    from batchner.annotator.tagger import Tagger
    from batchner.model.runner import OnBatch

T = TypeVar("T")

_CPU_PORTION_BYTES = 192 << 10


@dataclass(frozen=True)
class Reading:
    """What the model made of one buffer of texts, before decoding."""

    tokens: Tokens
    logits: np.ndarray
    #: `tokens` that the model computed, and `source_tokens` in the texts themselves.
    counts: Counter[str]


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

    def __getstate__(self) -> dict[str, Any]:
        return {"options": self._origin.options, "_origin": self._origin, "_audit": None}

    @cached_property
    def tagger(self) -> Tagger:
        """An unpickled copy loads at first use: an error while unpickling would hang a pool."""
        safely_after_fork(lambda: self._load(self.options))
        return self.tagger

    def _load(self, requested: Options) -> None:
        with collection_paused():
            tagger = Tagger(requested)
        #: The options in force, with nothing left to decide.
        self.options = tagger.options
        self._origin = Origin.of(self.options, tagger.folder)
        self._audit = audit_for(tagger)
        self.tagger = with_draft(tagger, self.options.draft) if self.options.draft else tagger

    @property
    def agreement(self) -> float | None:
        """With a draft or 8-bit products: span F1 against the exact way, on a sample so far."""
        return agreement_of(self._audit.totals) if self._audit else None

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
        on_gpu = self.tagger.hardware.device.type == "cuda"
        results = []
        for portion in [texts] if on_gpu else split_into_buffers(texts, _CPU_PORTION_BYTES):

            def on_portion_batch(tokens: int, share: float, rows: int = len(portion)) -> None:
                on_batch(tokens, share * rows / len(texts))

            results.append(self._annotate_portion(portion, on_portion_batch, words))
        return Annotations(
            _joined(result.entities for result in results),
            _joined(result.words for result in results) if words else None,
            sum((result.counts for result in results), Counter()),
        )

    def _annotate_portion(self, texts: pa.Array, on_batch: OnBatch, words: bool) -> Annotations:
        characters = Characters.of(texts)
        found = find_words(characters, self.tagger.word_rule)
        reading = self.read(characters, found, self.options.aggregation, on_batch)
        tagged, entities = decode(reading.tokens, reading.logits, self.tagger.tags, self.options)
        if words and self.options.aggregation != "token":
            tagged = split_words(tagged, found.boundaries == WORD, self.tagger.tags)
        is_null = texts.is_null()
        return Annotations(
            entities.by_text(characters, is_null),
            tagged.by_text(characters, is_null) if words else None,
            reading.counts,
        )

    def read(
        self, characters: Characters, words: Words, aggregation: str, on_batch: OnBatch
    ) -> Reading:
        """Run the model. A reading for any aggregation but "first" serves all the others too."""
        tokens = self.tagger.tokenizer(characters, words)
        wanted = tokens_needed(tokens, aggregation)
        counts = Counter(source_tokens=len(tokens))

        def count(batch_tokens: int, share: float) -> None:
            counts["tokens"] += batch_tokens
            on_batch(batch_tokens, share)

        windows = self.tagger.windows(tokens)
        logits = self.tagger.logits(tokens, windows, wanted, count)
        merged = tokens.merged(wanted)
        if self._audit:
            counts.update(
                self._audit.check(tokens, windows, wanted, merged, logits, lambda n, _: count(n, 0))
            )
        return Reading(merged, logits, counts)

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

        workers = 8 if self.tagger.hardware.device.type == "cuda" else 3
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
