"""The job's product for `batchner redact`: the rows, with their texts redacted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from batchner.corpus.records import Chunk
from batchner.errors import UsageError
from batchner.job.product import Product, texts_of
from batchner.options import KEY_VARIABLE, Options
from batchner.output.layout import Column, Layout
from batchner.progress import OnBatch
from batchner.redaction.hiding import spans_to_hide
from batchner.redaction.search import search
from batchner.redaction.styles import check_value, key_from_environment, replaced, replacements
from batchner.text.characters import Characters

if TYPE_CHECKING:
    from batchner.annotator.annotator import Annotator

#: Before a type, it names the count of its hidden spans.
HIDDEN = "hidden:"


@dataclass(frozen=True)
class Redaction(Product):
    """It holds no key: each worker reads its own environment."""

    is_private: ClassVar[bool] = True
    environment: ClassVar[tuple[str, ...]] = (KEY_VARIABLE,)

    style: str
    key_check: str | None

    @classmethod
    def in_style(cls, style: str) -> "Redaction":
        return cls(style, check_value(key_from_environment()) if style == "pseudonym" else None)

    def settings(self) -> dict[str, Any]:
        return {"style": self.style, KEY_VARIABLE: self.key_check}

    def columns(self, options: Options, text_columns: Sequence[str]) -> list[Column]:
        return []

    def make(
        self, annotator: "Annotator", chunks: Sequence[Chunk], layout: Layout, on_batch: OnBatch
    ) -> tuple[list[pa.Table], Counter[str]]:
        texts, counts = self.redact(annotator, *texts_of(chunks), on_batch)
        tables, start = [], 0
        for chunk in chunks:
            own_texts = texts.slice(start, len(chunk.texts))
            tables.append(layout.table(chunk.row_texts.replaced_in(chunk.table, own_texts), {}))
            start += len(own_texts)
        return tables, counts

    def redact(
        self, annotator: "Annotator", texts: pa.Array, rows: np.ndarray, on_batch: OnBatch
    ) -> tuple[pa.Array, Counter[str]]:
        """`rows` has the row of each text."""
        characters = Characters.of(texts)
        found = search(annotator.finders, characters, on_batch)
        hidden = spans_to_hide(found, characters, rows, annotator.options.types)
        new = replacements(hidden, characters, self.style, self._key())
        counts = found.counts + Counter(entities=len(hidden))
        for label, count in zip(hidden.label_names, np.bincount(hidden.labels), strict=False):
            counts[HIDDEN + label] = int(count)
        return replaced(characters, hidden, new, texts.is_null()), +counts

    def _key(self) -> bytes:
        if self.key_check is None:
            return b""
        if check_value(key := key_from_environment()) != self.key_check:
            raise UsageError(f"A worker has another {KEY_VARIABLE} than the job. Give all one key.")
        return key
