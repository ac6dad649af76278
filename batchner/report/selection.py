"""Choosing entities by type, text and score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.errors import UsageError


@dataclass(frozen=True)
class Selection:
    types: tuple[str, ...] | None = None
    #: Part of the entity's text, in any letter case.
    match: str | None = None
    min_score: float = 0.0
    max_score: float = 1.0

    def __post_init__(self) -> None:
        if not self.min_score <= self.max_score <= 1:
            raise UsageError(
                f"--max-score is {self.max_score}. Give a score from {self.min_score} to 1."
            )

    def mask(self, spans: pa.StructArray) -> np.ndarray:
        scores = spans.field("score").to_numpy()
        kept = (scores >= self.min_score) & (scores.clip(max=1) <= self.max_score)
        if self.types:
            kept &= np.asarray(pc.is_in(spans.field("label"), pa.array(self.types)))
        if self.match:
            found = pc.match_substring(spans.field("text"), self.match, ignore_case=True)
            kept &= np.asarray(found)
        return kept

    def rows(self, entities: pa.ChunkedArray) -> Sequence[int]:
        """The documents with a selected entity; without any filter, all of them."""
        if self == Selection():
            return range(len(entities))
        lists = entities.combine_chunks()
        owners = pc.list_parent_indices(lists).filter(self.mask(lists.flatten()))
        return list(owners.unique().to_pylist())
