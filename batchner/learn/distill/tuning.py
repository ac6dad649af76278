"""Finding the cheapest routing that agrees well enough with the full model."""

import math
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from batchner.annotator.agreement import agreement_of
from batchner.finders.model.audit import compare
from batchner.finders.model.draft import Cascade
from batchner.finders.model.routing import Routing
from batchner.finders.model.tagger import Tagger
from batchner.text.characters import Characters

THRESHOLDS = (0.0, *(n / 20 for n in range(10, 20)), 0.97, 0.98, 0.99, 0.995, 0.999, 1.0)
CONTEXTS = (None, 32, 20, 12)


@dataclass(frozen=True)
class Trial:
    routing: Routing
    #: The tokens that went to the full model, as a share of all.
    share: float
    agreement: float
    spans: int

    def reaches(self, target: float) -> bool:
        """By a standard error, because the routing is chosen on the text that it is judged on."""
        error = math.sqrt(self.agreement * (1 - self.agreement) / max(self.spans, 1))
        return self.agreement - error >= target


class HeldBack:
    """Text that the draft is not trained on, with the full model's logits for it."""

    def __init__(self, texts: list[str], exact: Tagger) -> None:
        self._decoder = exact.decoder(exact.options)
        characters = Characters.of(pa.array(texts, pa.large_string()))
        self._whole = work = exact.prepare(characters, [self._decoder])
        self.source_tokens = len(work.text.tokens)
        self.work = work.batch
        self.logits = exact.runner.run(self.work)

    def counts(self, logits: np.ndarray) -> Counter[str]:
        work = self._whole
        found, expected = logits[work.rows], self.logits[work.rows]
        return compare(self._decoder, work.text, work.tokens, found, expected)

    def trial(self, cascade: Cascade, draft_logits: np.ndarray) -> Trial:
        thinned, rows = cascade.route(self.work, draft_logits)
        logits = draft_logits.copy()
        if len(rows):
            logits[rows] = cascade.full.runner.run(thinned)
        counts = self.counts(logits)
        share = len(thinned.ids) / len(self.work.ids)
        return Trial(cascade.routing, share, agreement_of(counts) or 0, counts["audit_expected"])


def tune(cascade: Cascade, held_back: HeldBack, target: float) -> Trial:
    """If nothing less will do, every window goes to the full model."""
    draft_logits = cascade.run_draft(held_back.work, lambda *_: None)
    trials: list[Trial] = []

    def reaches(option: Cascade) -> bool:
        trials.append(held_back.trial(option, draft_logits))
        return trials[-1].reaches(target)

    least_tokens = math.inf
    for context in CONTEXTS:
        options = [replace(cascade, routing=Routing(each, context)) for each in THRESHOLDS]
        costs = [len(each.route(held_back.work, draft_logits)[0].ids) for each in options]
        cheaper = bisect_left(costs, least_tokens)
        if (index := bisect_left(options, True, hi=cheaper, key=reaches)) < cheaper:
            least_tokens = costs[index]
    good = [trial for trial in trials if trial.reaches(target)]
    return min(good, key=lambda t: t.share) if good else max(trials, key=lambda t: t.agreement)
