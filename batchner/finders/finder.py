"""What a model, a term list and a pattern have in common."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Protocol

from batchner.progress import OnBatch
from batchner.text.characters import Characters
from batchner.text.spans import Spans


@dataclass(frozen=True)
class Findings:
    #: Those of a model never overlap. Those of terms and patterns may, until they are merged.
    entities: Spans
    words: Spans | None = None
    #: `tokens` that a model computed; `source_tokens` in the texts, and `unknown_tokens` of those.
    counts: Counter[str] = field(default_factory=Counter)


class Finder(Protocol):
    """Safe to share between threads."""

    types: tuple[str, ...]

    def find(self, characters: Characters, on_batch: OnBatch, words: bool = False) -> Findings: ...
