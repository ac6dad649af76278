"""Scoring a model between epochs, decoded as the annotator would decode it."""

from collections.abc import Sequence
from typing import Any

from batchner.decode.decoder import Decoder
from batchner.decode.pooling import Pooling
from batchner.finders.model.workload import Workload
from batchner.learn.flat_examples import FlatExamples
from batchner.learn.gold.examples import Example
from batchner.learn.record import Record
from batchner.learn.scores import score
from batchner.model.forward import logits_during_training
from batchner.model.hardware import Hardware
from batchner.tags import TagSet
from batchner.text.tokens import Tokenizer


class HeldOutF1:
    """A `score` for `fit`."""

    def __init__(
        self,
        examples: Sequence[Example],
        tokenizer: Tokenizer,
        labels: Sequence[str],
        record: Record,
        hardware: Hardware,
    ) -> None:
        self._flat, self._hardware = FlatExamples.of(examples), hardware
        given = self._flat.given_words()
        text = record.preprocessor(tokenizer)(self._flat.characters, given)
        decoder = Decoder(Pooling(TagSet(labels, record.scheme), record.aggregation))
        self._decoder = decoder.for_whole_words() if given else decoder
        self._work = Workload.serving(text, [self._decoder], tokenizer)

    def __call__(self, model: Any) -> float:
        work = self._work
        logits = logits_during_training(model, work.batch, self._hardware)
        spans, _ = self._decoder(work.text, work.tokens, logits[work.rows])
        return score(self._flat.examples, self._flat.spans_by_example(spans))[0].f1
