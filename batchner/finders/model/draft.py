"""A small model tags everything, and the full model takes over where it is unsure."""

from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from batchner.errors import UsageError
from batchner.finders.model.routing import Router, Routing
from batchner.finders.model.stretches import Stretches
from batchner.finders.model.tagger import Tagger
from batchner.finders.model.workload import Workload
from batchner.model.checkpoint import load_checkpoint
from batchner.model.engine import build_forward
from batchner.model.locate import is_local
from batchner.model.runner import Runner
from batchner.progress import OnBatch


@dataclass(frozen=True)
class DraftFacts:
    """What a draft's checkpoint records under "draft"."""

    #: The fingerprint of the model that it was made for.
    teacher: str
    teacher_name: str
    routing: Routing


@dataclass(frozen=True)
class Cascade:
    draft: Runner
    full: Tagger
    routing: Routing

    @property
    def router(self) -> Router:
        return Router(self.routing, self.full.tags, self.full.tokenizer)

    def score(self, work: Workload, on_batch: OnBatch = lambda *_: None) -> np.ndarray:
        """Stands in for `Tagger.score`."""
        if not len(work.wanted):
            return self.full.score(work)
        drafted = self.drafted(work, lambda tokens, share: on_batch(tokens, share / 2))
        # How much the full model has to read is known only at the end.
        answer = partial(self.answer, on_batch=lambda tokens, _: on_batch(tokens, 0))
        logits = self.router.corrected(work, drafted, answer)
        on_batch(0, 0.5)
        return logits

    def drafted(self, work: Workload, on_batch: OnBatch = lambda *_: None) -> np.ndarray:
        return self.draft.run(work.batch, on_batch).take(work.rows, axis=0)

    def answer(self, stretches: Stretches, on_batch: OnBatch = lambda *_: None) -> np.ndarray:
        return self.full.runner.run(stretches.batch, on_batch).take(stretches.rows, axis=0)


def load_cascade(full: Tagger, folder: str) -> Cascade:
    remedy = "Make one for this model with batchner distill."
    if not is_local(folder):
        raise UsageError(f"--draft {folder} is not a folder. {remedy}")
    checkpoint = load_checkpoint(folder)
    if "draft" not in checkpoint.recorded:
        raise UsageError(f"--draft {folder} is a model, but not a draft. {remedy}")
    try:
        facts = msgspec.convert(checkpoint.recorded["draft"], DraftFacts)
    except msgspec.ValidationError as error:
        raise UsageError(
            f'--draft {folder} has a faulty entry "draft" in its config.json: {error}. {remedy}'
        ) from None
    if facts.teacher != full.fingerprint:
        raise UsageError(
            f"--draft {folder} was made for another model, {facts.teacher_name}. {remedy}"
        )
    forward, _ = build_forward(checkpoint, full.hardware, full.sample)
    return Cascade(full.runner.sibling(forward), full, facts.routing)
