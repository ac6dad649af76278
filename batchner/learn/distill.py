"""From an unlabelled corpus to a draft, with measurements of what it gains and costs."""

import logging
import math
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from batchner.errors import UsageError
from batchner.finders.finder import agreement_of
from batchner.finders.model.draft import Cascade, DraftFacts, Routing, Stretches
from batchner.finders.model.network import Workload
from batchner.finders.model.spot_check import compare
from batchner.finders.model.tagger import Tagger
from batchner.learn.destination import model_card, open_destination
from batchner.learn.fit import training_hardware
from batchner.learn.student import first_layers, imitate, narrow, soft_targets
from batchner.learn.targets import Record
from batchner.model.checkpoint import load_checkpoint, load_stock_tokenizer
from batchner.model.forward import logits_during_training
from batchner.model.hardware import Hardware
from batchner.model.locate import is_local
from batchner.options import Options
from batchner.text.characters import Characters

log = logging.getLogger(__name__)

#: Each sends more to the full model than the one before, and the last sends everything. With a
#: context of under 6 tokens the full model makes errors of its own, which cost more than they save.
ROUTINGS = (
    *(Routing(threshold, 6, True) for threshold in (0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)),
    Routing(0.98, 6, False, 20),
    *(Routing(0.99, 6, False, tokens_per_error) for tokens_per_error in (20, 35, 50)),
    *(Routing(0.997, 6, False, tokens_per_error) for tokens_per_error in (35, 50, 70)),
    Routing(0.997, 8, False, 100),
    Routing(0.997, 8, False, 200),
    Routing(0.999, 12, False, 500),
    Routing(0.999, None),
    Routing(1, None),
)

_HELD_BACK_SHARE = 0.15
_FEWEST_SPANS = 20
_NARROWING_WINDOWS = 24
# A smaller gain is within the noise of one timing, and not worth the entities that change.
_LEAST_SPEEDUP = 1.15
_SUMMARY = "A draft made by `batchner distill`, for `--draft`. It can also tag alone."


@dataclass(frozen=True)
class RoutingTrial:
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
        self.work = exact.workload(characters, [self._decoder])
        self.logits = exact.network.score(self.work)

    def counts(self, logits: np.ndarray) -> Counter[str]:
        return compare(self._decoder, self.work.text, self.work.tokens, logits, self.logits)

    def agreement_in_training(self, hardware: Hardware, student: Any) -> float:
        logits = logits_during_training(student, self.work.batch, hardware)
        return agreement_of(self.counts(logits[self.work.rows])) or 0

    def trial(self, cascade: Cascade, drafted: np.ndarray) -> RoutingTrial:
        sent = []

        def answer(stretches: Stretches) -> np.ndarray:
            sent.append(len(stretches.batch.ids))
            return cascade.answer(stretches)

        counts = self.counts(cascade.router.corrected(self.work, drafted, answer))
        share = sum(sent) / len(self.work.batch.ids)
        return RoutingTrial(
            cascade.routing, share, agreement_of(counts) or 0, counts["checked_expected"]
        )


def tune(cascade: Cascade, held_back: HeldBack, target: float) -> RoutingTrial:
    """The first of the `ROUTINGS` that reaches the target, or else the last."""
    drafted = cascade.drafted(held_back.work)

    @cache
    def trial_of(routing: Routing) -> RoutingTrial:
        return held_back.trial(replace(cascade, routing=routing), drafted)

    first = bisect_left(ROUTINGS[:-1], True, key=lambda each: trial_of(each).reaches(target))
    return trial_of(ROUTINGS[first])


@dataclass(frozen=True)
class DraftRecord(Record):
    draft: DraftFacts


@dataclass(frozen=True)
class Distilled:
    layers: int
    epochs: int
    training_tokens: int
    #: All of the following are measured on the held-back documents.
    threshold: float
    context: int | None
    copies: bool
    tokens_per_error: int
    agreement: float
    spans: int
    full_model_share: float
    speedup: float
    seconds: float
    #: The size of corpus at which the draft has saved the time that it took; None for never.
    break_even_tokens: int | None
    break_even_bytes: int | None


def distill(
    documents: list[str],
    output: str,
    options: Options,
    *,
    agreement: float,
    layers: int | None = None,
    width: float,
    epochs: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Distilled:
    """The first `documents` are held back. Routing is tuned for `options`, precision included."""
    started, (model,) = time.monotonic(), options.models
    unseen, seen = _split(documents)
    with open_destination(output, overwrite) as destination:
        student, full, exact = _load(options, layers)
        held_back = _hold_back(unseen, exact)
        windows = soft_targets(seen, full)
        narrow(student, width, np.split(windows.ids, windows.offsets[1:-1])[:_NARROWING_WINDOWS])
        hardware = training_hardware(options.device, "auto", options.threads)
        score = partial(held_back.agreement_in_training, hardware)
        epochs = imitate(student, windows, score, hardware, epochs, seed, destination.scratch)

        def stage(routing: Routing) -> Cascade:
            record = _record(model, full, routing)
            folder = destination.stage(student, load_stock_tokenizer(full.folder), record)
            return full.cascade(str(folder))

        log.info("Choosing what to send to the full model.")
        best = tune(stage(ROUTINGS[0]), held_back, agreement)
        tuned = stage(best.routing)
        slow = _seconds_to_score(full.network.score, held_back.work)
        fast = _seconds_to_score(tuned.score, held_back.work)
        # A busy moment must not make a draft look better than the tokens that it sends allow.
        fast = max(fast, slow * best.share)
        seconds = time.monotonic() - started
        times = seconds / (slow - fast) if slow / fast >= _LEAST_SPEEDUP else None
        result = Distilled(
            layers=student.config.num_hidden_layers,
            epochs=epochs,
            training_tokens=len(windows.ids),
            **asdict(best.routing),
            agreement=best.agreement,
            spans=best.spans,
            full_model_share=best.share,
            speedup=slow / fast,
            seconds=seconds,
            break_even_tokens=round(times * len(held_back.work.text.tokens)) if times else None,
            break_even_bytes=round(times * len("".join(unseen).encode())) if times else None,
        )
        destination.publish(model_card(model, _SUMMARY, {}, asdict(result)), asdict(result))
    return result


def _split(documents: list[str]) -> tuple[list[str], list[str]]:
    """Those to hold back and those to train on."""
    if len(documents) == 1:
        (text,) = documents
        cut = int(_HELD_BACK_SHARE * len(text))
        return [text[:cut]], [text[cut:]]
    sizes = np.cumsum([len(each) for each in documents])
    count = np.searchsorted(sizes[:-2], _HELD_BACK_SHARE * sizes[-1]) + 1
    return documents[:count], documents[count:]


def _load(options: Options, layers: int | None) -> tuple[Any, Tagger, Tagger]:
    """The untrained draft, the model as `annotate` will run it, and the same without a shortcut."""
    checkpoint = load_checkpoint(options.models[0], options.revision, options.labels)
    # First, because a tagger may move and round the checkpoint's weights.
    student = first_layers(checkpoint, layers)
    full = Tagger(options, checkpoint=checkpoint)
    return student, full, full.exact_twin()


def _hold_back(documents: list[str], exact: Tagger) -> HeldBack:
    log.info("Running the full model on the held-back documents, and then on the rest.")
    held_back = HeldBack(documents, exact)
    if (spans := held_back.counts(held_back.logits)["checked_expected"]) < _FEWEST_SPANS:
        raise UsageError(
            f"The model finds {spans} entities in the part of the sample that is held back, too "
            "few to measure agreement. Give more text, or raise --sample-tokens."
        )
    return held_back


def _record(model: str, full: Tagger, routing: Routing) -> DraftRecord:
    """The draft reads text as the full model did for it, so that it can tag alone."""
    reads = full.preprocessor
    assert isinstance(reads.word_rule, str)
    name = Path(model).name if is_local(model) else model
    return DraftRecord(
        scheme=full.tags.scheme,
        window=reads.window,
        word_rule=reads.word_rule,
        reading=reads.reading,
        aggregation=full.options.aggregation,
        cleaning=reads.cleaning,
        draft=DraftFacts(full.network.fingerprint, name, routing),
    )


def _seconds_to_score(score: Callable[[Workload], object], work: Workload) -> float:
    started = time.perf_counter()
    score(work)
    return time.perf_counter() - started
