"""What a shortcut costs: a random share of the text also goes the exact way, for comparison."""

import threading
import zlib
from collections import Counter
from dataclasses import replace

import numpy as np

from batchner.decode.decoder import Decoder
from batchner.finders.model.network import Network, Workload
from batchner.progress import OnBatch
from batchner.ragged import offsets_of
from batchner.text.preprocessor import Preprocessed
from batchner.text.tokens import Tokens
from batchner.text.windows import Windows

_SHARE = 0.005
# A small job checks more than its share, or its figure would rest on nothing.
_FIRST_TOKENS = 768


class SpotCheck:
    """Only counts: which text was checked never changes a result."""

    def __init__(self, exact: Network) -> None:
        self._exact = exact
        self._tokens_owed = float(_FIRST_TOKENS)
        self._lock = threading.Lock()
        self.totals: Counter[str] = Counter()

    def check(
        self, work: Workload, logits: np.ndarray, decoder: Decoder, on_batch: OnBatch
    ) -> Counter[str]:
        windows = self._sample(work.text.tokens, work.text.windows)
        rows, lengths = work.owned_by(windows)
        if not len(rows):
            return Counter()
        text = replace(work.text, windows=windows)
        sampled = Workload.of(text, work.wanted[rows], self._exact.tokenizer)
        exact = self._exact.score(sampled, on_batch)
        sample = work.tokens.picked(rows, offsets_of(lengths))
        counts = compare(decoder, work.text, sample, logits[rows], exact)
        with self._lock:
            self.totals.update(counts)
        return counts

    def _sample(self, tokens: Tokens, windows: Windows) -> Windows:
        order = np.random.default_rng(zlib.crc32(tokens.ids.data)).permutation(len(windows.starts))
        spent = offsets_of((windows.ends - windows.starts)[order])
        with self._lock:
            self._tokens_owed += _SHARE * len(tokens)
            count = np.searchsorted(spent[:-1], self._tokens_owed)
            self._tokens_owed -= spent[count]
        return windows.picked(order[:count][np.argsort(windows.own_starts[order[:count]])])


def compare(
    decoder: Decoder, text: Preprocessed, tokens: Tokens, logits: np.ndarray, exact: np.ndarray
) -> Counter[str]:
    """Counts of the spans that each set of logits gives, and of those that both give."""
    found, expected = (
        set(zip(spans.starts.tolist(), spans.ends.tolist(), spans.labels.tolist(), strict=True))
        for spans, _ in (decoder(text, tokens, each) for each in (logits, exact))
    )
    return Counter(
        checked_found=len(found),
        checked_expected=len(expected),
        checked_shared=len(found & expected),
    )
