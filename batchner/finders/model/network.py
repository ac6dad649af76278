"""All that tagging needs of a checkpoint, and the work that it is given. Does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from batchner.decode.decoder import Decoder
from batchner.model.batches import Batch, pack
from batchner.model.hardware import Hardware
from batchner.model.runner import COMPILED, Runner
from batchner.options import ModelDefaults
from batchner.progress import OnBatch
from batchner.ragged import ranges
from batchner.text.preprocessor import Preprocessed
from batchner.text.tokens import Tokenizer, Tokens
from batchner.text.windows import Windows


@dataclass(frozen=True)
class Workload:
    """Preprocessed texts as one batch, with the way from its logits back to their tokens."""

    text: Preprocessed
    #: The tokens whose logits are needed, and the same stretched over those that are not.
    wanted: np.ndarray
    tokens: Tokens
    batch: Batch
    #: For each wanted token, its row among the batch's logits.
    rows: np.ndarray

    @classmethod
    def of(cls, text: Preprocessed, wanted: np.ndarray, tokenizer: Tokenizer) -> "Workload":
        batch, rows = pack(
            text.tokens.ids, text.windows, wanted, tokenizer.prefix, tokenizer.suffix
        )
        return cls(text, wanted, text.tokens.merged(wanted), batch, rows)

    @classmethod
    def serving(
        cls, text: Preprocessed, decoders: Sequence[Decoder], tokenizer: Tokenizer
    ) -> "Workload":
        """With the logits that each of the `decoders` reads; without any, those of all tokens."""
        needs = [decoder.pooling.tokens_needed(text) for decoder in decoders]
        return cls.of(text, max(needs, key=len, default=np.arange(len(text.tokens))), tokenizer)

    def owned_by(self, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
        """Those of `tokens` that the windows answer for, and how many each has."""
        firsts = np.searchsorted(self.wanted, windows.own_starts)
        counts = np.searchsorted(self.wanted, windows.own_ends) - firsts
        return ranges(firsts, counts), counts


class Facts(msgspec.Struct, frozen=True):
    """What preparing a checkpoint finds out."""

    fingerprint: str
    labels: tuple[str, ...]
    word_rule: str
    #: The most tokens that it can read at once, special ones included.
    longest_window: int | None
    defaults: ModelDefaults
    #: The name of the forward pass that agreed with the stock model.
    engine: str
    unknown_id: int
    #: What a draft records about itself, unchecked.
    draft: Any

    @property
    def is_compiled(self) -> bool:
        return self.engine == COMPILED


@dataclass(frozen=True)
class Network:
    """A checkpoint that is ready to run on this machine."""

    facts: Facts
    folder: Path
    tokenizer: Tokenizer
    hardware: Hardware
    runner: Runner
    #: OpenVINO's, if it has just been written down.
    graph: Any = None

    @property
    def engine(self) -> str:
        return self.facts.engine

    @property
    def fingerprint(self) -> str:
        return self.facts.fingerprint

    def score(self, work: Workload, on_batch: OnBatch = lambda *_: None) -> np.ndarray:
        """The logits of `work.tokens`, each from the window that owns it."""
        if not len(work.wanted):
            return np.zeros((0, len(self.facts.labels)), np.float32)
        return self.runner.run(work.batch, on_batch).take(work.rows, axis=0)
