"""From an unlabelled corpus to a draft, with measurements of what it gains and costs."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from batchner.errors import UsageError
from batchner.finders.model.draft import load_cascade
from batchner.finders.model.routing import Routing
from batchner.finders.model.tagger import Tagger
from batchner.learn.card import model_card
from batchner.learn.destination import open_destination
from batchner.learn.distill.imitation import imitate, soft_targets
from batchner.learn.distill.student import shrink
from batchner.learn.distill.tuning import HeldBack, tune
from batchner.learn.record import Record
from batchner.model.batches import Batch
from batchner.model.checkpoint import load_checkpoint, load_stock_tokenizer
from batchner.model.runner import OnBatch
from batchner.options import LOSSY_PRECISIONS, Options

log = logging.getLogger(__name__)

_HELD_BACK_SHARE = 0.15
_FEWEST_SPANS = 20
_SHRINKING_WINDOWS = 24


@dataclass(frozen=True)
class DraftRecord(Record):
    draft: dict[str, Any]


@dataclass(frozen=True)
class Distilled:
    layers: int
    epochs: int
    training_tokens: int
    #: All of the following are measured on the held-back text.
    threshold: float
    context: int | None
    agreement: float
    spans: int
    full_model_share: float
    speedup: float
    seconds: float
    #: The size of corpus at which the draft has saved the time that it took; None for never.
    break_even_tokens: int | None
    break_even_bytes: int | None


def distill(
    passages: list[str],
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
    """The first `passages` are held back. Routing is tuned for `options`, precision included."""
    started, (model,) = time.monotonic(), options.models
    if len(passages) < 2:
        raise UsageError("The input holds too little text to train on. Give more of the corpus.")
    with open_destination(output, overwrite) as destination:
        full = Tagger(options)
        student = load_checkpoint(str(full.folder), None, options.labels).stock
        layers = _settle_layers(layers, student.config.num_hidden_layers)
        is_lossy = options.precision in LOSSY_PRECISIONS
        exact = Tagger(replace(options, precision="auto"), full.defaults) if is_lossy else full
        count = max(round(len(passages) * _HELD_BACK_SHARE), 1)
        held_back = _hold_back(passages[:count], exact)
        windows = soft_targets(passages[count:], exact)

        student.config.id2label = dict(enumerate(full.tags.labels))
        student.config.label2id = {name: i for i, name in student.config.id2label.items()}
        shrink(
            student,
            layers,
            width,
            np.split(windows.ids, windows.offsets[1:-1])[:_SHRINKING_WINDOWS],
        )
        epochs = imitate(student, windows, held_back, options, epochs, seed, destination.scratch)

        def stage(routing: Routing) -> str:
            name = Path(model).name if Path(model).is_dir() else model
            facts = {
                "teacher": full.fingerprint,
                "teacher_name": name,
                "routing": asdict(routing),
            }
            reads = full.preprocessor
            record = DraftRecord(
                full.tags.scheme,
                reads.window,
                reads.word_rule,
                reads.reading,
                full.options.aggregation,
                reads.cleaning,
                facts,
            )
            return str(destination.stage(student, load_stock_tokenizer(full.folder), record))

        log.info("Choosing what to send to the full model.")
        cascade = load_cascade(full, stage(Routing(0, None)))
        best = tune(cascade, held_back, agreement)
        stage(best.routing)
        runs = full.runner.run, replace(cascade, routing=best.routing).run
        slow, fast = (_seconds_to_run(run, held_back.work) for run in runs)
        seconds = time.monotonic() - started
        times = seconds / (slow - fast) if fast < slow else None
        result = Distilled(
            layers=layers,
            epochs=epochs,
            training_tokens=len(windows.ids),
            threshold=best.routing.threshold,
            context=best.routing.context,
            agreement=best.agreement,
            spans=best.spans,
            full_model_share=best.share,
            speedup=slow / fast,
            seconds=seconds,
            break_even_tokens=round(times * held_back.source_tokens) if times else None,
            break_even_bytes=round(times * len("".join(passages[:count]).encode()))
            if times
            else None,
        )
        summary = "A draft made by `batchner distill`, for `--draft`. It can also tag alone."
        destination.publish(model_card(model, summary, {}, asdict(result)), asdict(result))
    return result


def _hold_back(passages: list[str], exact: Tagger) -> HeldBack:
    log.info("Running the full model on the held-back text, and then on the rest.")
    held_back = HeldBack(passages, exact)
    if (spans := held_back.counts(held_back.logits)["audit_expected"]) < _FEWEST_SPANS:
        raise UsageError(
            f"The model finds {spans} entities in the part of the sample that is held back, too "
            "few to measure agreement. Give more text, or raise --sample-tokens."
        )
    return held_back


def _settle_layers(layers: int | None, available: int) -> int:
    if layers is not None and layers > available:
        raise UsageError(f"--layers is {layers}, but the model has {available}. Lower it.")
    return layers or max(available // 6, min(available - 1, 2), 1)


def _seconds_to_run(run: Callable[[Batch, OnBatch], object], work: Batch) -> float:
    started = time.perf_counter()
    run(work, lambda *_: None)
    return time.perf_counter() - started
