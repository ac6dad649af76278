"""Prepared texts as one batch for a model, with the way from its logits back to their tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchner.decode.decoder import Decoder
from batchner.model.batches import Batch, pack
from batchner.text.preprocessor import Prepared
from batchner.text.tokens import Tokenizer, Tokens


@dataclass(frozen=True)
class Workload:
    text: Prepared
    #: The tokens whose logits are needed, and the same stretched over those that are not.
    wanted: np.ndarray
    tokens: Tokens
    batch: Batch
    #: For each wanted token, its row among the batch's logits.
    rows: np.ndarray

    @classmethod
    def of(cls, text: Prepared, wanted: np.ndarray, tokenizer: Tokenizer) -> "Workload":
        batch, rows = pack(
            text.tokens.ids, text.windows, wanted, tokenizer.prefix, tokenizer.suffix
        )
        return cls(text, wanted, text.tokens.merged(wanted), batch, rows)

    @classmethod
    def serving(
        cls, text: Prepared, decoders: Sequence[Decoder], tokenizer: Tokenizer
    ) -> "Workload":
        """With the logits that each of the `decoders` reads; without any, those of all tokens."""
        needs = [decoder.pooling.tokens_needed(text) for decoder in decoders]
        return cls.of(text, max(needs, key=len, default=np.arange(len(text.tokens))), tokenizer)
