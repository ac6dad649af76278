"""What a shortcut costs: a random share of the text also goes the exact way, for comparison."""

import threading
import zlib
from collections import Counter
from dataclasses import replace

import numpy as np

from batchner.annotator.tagger import Tagger
from batchner.decode.spans import decode
from batchner.model.runner import OnBatch
from batchner.options import LOSSY_PRECISIONS, Options
from batchner.ragged import offsets_of, ranges
from batchner.tags import TagSet
from batchner.text.tokens import Tokens
from batchner.text.windows import Windows

_SHARE = 0.005
# A small job checks more than its share, or its figure would rest on nothing.
_FIRST_TOKENS = 768


class Audit:
    """Only counts: which text was checked never changes a result."""

    def __init__(self, exact: Tagger, options: Options) -> None:
        self._exact, self._options = exact, options
        self._tokens_owed = float(_FIRST_TOKENS)
        self._lock = threading.Lock()
        self.totals: Counter[str] = Counter()

    def check(
        self,
        tokens: Tokens,
        all_windows: Windows,
        wanted: np.ndarray,
        merged: Tokens,
        logits: np.ndarray,
        on_batch: OnBatch,
    ) -> Counter[str]:
        """`merged` and `logits` have a row for each of the `wanted` tokens."""
        windows = self._sample(tokens, all_windows)
        firsts, ends = (np.searchsorted(wanted, e) for e in (windows.own_starts, windows.own_ends))
        rows = ranges(firsts, ends - firsts)
        exact = self._exact.logits(tokens, windows, wanted[rows], on_batch)
        sample = merged.picked(rows, offsets_of(ends - firsts))
        counts = compare(sample, logits[rows], exact, self._exact.tags, self._options)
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


def audit_for(tagger: Tagger) -> Audit | None:
    """None where the options take no shortcut. `tagger` must be without its draft."""
    options = tagger.options
    if options.precision in LOSSY_PRECISIONS:
        return Audit(Tagger(replace(options, precision="auto")), options)
    return Audit(tagger, options) if options.draft else None


def compare(
    tokens: Tokens, logits: np.ndarray, exact: np.ndarray, tags: TagSet, options: Options
) -> Counter[str]:
    """Counts of the spans that each set of logits gives, and of those that both give."""
    found, expected = (
        set(zip(spans.starts.tolist(), spans.ends.tolist(), spans.labels.tolist(), strict=True))
        for _, spans in (decode(tokens, each, tags, options) for each in (logits, exact))
    )
    return Counter(
        audit_found=len(found), audit_expected=len(expected), audit_shared=len(found & expected)
    )
