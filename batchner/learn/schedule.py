"""When the Trainer scores, saves and stops, and what the user sees of it."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from tqdm import tqdm

from batchner.errors import UsageError
from batchner.progress import LINE_SECONDS, terminal_bar

log = logging.getLogger(__name__)

_MOST_CHECKS = 10
_SECONDS_BETWEEN_SAVES = 300


class Schedule(transformers.TrainerCallback):
    """Scores live in the Trainer's own history, so that they survive an interruption."""

    def __init__(
        self,
        model: torch.nn.Module,
        score: Callable[[], float],
        epoch_ends: Sequence[int],
        patience: int,
    ) -> None:
        self._model, self._score, self._patience = model, score, patience
        self._epochs = len(epoch_ends)
        stride = -(-self._epochs // _MOST_CHECKS)
        self._epoch_at = {epoch_ends[e - 1]: e for e in range(self._epochs, 0, -stride)}
        self._history: list[dict[str, Any]] = []
        self._bar = terminal_bar(epoch_ends[-1], unit="step")

    @property
    def scores(self) -> dict[int, float]:
        return {entry["epoch"]: entry["score"] for entry in self._history if "score" in entry}

    @property
    def best_epoch(self) -> int:
        """Of equal scores the later wins, so a flat start is no reason to stop."""
        return max(reversed(self.scores), key=self.scores.__getitem__)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._history, self._folder = state.log_history, Path(args.output_dir)
        self._first_step = state.global_step
        self._started = self._saved = self._reported = time.monotonic()
        self._bar.update(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._show_progress(state.global_step, state.max_steps)
        if epoch := self._epoch_at.get(state.global_step):
            self._check(epoch)
            worse = sum(checked > self.best_epoch for checked in self.scores)
            if 0 < self._patience <= worse and epoch < self._epochs:
                log.info("Stopping early: no better score since epoch %d.", self.best_epoch)
                control.should_training_stop = True
        is_due = bool(epoch) or time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES
        control.should_save = is_due and not control.should_training_stop

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._saved = time.monotonic()
        best = {self._weights_file(self.best_epoch)} if self.scores else set()
        for outdone in set(self._folder.glob("epoch-*.pt")) - best:
            outdone.unlink()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.best_epoch < self._epochs:
            weights = torch.load(self._weights_file(self.best_epoch), weights_only=True)
            self._model.load_state_dict(weights)

    def close(self) -> None:
        self._bar.close()

    def _check(self, epoch: int) -> None:
        if not all(weight.sum().isfinite() for weight in self._model.parameters()):
            raise UsageError(f"Training diverged in epoch {epoch}. Lower --learning-rate.")
        self._model.eval()
        self._history.append({"epoch": epoch, "score": float(self._score())})
        log.info("Epoch %d of %d: held-out score %.4f", epoch, self._epochs, self.scores[epoch])
        if self.best_epoch == epoch < self._epochs:
            torch.save(self._model.state_dict(), self._weights_file(epoch))

    def _weights_file(self, epoch: int) -> Path:
        return self._folder / f"epoch-{epoch}.pt"

    def _show_progress(self, step: int, steps: int) -> None:
        self._bar.update()
        if self._bar.disable and (now := time.monotonic()) - self._reported > LINE_SECONDS:
            self._reported = now
            left = (now - self._started) * (steps - step) / (step - self._first_step)
            log.info("Step %d of %d, at most %s left", step, steps, tqdm.format_interval(left))
