"""Texts in, entities out."""

import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from batchner.annotator.frames import AddedColumns, as_strings
from batchner.annotator.loading import Loaded, Origin, safely_after_fork
from batchner.columns import SPANS, WORDS_COLUMN, entities_type
from batchner.concurrency import ordered_map
from batchner.corpus.columns import added_fields, check_text_columns
from batchner.corpus.row_texts import RowTexts
from batchner.errors import UsageError
from batchner.finders.finder import Candidates, agreement_of, merge, scaled
from batchner.finders.names import with_names
from batchner.options import BUFFER_BYTES, DEFAULT_MODEL, ModelDefaults, Options
from batchner.progress import OnBatch
from batchner.text.characters import Characters
from batchner.text.pieces import buffers_of_documents
from batchner.text.spans import Spans

if TYPE_CHECKING:
    from batchner.finders.model.finder import ModelFinder

T = TypeVar("T")


@dataclass(frozen=True)
class Annotations:
    """The results for some texts: a list for each, or null for a null text."""

    entities: pa.Array
    words: pa.Array | None
    counts: Counter[str]


class Annotator:
    """Finds named entities. The keyword arguments are the fields of `batchner.options.Options`."""

    def __init__(self, model: Any = DEFAULT_MODEL, **options: Any) -> None:
        known = Options.__dataclass_fields__
        if unknown := [name for name in options if name not in known]:
            raise UsageError(f"There is no option {unknown[0]!r}. Choose from {', '.join(known)}.")
        self._load(Origin(Options(model, **options)))

    @classmethod
    def of(
        cls,
        options: Options,
        defaults: Sequence[ModelDefaults] = (),
        revisions: Sequence[str | None] = (),
    ) -> "Annotator":
        """`defaults` and `revisions` are those that a job has settled, one for each model."""
        annotator = cls.__new__(cls)
        annotator._load(Origin(options, tuple(defaults), tuple(revisions)))
        return annotator

    def _load(self, origin: Origin) -> None:
        self._loaded = safely_after_fork(origin.load)
        self._origin = origin.pinned(self.models)

    def __getstate__(self) -> dict[str, Any]:
        return {"_origin": self._origin}

    @cached_property
    def _loaded(self) -> Loaded:
        """An unpickled copy loads at first use: an error while unpickling would hang a pool."""
        self._load(self._origin)
        return self._loaded

    @property
    def finders(self) -> "Annotator":  # FORWARD
        return self

    @property
    def models(self) -> "list[ModelFinder]":
        return self._loaded.models

    @property
    def types(self) -> tuple[str, ...]:
        """The labels that the finders can give."""
        return self._loaded.types

    @property
    def options(self) -> Options:
        """The options in force. With several models, each has its own: see `models`."""
        asked = self._origin.options
        return (
            replace(self.models[0].options, types=asked.types) if len(self.models) == 1 else asked
        )

    @property
    def agreement(self) -> float | None:
        """With a draft or 8-bit products: span F1 against the exact way, on a sample so far."""
        return agreement_of(sum((model.audit_counts for model in self.models), Counter()))

    @property
    def buffer_bytes(self) -> int:
        """Patterns are compiled anew for each buffer, which shows only when no model runs."""
        return BUFFER_BYTES if self.models else 4 * BUFFER_BYTES

    def annotate(self, texts: Iterable[str | None]) -> pa.Array:
        """One list of entities for each text, or null for a null text."""
        return self._annotate_all(as_strings(texts), words=False).entities

    def words(self, texts: Iterable[str | None]) -> pa.Array:
        """One list of tagged words for each text."""
        if not self.models:
            raise UsageError('Only a model tags words. Load one in place of "none".')
        return self._annotate_all(as_strings(texts), words=True).words

    def __call__(
        self,
        data: T,
        text_column: str | Sequence[str] | None = None,
        output_column: str = "entities",
    ) -> T:
        """Add the entities to a Polars frame, an Arrow table or a batch of `datasets.map`."""
        options = self._origin.options
        if options.words and output_column == WORDS_COLUMN:
            raise UsageError(f"words=True takes the column {WORDS_COLUMN!r}. Name another.")
        text_columns = [text_column] if isinstance(text_column, str) else list(text_column or ())
        check_text_columns(text_columns)
        fields = added_fields(text_columns, output_column, entities_type(options.names))
        if options.words:
            fields += added_fields(text_columns, WORDS_COLUMN, SPANS)
        return AddedColumns(text_columns, fields, self._columns).add_to(data)

    def annotate_buffer(
        self, texts: pa.Array, on_batch: OnBatch, words: bool, documents: np.ndarray | None = None
    ) -> Annotations:
        """Annotate texts that fit in memory together. `on_batch` may raise to stop.

        `documents` numbers the document of each text, where one may have several.
        """
        characters, is_null = Characters.of(texts), texts.is_null()
        found = self.find(characters, on_batch, words)
        entities = self.merge(found.of_rules, found.of_models)
        if self._origin.options.names:
            documents = np.arange(len(texts)) if documents is None else documents
            entities = with_names(entities, characters, documents)
        else:
            entities = replace(entities, names=None)
        return Annotations(
            entities.by_text(characters, is_null),
            None if found.words is None else found.words.by_text(characters, is_null),
            found.counts,
        )

    def find(self, characters: Characters, on_batch: OnBatch, words: bool = False) -> Candidates:
        found = [
            model.find(characters, scaled(on_batch, 1 / len(self.models)), words and number == 0)
            for number, model in enumerate(self.models)
        ]
        of_rules = self.find_by_rules(characters)
        if not found:
            on_batch(0, 1.0)
        return Candidates(
            of_rules,
            [each.entities for each in found],
            found[0].words if found else None,
            sum((each.counts for each in found), Counter()),
        )

    def find_by_rules(self, characters: Characters) -> list[Spans]:
        return [rule.find(characters, lambda *_: None).entities for rule in self._loaded.rules]

    def merge(self, of_rules: Sequence[Spans], of_models: Sequence[Spans]) -> Spans:
        """Flat entities of the types that were asked for."""
        entities = merge(of_rules, of_models)
        return entities.picked(entities.has_label(set(self._origin.options.types or self.types)))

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

        workers = 8 if any(model.on_gpu for model in self.models) else 3
        return ordered_map(lambda buffer: work(buffer, check), buffers, workers, stopped.set)

    def _columns(self, texts: RowTexts) -> list[pa.Array]:
        found = self._annotate_all(texts.flat, self._origin.options.words, texts.rows)
        return texts.nest(found.entities) + ([] if found.words is None else texts.nest(found.words))

    def _annotate_all(
        self, texts: pa.Array, words: bool, documents: np.ndarray | None = None
    ) -> Annotations:
        numbers = np.arange(len(texts)) if documents is None else documents

        def work(rows: slice, check: Callable[[], None]) -> Annotations:
            return self.annotate_buffer(texts[rows], lambda *_: check(), words, numbers[rows])

        buffers = buffers_of_documents(texts, numbers, self.buffer_bytes)
        results = list(self.map_buffers(work, buffers))
        kind = entities_type(self._origin.options.names)
        return Annotations(
            _joined([result.entities for result in results], kind),
            _joined([result.words for result in results], SPANS) if words else None,
            sum((result.counts for result in results), Counter()),
        )


def _joined(arrays: list[pa.Array], kind: pa.DataType) -> pa.Array:
    return pa.chunked_array(arrays, kind).combine_chunks()
