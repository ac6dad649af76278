"""Choosing entities by type, text and score, and the documents that hold them."""

import heapq
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.corpus.nested import lengths_of, lists_of
from batchner.errors import UsageError
from batchner.ragged import offsets_of
from batchner.results.documents import Documents
from batchner.results.reader import Results

log = logging.getLogger(__name__)

# Above any score, so that a document without an entity comes last.
_NO_SCORE = 2.0


@dataclass(frozen=True)
class Selection:
    types: tuple[str, ...] | None = None
    #: An entity's text or name must contain one of these, in any letter case.
    matches: tuple[str, ...] = ()
    min_score: float = 0.0
    max_score: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.min_score <= 1:
            raise UsageError(f"--min-score is {self.min_score}. Scores lie between 0 and 1.")
        if not self.min_score <= self.max_score <= 1:
            raise UsageError(
                f"--max-score is {self.max_score}. Give a score from {self.min_score} to 1."
            )

    @property
    def is_filter(self) -> bool:
        return self != Selection()

    def documents(self, results: Results, least_sure: int | None = None) -> Iterator[Documents]:
        """Those with a selected entity, whole, or the least sure of them. All, without a filter."""
        if self.is_filter or least_sure:
            results.require_entities()
        if self.types:
            _check_types(results, self.types)
        matching = filter(len, map(self._matching, results.documents()))
        return results.at(self._least_sure(matching, least_sure)) if least_sure else matching

    def narrowed(self, documents: Documents) -> Documents:
        """With only the selected entities."""
        if not self.is_filter:
            return documents
        table = documents.table
        for column in documents.text_columns:
            position = table.schema.get_field_index(column.entities)
            selected = self._selected(table.column(position).combine_chunks())
            table = table.set_column(position, column.entities, selected)
        return replace(documents, table=table)

    def _mask(self, spans: pa.StructArray) -> np.ndarray:
        scores = spans.field("score").to_numpy()
        kept = (scores >= self.min_score) & (scores.clip(max=1) <= self.max_score)
        if self.types:
            kept &= np.asarray(pc.is_in(spans.field("label"), pa.array(self.types)))
        if self.matches:
            fields = [spans.field(name) for name in ("text", "name") if name in spans.type.names]
            found = [
                pc.match_substring(field, match, ignore_case=True)
                for field in fields
                for match in self.matches
            ]
            kept &= np.any(found, axis=0)
        return kept

    def _matching(self, documents: Documents) -> Documents:
        if not self.is_filter:
            return documents
        texts = documents.texts
        return documents.take(np.unique(texts.span_rows[self._mask(texts.spans)]))

    def _selected(self, lists: pa.ListArray) -> pa.ListArray:
        items, lengths = lists.flatten(), lengths_of(lists)
        if pa.types.is_list(items.type):
            return lists_of(lengths, self._selected(items), lists.is_null())
        mask = self._mask(items)
        kept = np.diff(offsets_of(mask)[offsets_of(lengths)])
        return lists_of(kept, items.filter(mask), lists.is_null())

    def _least_sure(self, batches: Iterator[Documents], count: int) -> Iterator[int]:
        """The indices of those whose lowest selected score is lowest. Copies count once."""
        best: dict[int, tuple[float, int]] = {}
        for documents in batches:
            bar = max(best.values())[0] if len(best) == count else math.inf
            own: dict[int, tuple[float, int]] = {}
            for content, score, index in _ranked(self.narrowed(documents)):
                if score >= bar or len(own) == count:
                    break
                own.setdefault(content, (score, index))
            best = dict(heapq.nsmallest(count, (own | best).items(), key=lambda item: item[1]))
        yield from (index for _, index in best.values())


def _ranked(documents: Documents) -> Iterator[tuple[int, float, int]]:
    """Least sure first: a number for the document's content, its lowest score and its index."""
    texts = documents.texts
    lowest = np.full(len(documents), _NO_SCORE, np.float32)
    np.minimum.at(lowest, texts.span_rows, texts.spans.field("score").to_numpy())
    for row in np.argsort(lowest, kind="stable"):
        first, stop = np.searchsorted(texts.rows, [row, row + 1])
        content = tuple(texts.texts[first:stop].to_pylist())
        score, index = float(lowest[row]), int(documents.indices[row])
        if any(text and not text.isspace() for text in content):
            yield hash(content), score, index
        elif score < _NO_SCORE:
            yield index, score, index  # the text was not kept, so copies cannot be told


def _check_types(results: Results, types: tuple[str, ...]) -> None:
    """A slip of the hand must not look like a type that has no entities."""
    settings = {each.settings for part in results.parts for each in part.footer.segments}
    # `redact` has more types than its finders, such as those of its cues.
    recorded = {None if each.is_private else each.types for each in settings}
    known = {name for names in recorded for name in names or ()}
    is_certain = None not in recorded
    if not is_certain:
        for documents in results.documents(inputs=()):
            known.update(documents.texts.spans.field("label").unique().to_pylist())
            if known >= set(types):
                return
    if wrong := [name for name in types if name not in known]:
        message = (
            f"{results.name} has no type {', '.join(wrong)}. "
            f"Its types are {', '.join(sorted(known)) or 'none'}."
        )
        if is_certain:
            raise UsageError(message)
        log.warning("%s", message)
