"""Texts in, a model's spans out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from batchner.decode.spans import decode, split_words
from batchner.finders.model.audit import audit_for
from batchner.finders.model.draft import load_cascade
from batchner.finders.model.tagger import Tagger
from batchner.model.runner import OnBatch
from batchner.options import ModelDefaults, Options
from batchner.text.characters import Characters
from batchner.text.spans import Spans
from batchner.text.words import WORD, Words


@dataclass(frozen=True)
class Findings:
    entities: Spans
    words: Spans | None
    #: `tokens` that a model computed; `source_tokens` in the texts, and `unknown_tokens` of those.
    counts: Counter[str]


class ModelFinder:
    """Safe to share between threads."""

    def __init__(self, options: Options, defaults: ModelDefaults | None = None) -> None:
        """`defaults` are those that another process has settled for the same model."""
        self.tagger = tagger = Tagger(options, defaults)
        self.folder, self.defaults, self.options = tagger.folder, tagger.defaults, tagger.options
        self.types = tagger.tags.types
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
        return self.find_each(characters, on_batch, words, [self.options])[0]

    def find_each(
        self,
        characters: Characters,
        on_batch: OnBatch,
        words: bool,
        decodings: Sequence[Options],
        given: Words | None = None,
    ) -> list[Findings]:
        """One pass of the model, decoded in each way. Words that are `given` get one tag each."""
        aggregations = [options.aggregation for options in decodings]
        work = self.tagger.prepare(characters, aggregations, given)
        counts = Counter(source_tokens=len(work.text.tokens))

        def count(tokens: int, share: float) -> None:
            counts["tokens"] += tokens
            on_batch(tokens, share)

        logits = self._score(work, count)
        if self._audit:
            counts.update(self._audit.check(work, logits, lambda tokens, _: count(tokens, 0)))

        results = []
        for options in decodings:
            if given and options.aggregation == "token":
                options = replace(options, aggregation="first")
            tagged, entities = decode(work.tokens, logits, self.tagger.tags, options)
            if words and options.aggregation != "token":
                tagged = split_words(tagged, work.text.words.boundaries == WORD, self.tagger.tags)
            results.append(Findings(entities, tagged if words else None, counts))
        return results
