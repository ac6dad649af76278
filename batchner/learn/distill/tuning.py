"""Finding the cheapest routing that agrees well enough with the full model."""

import math
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa

from batchner.annotator.agreement import agreement_of
from batchner.finders.model.audit import compare
from batchner.finders.model.draft import Cascade
from batchner.finders.model.routing import Routing
from batchner.finders.model.stretches import Stretches
from batchner.finders.model.tagger import Tagger
from batchner.text.characters import Characters

#: Each sends more to the full model than the one before, and the last sends everything. Copies, a
#: very short context and a low threshold cost accuracy too, so only the cheapest have them.
ROUTINGS = (
    *(Routing(threshold, 3, True) for threshold in (0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98)),
    Routing(0.98, 4, True),
    *(Routing(0.997, 6, False, tokens_per_error) for tokens_per_error in (0, 20, 35, 50, 70)),
    Routing(0.997, 8, False, 100),
    Routing(0.997, 8, False, 200),
    Routing(0.999, 12, False, 500),
    Routing(0.999, None),
    Routing(1, None),
)


@dataclass(frozen=True)
class Outcome:
    """What a routing did on the held-back documents."""

    routing: Routing
    #: The tokens that went to the full model, as a share of all.
    share: float
    agreement: float
    spans: int

    def reaches(self, target: float) -> bool:
        """By a standard error, because the routing is chosen on the text that it is judged on."""
        error = math.sqrt(max(self.agreement * (1 - self.agreement), 0) / max(self.spans, 1))
        return self.agreement - error >= target


class HeldBack:
    """Documents that the draft is not trained on, with the exact logits for them."""

    def __init__(self, documents: list[str], exact: Tagger) -> None:
        self._decoder = exact.decoder()
        characters = Characters.of(pa.array(documents, pa.large_string()))
        self.work = exact.prepare(characters, [self._decoder])
        self.logits = exact.score(self.work)

    def counts(self, logits: np.ndarray) -> Counter[str]:
        return compare(self._decoder, self.work.text, self.work.tokens, logits, self.logits)

    def outcome(self, cascade: Cascade, drafted: np.ndarray) -> Outcome:
        sent = []

        def answer(stretches: Stretches) -> np.ndarray:
            sent.append(len(stretches.batch.ids))
            return cascade.answer(stretches)

        counts = self.counts(cascade.router.corrected(self.work, drafted, answer))
        share = sum(sent) / len(self.work.batch.ids)
        return Outcome(cascade.routing, share, agreement_of(counts) or 0, counts["audit_expected"])


def tune(cascade: Cascade, held_back: HeldBack, target: float) -> Outcome:
    """The first of the `ROUTINGS` that reaches the target, or else the last."""
    drafted = cascade.drafted(held_back.work)

    @cache
    def outcome_of(routing: Routing) -> Outcome:
        return held_back.outcome(replace(cascade, routing=routing), drafted)

    first = bisect_left(ROUTINGS[:-1], True, key=lambda each: outcome_of(each).reaches(target))
    return outcome_of(ROUTINGS[first])
