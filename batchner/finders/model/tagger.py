"""A model that tags tokens: from preprocessed text to logits, and from those to spans."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from batchner.decode.decoder import Decoder
from batchner.decode.pooling import Pooling, log_softmax, row_max
from batchner.finders.finder import NO_ENTITY, NO_LEANING, Findings, Leaning
from batchner.finders.model.draft import Cascade
from batchner.finders.model.finder import ModelFinder
from batchner.finders.model.loading import load_draft, load_network
from batchner.finders.model.network import Workload
from batchner.finders.model.spot_check import SpotCheck
from batchner.options import LOSSY_PRECISIONS, ModelDefaults, Options
from batchner.progress import OnBatch
from batchner.tags import TagSet
from batchner.text.characters import Characters
from batchner.text.preprocessor import Preprocessed, Preprocessor
from batchner.text.spans import Spans

if TYPE_CHECKING:
    from batchner.model.checkpoint import Checkpoint


class Tagger(ModelFinder):
    """Settles every choice that the options leave open."""

    def __init__(
        self,
        options: Options,
        defaults: ModelDefaults | None = None,
        checkpoint: "Checkpoint | None" = None,
    ) -> None:
        """`defaults` are those that another process has settled for the same model."""
        self.network = network = load_network(options, checkpoint)
        facts = network.facts
        self.folder, self.engine, self.tokenizer = network.folder, facts.engine, network.tokenizer
        self.defaults = defaults = defaults or facts.defaults
        is_guessed = options.aggregation == "auto"

        self.options = options = replace(
            options.with_defaults(defaults),
            device=network.hardware.device_name,
            precision=network.hardware.precision,
        )
        self.tags = TagSet(facts.labels, options.scheme, defaults.iob1_types)
        self.types = self.tags.types
        self.preprocessor = Preprocessor(
            self.tokenizer,
            options.reading,
            (is_guessed and defaults.word_rule) or facts.word_rule,
            defaults.cleaning if options.clean else (),
            options.window or defaults.window,
            options.overlap,
        )
        self.check_window(facts.longest_window)
        self._pooling = Pooling(
            self.tags,
            options.aggregation,
            tags_tokens=defaults.aggregation == "token",
            prefers_words=is_guessed and defaults.prefers_words,
        )

        self._exact = network
        if options.precision in LOSSY_PRECISIONS:
            self._exact = load_network(replace(options, precision="auto"), checkpoint)
        self._score = self.cascade(options.draft).score if options.draft else network.score
        takes_a_shortcut = self._exact is not network or options.draft
        self._spot_check = SpotCheck(self._exact) if takes_a_shortcut else None

    @property
    def checked_counts(self) -> Counter[str]:
        return self._spot_check.totals if self._spot_check else Counter()

    def find_each(
        self,
        text: Preprocessed,
        on_batch: OnBatch,
        words: bool,
        variants: Sequence[Options] = (),
        strict: bool = False,
        leaning: Leaning = NO_LEANING,
    ) -> list[Findings]:
        decoders = [replace(self.decoder(each), strict=strict) for each in (None, *variants)]
        if text.is_presplit:
            decoders = [decoder.for_whole_words() for decoder in decoders]
        work = Workload.serving(text, decoders, self.tokenizer)
        counts, count = self.counting(text, on_batch)
        logits = self._score(work, count)
        if self._spot_check:
            counts.update(
                self._spot_check.check(work, logits, decoders[0], lambda n, _: count(n, 0))
            )
        if leaning:
            types = (*self.types, NO_ENTITY)
            amounts = np.array([leaning.get(types[kind], 0) for kind in self.tags.type_of], "f4")
            logits = logits - amounts
        return [Findings(*each(text, work.tokens, logits, words), counts) for each in decoders]

    def subwords(self, characters: Characters) -> tuple[Spans, pa.Array]:
        """What the model makes of each token alone, and each as it was spelt for the model."""
        work = self.workload(characters)
        view, scores = work.text.view, log_softmax(self.network.score(work))
        starts, ends = work.text.words.trimmed(work.tokens.starts, work.tokens.ends)
        labels, probabilities = scores.argmax(axis=1), np.exp(row_max(scores))
        tokens = Spans(starts, ends, labels, probabilities, self.tags.labels)
        tokens = tokens.picked(starts < ends)
        return view.to_stored(tokens), view.characters.slices(tokens.starts, tokens.ends)

    def decoder(self, variant: Options | None = None) -> Decoder:
        """The tagger's own, or one with the aggregation and search of a `variant`."""
        min_score = self.options.min_score or 0.0
        if variant is None:
            return Decoder(self._pooling, self.options.decode, min_score)
        pooling = replace(self._pooling, aggregation=variant.aggregation, prefers_words=False)
        return Decoder(pooling, variant.decode, min_score)

    def workload(self, characters: Characters, decoders: Sequence[Decoder] = ()) -> Workload:
        """The work whose logits serve each of the `decoders`; without any, those of all tokens."""
        return Workload.serving(self.preprocessor(characters), decoders, self.tokenizer)

    def cascade(self, draft: str) -> Cascade:
        """This model behind the draft in a folder."""
        runner, routing = load_draft(draft, self.network)
        return Cascade(runner, self.network, self.tags, routing)

    def exact_twin(self) -> "Tagger":
        """The same without a shortcut: with no draft, and with no fewer bits than by default."""
        twin, exact = copy(self), self._exact
        twin.options = replace(self.options, draft=None, precision=exact.hardware.precision)
        twin.network, twin.engine, twin._score, twin._spot_check = (
            exact,
            exact.engine,
            exact.score,
            None,
        )
        return twin
