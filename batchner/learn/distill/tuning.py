"""Finding the cheapest routing that agrees well enough with the full model."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pyarrow as pa

from batchner.annotator.agreement import agreement_of
from batchner.finders.model.audit import compare
from batchner.finders.model.draft import Cascade
from batchner.finders.model.routing import Answer, Router, Routing
from batchner.finders.model.stretches import Stretches
from batchner.finders.model.tagger import Tagger
from batchner.text.characters import Characters

_THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999)
_CONTEXTS = (4, 6, 8, 12, 20, None)
_EVERYTHING = Routing(1.0, None)


@dataclass(frozen=True)
class Trial:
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

    def trial(self, router: Router, drafted: np.ndarray, answer: Answer) -> Trial:
        sent = []

        def counted(stretches: Stretches) -> np.ndarray:
            sent.append(len(stretches.batch.ids))
            return answer(stretches)

        counts = self.counts(router.corrected(self.work, drafted, counted))
        share = sum(sent) / len(self.work.batch.ids)
        return Trial(router.routing, share, agreement_of(counts) or 0, counts["audit_expected"])

    def looked_up(self, stretches: Stretches) -> np.ndarray:
        """An `Answer` that costs nothing, as if a stretch were as good as its window."""
        return self.logits[stretches.answered]


def tune(cascade: Cascade, held_back: HeldBack, drafted: np.ndarray, target: float) -> Trial:
    """If nothing less will do, every window goes to the full model.

    A real trial is slow. So each routing is first forecast with answers that are looked up, and is
    tried only if it promises to reach the target after what its context lost in the last trial.
    """

    def trial(routing: Routing, answer: Answer) -> Trial:
        return held_back.trial(replace(cascade, routing=routing).router, drafted, answer)

    forecasts = [
        trial(Routing(*choices), held_back.looked_up)
        for choices in product(_THRESHOLDS, _CONTEXTS, (False, True))
    ]
    losses: dict[int | None, float] = {}
    for forecast in sorted(forecasts, key=lambda each: each.share):
        context = forecast.routing.context
        if replace(forecast, agreement=forecast.agreement - losses.get(context, 0)).reaches(target):
            tried = trial(forecast.routing, cascade.answer)
            if tried.reaches(target):
                return tried
            losses[context] = forecast.agreement - tried.agreement
    return trial(_EVERYTHING, cascade.answer)
