"""Scoring a model between epochs, decoded as the annotator would decode it."""

from collections.abc import Sequence
from typing import Any

from batchner.decode.pooling import tokens_needed
from batchner.decode.spans import decode
from batchner.learn.gold.examples import Example
from batchner.learn.layout import Layout
from batchner.learn.record import Record
from batchner.learn.scores import score
from batchner.model.batches import pack
from batchner.model.forward import logits_during_training
from batchner.model.hardware import Hardware
from batchner.options import Options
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
        self._layout, self._hardware = Layout.of(examples), hardware
        self._tags = TagSet(labels, record.scheme)
        tokens = tokenizer(self._layout.characters, self._layout.words(record.word_rule))
        wanted = tokens_needed(tokens, "first")
        windows = record.windows(tokens, tokenizer)
        self._work, self._rows = pack(
            tokens.ids, windows, wanted, tokenizer.prefix, tokenizer.suffix
        )
        self._tokens = tokens.merged(wanted)

    def __call__(self, model: Any) -> float:
        logits = logits_during_training(model, self._work, self._hardware)
        _, spans = decode(
            self._tokens, logits[self._rows], self._tags, Options(aggregation="first")
        )
        return score(self._layout.examples, self._layout.spans_by_example(spans))[0].f1
