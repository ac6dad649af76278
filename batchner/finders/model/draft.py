"""A small model tags everything, and the full model takes over where it is unsure."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from batchner.errors import UsageError
from batchner.finders.model.routing import Routing, route
from batchner.finders.model.tagger import Tagger
from batchner.finders.model.workload import Workload
from batchner.model.batches import Batch
from batchner.model.checkpoint import load_checkpoint
from batchner.model.engine import build_forward
from batchner.model.runner import OnBatch

#: The key in a checkpoint's record under which a draft names its `teacher` and its `routing`.
DRAFT_KEY = "draft"


@dataclass(frozen=True)
class Cascade:
    run_draft: Callable[[Batch, OnBatch], np.ndarray]
    full: Tagger
    routing: Routing

    def score(self, work: Workload, on_batch: OnBatch) -> np.ndarray:
        """Stands in for `Tagger.score`."""
        if not len(work.wanted):
            return self.full.score(work)
        return self.run(work.batch, on_batch).take(work.rows, axis=0)

    def run(self, work: Batch, on_batch: OnBatch) -> np.ndarray:
        def on_half(tokens: int, share: float) -> None:
            on_batch(tokens, share / 2)

        logits = self.run_draft(work, on_half)
        thinned, rows = self.route(work, logits)
        if len(rows):
            logits[rows] = self.full.runner.run(thinned, on_half)
        else:
            on_half(0, 1)
        return logits

    def route(self, work: Batch, logits: np.ndarray) -> tuple[Batch, np.ndarray]:
        tokenizer = self.full.tokenizer
        specials = len(tokenizer.prefix), len(tokenizer.suffix)
        return route(work, logits, self.full.tags.is_entity, self.routing, specials)


def load_cascade(full: Tagger, folder: str) -> Cascade:
    remedy = "Make one for this model with batchner distill."
    if not Path(folder).expanduser().is_dir():
        raise UsageError(f"--draft {folder} is not a folder. {remedy}")
    checkpoint = load_checkpoint(folder)
    record = checkpoint.recorded.get(DRAFT_KEY)
    if record is None:
        raise UsageError(f"--draft {folder} is a model, but not a draft. {remedy}")
    if record["teacher"] != full.fingerprint:
        raise UsageError(
            f"--draft {folder} was made for another model, {record['teacher_name']}. {remedy}"
        )
    forward, _ = build_forward(checkpoint, full.hardware, full.sample)
    return Cascade(full.runner.sibling(forward).run, full, Routing(**record["routing"]))
