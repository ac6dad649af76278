"""The job's product for `batchner redact`: the rows, with their texts redacted."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from batchner.corpus.records import Chunk
from batchner.errors import UsageError
from batchner.job.product import Made, Product, all_texts
from batchner.options import Options
from batchner.output.footer import Column, Layout
from batchner.progress import OnBatch
from batchner.redaction.options import DEFAULT_CAUTION, KEY_VARIABLE, RedactionOptions, token_of
from batchner.redaction.redactor import Redactor, captions_of

if TYPE_CHECKING:
    from batchner.annotator.annotator import Annotator


@dataclass(frozen=True)
class Redaction(Product):
    """It holds no key: each worker reads its own environment."""

    is_private: ClassVar[bool] = True
    environment: ClassVar[tuple[str, ...]] = (KEY_VARIABLE,)
    secrets: ClassVar[tuple[str, ...]] = (KEY_VARIABLE, "cues")

    options: RedactionOptions
    key_check: str | None

    @classmethod
    def of(cls, options: RedactionOptions) -> "Redaction":
        return cls(options, _key_check(options))

    def settings(self) -> dict[str, Any]:
        options = self.options
        tables = b"".join(content for _, content in options.cues)
        return {
            "style": options.style,
            "types": options.types and sorted(options.types),
            "caution": None if options.caution == DEFAULT_CAUTION else options.caution,
            "cues": hashlib.sha256(tables).hexdigest() if tables else None,
            KEY_VARIABLE: self.key_check,
        }

    def columns(self, options: Options, text_columns: Sequence[str]) -> list[Column]:
        return []

    def make(
        self, annotator: "Annotator", chunks: Sequence[Chunk], layout: Layout, on_batch: OnBatch
    ) -> Made:
        if _key_check(self.options) != self.key_check:
            raise UsageError(f"A worker has another {KEY_VARIABLE} than the job. Give all one key.")
        redactor = Redactor.of(annotator, self.options, self.options.key())
        texts, rows = all_texts(chunks)
        captions = [name for chunk in chunks for name in captions_of(chunk.row_texts)]
        hidden, counts = redactor.hide(texts, rows, on_batch, captions)
        redacted = redactor.texts_of(hidden, texts)
        tables, start = [], 0
        for chunk in chunks:
            own_texts = redacted.slice(start, len(chunk.texts))
            tables.append(layout.table(chunk.row_texts.replaced_in(chunk.table, own_texts), {}))
            start += len(own_texts)
        return Made(tables, +counts, redactor.spans_of(hidden, texts))


def _key_check(options: RedactionOptions) -> str | None:
    """Tells one key from another. Stand-ins that were made without one differ from both."""
    if key := options.key():
        return token_of("", key)[:8]
    return "no key" if options.style == "surrogate" else None
