"""Texts in, entities out."""

import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.annotator.frames import as_strings, column_names, text_columns_of, with_columns
from batchner.annotator.loading import Loaded, Origin
from batchner.columns import SPAN, SPANS, WORDS_COLUMN, entities_type
from batchner.concurrency import ordered_map, safely_after_fork
from batchner.corpus.column_paths import added_fields
from batchner.corpus.row_texts import RowTexts
from batchner.corpus.schema import spellings
from batchner.errors import UsageError
from batchner.finders.finder import NO_LEANING, Candidates, Leaning, agreement_of, merge, scaled
from batchner.finders.model.finder import ModelFinder
from batchner.finders.model.languages import Routes
from batchner.finders.names import with_names
from batchner.options import BUFFER_BYTES, DEFAULT_MODEL, LANGUAGE_COLUMN, ModelDefaults, Options
from batchner.progress import OnBatch
from batchner.text.characters import Characters
from batchner.text.pieces import buffers_of_documents
from batchner.text.spans import Spans

T = TypeVar("T")

_SUBWORD = pa.struct([SPAN.field(name) for name in ("text", "label", "score")])
_WORDS_WITH_SUBWORDS = pa.list_(pa.struct([*SPAN, ("subwords", pa.list_(_SUBWORD))]))


@dataclass(frozen=True)
class Annotations:
    """The results for some texts: a list for each, or null for a null text or one with no model."""

    entities: pa.Array
    words: pa.Array | None
    #: That of each text's row, where it was told.
    languages: pa.Array
    counts: Counter[str]

    def languages_by_row(self, rows: np.ndarray, count: int) -> pa.Array:
        """`rows` has the row of each text. A row may have none."""
        return self.languages.take(pc.index_in(np.arange(count), pa.array(rows, pa.int64())))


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
    def models(self) -> list[ModelFinder]:
        return self._loaded.models

    @property
    def types(self) -> tuple[str, ...]:
        """The labels that the finders can give."""
        return self._loaded.types

    @property
    def wanted_types(self) -> tuple[str, ...]:
        """Those that are kept. Where a model is asked for `--types` by name, all are."""
        is_a_request = any(model.defaults.types for model in self.models)
        return self.types if is_a_request else self._origin.options.types or self.types

    @property
    def options(self) -> Options:
        """The options in force. With several models, each has its own: see `models`."""
        return self.models[0].options if len(self.models) == 1 else self._origin.options

    @property
    def agreement(self) -> float | None:
        """With a draft or 8-bit products: span F1 against the exact way, on a sample so far."""
        return agreement_of(sum((model.checked_counts for model in self.models), Counter()))

    @property
    def buffer_bytes(self) -> int:
        """Patterns are compiled anew for each buffer, which shows only when no model runs."""
        return BUFFER_BYTES if self.models else 4 * BUFFER_BYTES

    def annotate(self, texts: Iterable[str | None]) -> pa.Array:
        """One list of entities for each text, or null for a null text."""
        return self._annotate_all(as_strings(texts), words=False).entities

    def words(self, texts: Iterable[str | None], subwords: bool = False) -> pa.Array:
        """One list of tagged words for each text; with `subwords`, each lists its tokens too."""
        if not self.models:
            raise UsageError('Only a model tags words. Load one in place of "none".')
        strings = as_strings(texts)
        words = self._annotate_all(strings, words=True).words
        return self._with_subwords(words, strings) if subwords else words

    def __call__(
        self,
        data: T,
        text_column: str | Sequence[str] | None = None,
        output_column: str = "entities",
    ) -> T:
        """Add the entities to a frame, an Arrow table or a batch of `datasets.map`."""
        options = self._origin.options
        text_columns = text_columns_of(text_column)
        fields = added_fields(text_columns, output_column, entities_type(options.names))
        if options.words:
            fields += added_fields(text_columns, WORDS_COLUMN, SPANS)
        if options.languages:
            fields.append(pa.field(LANGUAGE_COLUMN, pa.string()))
        taken = column_names(data)
        for field in fields:
            if spellings(taken, field.name):
                raise UsageError(
                    f"There is a column {field.name!r} already. Drop or rename it or, for the "
                    "entities, pass another output_column."
                )
            taken.append(field.name)

        def make(table: pa.Table, texts: RowTexts) -> pa.Table:
            found = self._annotate_all(texts.flat, options.words, texts.rows)
            columns = texts.nest(found.entities)
            if found.words is not None:
                columns += texts.nest(found.words)
            if options.languages:
                columns.append(found.languages_by_row(texts.rows, len(table)))
            return pa.table(columns, pa.schema(fields).names)

        return with_columns(data, text_columns, make)

    def schema(
        self,
        schema: pa.Schema,
        text_column: str | Sequence[str] | None = None,
        output_column: str = "entities",
    ) -> pa.Schema:
        """That of the table which a call gives for a table with this `schema`."""
        return self(schema.empty_table(), text_column, output_column).schema

    def annotate_buffer(
        self,
        texts: pa.Array,
        on_batch: OnBatch,
        words: bool,
        rows: np.ndarray | None = None,
    ) -> Annotations:
        """Annotate texts that fit in memory together. `on_batch` may raise to stop.

        `rows` numbers the row of each text, where one may have several.
        """
        characters = Characters.of(texts)
        routes = self.route(texts, rows)
        found = self.find(characters, on_batch, words, routes)
        entities = self.merge(found.of_rules, found.of_models)
        if self._origin.options.names:
            rows = np.arange(len(texts)) if rows is None else rows
            entities = with_names(entities, characters, rows)
        else:
            entities = replace(entities, names=None)
        entities = entities.picked(routes.has_model[entities.texts_in(characters)])
        is_null = pc.or_(texts.is_null(), ~routes.has_model)
        return Annotations(
            entities.by_text(characters, is_null),
            None if found.words is None else found.words.by_text(characters, is_null),
            routes.languages,
            found.counts + routes.counts,
        )

    def route(self, texts: pa.Array, rows: np.ndarray | None = None) -> Routes:
        """Tell each row's language, and find the models that read it."""
        return Routes.of([model.reach for model in self.models], texts, rows)

    def find(
        self,
        characters: Characters,
        on_batch: OnBatch,
        words: bool = False,
        routes: Routes | None = None,
        leaning: Callable[[tuple[str, ...]], Leaning] = lambda _: NO_LEANING,
    ) -> Candidates:
        """`leaning` gives a model's own from its types."""
        readers = (routes or self.route(characters.texts())).readers
        is_first_reader = readers & (readers.cumsum(axis=1) == 1)
        sizes = np.diff(characters.text_offsets)
        size_read = (sizes @ readers).sum()
        on_model_batch = scaled(on_batch, sizes.sum() / max(size_read, 1))

        entities, tagged, counts = [], [], Counter[str]()
        for model, is_read, is_first in zip(self.models, readers.T, is_first_reader.T, strict=True):
            gives_words = words and bool(is_first.any())
            found = model.find(
                characters, on_model_batch, gives_words, leaning(model.types), is_read
            )
            entities.append(found.entities)
            if found.words is not None:
                tagged.append(found.words.picked(is_first[found.words.texts_in(characters)]))
            counts += found.counts
        of_rules = self.find_by_rules(characters)
        if not size_read:
            on_batch(0, 1.0)
        return Candidates(
            of_rules, entities, Spans.joined(tagged).sorted() if words else None, counts
        )

    def find_by_rules(self, characters: Characters) -> list[Spans]:
        return [rule.find(characters) for rule in self._loaded.rules]

    def merge(self, of_rules: Sequence[Spans], of_models: Sequence[Spans]) -> Spans:
        """Flat entities of the types that were asked for."""
        entities = merge(of_rules, of_models)
        return entities.picked(entities.has_label(set(self.wanted_types)))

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

    def map_texts(
        self,
        work: Callable[[pa.Array, np.ndarray, OnBatch], T],
        texts: pa.Array,
        rows: np.ndarray | None = None,
    ) -> list[T]:
        """Run `work(texts, rows, on_batch)` on each buffer of any number of texts."""
        numbers = np.arange(len(texts)) if rows is None else rows

        def on_buffer(part: slice, check: Callable[[], None]) -> T:
            return work(texts[part], numbers[part], lambda *_: check())

        buffers = buffers_of_documents(texts, numbers, self.buffer_bytes)
        return list(self.map_buffers(on_buffer, buffers))

    def _annotate_all(
        self, texts: pa.Array, words: bool, rows: np.ndarray | None = None
    ) -> Annotations:
        def work(part: pa.Array, its_rows: np.ndarray, on_batch: OnBatch) -> Annotations:
            return self.annotate_buffer(part, on_batch, words, its_rows)

        results = self.map_texts(work, texts, rows)
        kind = entities_type(self._origin.options.names)
        return Annotations(
            _joined([result.entities for result in results], kind),
            _joined([result.words for result in results], SPANS) if words else None,
            _joined([result.languages for result in results], pa.string()),
            sum((result.counts for result in results), Counter()),
        )

    def _with_subwords(self, words: pa.Array, texts: pa.Array) -> pa.Array:
        """Text by text and through Python objects: this is for looking at a few."""
        lists, readers = words.to_pylist(), self.route(texts).readers
        for number in np.flatnonzero(pc.list_value_length(words).fill_null(0)):
            tagger: Any = self.models[readers[number].argmax()]
            tokens, spelt = tagger.subwords(Characters.of(texts[number : number + 1]))
            subwords = [
                {"text": text, "label": tokens.label_names[label], "score": score}
                for text, label, score in zip(
                    spelt.to_pylist(), tokens.labels, tokens.scores, strict=True
                )
            ]
            starts = np.searchsorted(tokens.starts, [word["start"] for word in lists[number]])
            for word, (first, end) in zip(lists[number], pairwise([*starts, None]), strict=True):
                word["subwords"] = subwords[first:end]
        return pa.array(lists, _WORDS_WITH_SUBWORDS)


def _joined(arrays: list[pa.Array], kind: pa.DataType) -> pa.Array:
    return pa.chunked_array(arrays, kind).combine_chunks()
