"""Choosing entities by type, text and score."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.errors import UsageError


@dataclass(frozen=True)
class Selection:
    types: tuple[str, ...] | None = None
    #: Part of the entity's text or name, in any letter case.
    match: str | None = None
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

    def mask(self, spans: pa.StructArray) -> np.ndarray:
        scores = spans.field("score").to_numpy()
        kept = (scores >= self.min_score) & (scores.clip(max=1) <= self.max_score)
        if self.types:
            kept &= np.asarray(pc.is_in(spans.field("label"), pa.array(self.types)))
        if self.match:
            fields = [spans.field(name) for name in ("text", "name") if name in spans.type.names]
            found = [pc.match_substring(each, self.match, ignore_case=True) for each in fields]
            kept &= np.any(found, axis=0)
        return kept
