"""Scoring a model between epochs, decoded as the annotator would decode it."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from batchner.decode.pooling import tokens_needed
from batchner.decode.spans import decode
from batchner.learn.gold.examples import Example
from batchner.learn.layout import Layout
from batchner.learn.record import Record
from batchner.learn.scores import score
from batchner.model.batches import pack
from batchner.model.forward import stock_forward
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
        hardware = self._hardware
        # On a copy, because `stock_forward` narrows the weights in place.
        forward = stock_forward(deepcopy(model), hardware.device, hardware.dtype)
        logits = np.concatenate([forward(batch) for batch in self._work.split(hardware.budget)])
        _, spans = decode(self._tokens, logits[self._rows], self._tags, Options())
        return score(self._layout.examples, self._layout.spans_by_example(spans))[0].f1
