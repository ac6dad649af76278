"""Texts in, a model's spans out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from batchner.decode.pooling import log_softmax, row_max
from batchner.finders.finder import Findings
from batchner.finders.model.audit import audit_for
from batchner.finders.model.draft import load_cascade
from batchner.finders.model.tagger import Tagger
from batchner.finders.model.workload import Workload
from batchner.options import ModelDefaults, Options
from batchner.progress import OnBatch
from batchner.text.characters import Characters
from batchner.text.preprocessor import Prepared
from batchner.text.spans import Spans


class ModelFinder:
    """Safe to share between threads."""

    def __init__(self, options: Options, defaults: ModelDefaults | None = None) -> None:
        """`defaults` are those that another process has settled for the same model."""
        self.tagger = tagger = Tagger(options, defaults)
        self.folder, self.defaults, self.options = tagger.folder, tagger.defaults, tagger.options
        self.types, self.preprocessor = tagger.tags.types, tagger.preprocessor
        self._audit = audit_for(tagger)
        self._score = load_cascade(tagger, options.draft).score if options.draft else tagger.score

    @property
    def description(self) -> str:
        options = self.options
        return (
            f"{options.model} on {options.device} in {options.precision} ({self.tagger.engine}), "
            f"reading {options.reading}, aggregation {options.aggregation}, "
            f"scheme {options.scheme}, windows of {options.window} tokens"
        )

    @property
    def audit_counts(self) -> Counter[str]:
        """With a draft or 8-bit products, the totals of the comparison with the exact way."""
        return self._audit.totals if self._audit else Counter()

    def find(self, characters: Characters, on_batch: OnBatch, words: bool = False) -> Findings:
        """`on_batch` may raise to stop."""
        return self.find_each(self.preprocessor(characters), on_batch, words)[0]

    def find_each(
        self,
        text: Prepared,
        on_batch: OnBatch,
        words: bool,
        variants: Sequence[Options] = (),
        strict: bool = False,
    ) -> list[Findings]:
        """One pass of the model, decoded in its own way and then as each of the `variants`."""
        decoders = [replace(self.tagger.decoder(each), strict=strict) for each in (None, *variants)]
        if text.is_presplit:
            decoders = [decoder.for_whole_words() for decoder in decoders]
        work = Workload.serving(text, decoders, self.tagger.tokenizer)
        counts = Counter(
            source_tokens=len(text.tokens),
            unknown_tokens=self.tagger.tokenizer.count_unknown(text.tokens, text.view.characters),
        )

        def count(computed: int, share: float) -> None:
            counts["tokens"] += computed
            on_batch(computed, share)

        logits = self._score(work, count)
        if self._audit:
            counts.update(self._audit.check(work, logits, decoders[0], lambda n, _: count(n, 0)))
        return [Findings(*each(text, work.tokens, logits, words), counts) for each in decoders]

    def subwords(self, characters: Characters) -> tuple[Spans, pa.Array]:
        """What the model makes of each token alone, and each as it was spelt for the model."""
        work = self.tagger.prepare(characters)
        view, scores = work.text.view, log_softmax(self.tagger.score(work))
        starts, ends = work.text.words.trimmed(work.tokens.starts, work.tokens.ends)
        labels, probabilities = scores.argmax(axis=1), np.exp(row_max(scores))
        tokens = Spans(starts, ends, labels, probabilities, self.tagger.tags.labels)
        tokens = tokens.picked(starts < ends)
        return view.to_stored(tokens), view.characters.slices(tokens.starts, tokens.ends)
