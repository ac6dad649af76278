"""Fitting a stock model to hard or soft targets, on the transformers Trainer."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from tqdm import tqdm

from batchner.errors import UsageError
from batchner.learn.recipe import Recipe
from batchner.learn.targets import TrainingWindows
from batchner.model.checkpoint import weights_digest
from batchner.model.hardware import Hardware, choose_hardware, torch_threads
from batchner.progress import LINE_SECONDS, terminal_bar
from batchner.ragged import offsets_of, ranges

log = logging.getLogger(__name__)

# A new head starts from noise, and has further to go than the encoder.
_LEAST_HEAD_RATE = 1e-3
_WARMUP_SHARE = 0.1
_WEIGHT_DECAY = 0.01

# Sorting within pools of this many batches leaves little padding, and new batches each epoch.
_BATCHES_PER_POOL = 24

_MOST_CHECKS = 10
_SECONDS_BETWEEN_SAVES = 300


@dataclass(frozen=True)
class Fitted:
    #: The held-out score after each epoch that was checked.
    scores: dict[int, float]
    #: The epoch whose weights the model has now.
    best_epoch: int


def training_hardware(device: str, precision: str, threads: int | None = None) -> Hardware:
    """As for annotating, but in bf16 on a GPU that has it: gradients need its range."""
    hardware = choose_hardware(device, precision, threads)
    if precision == "auto" and hardware.has_flash_attention:
        return replace(hardware, precision="bf16")
    if hardware.precision == "fp16" and hardware.device.type == "cpu":
        raise UsageError("Training in fp16 needs a GPU. Use --precision auto.")
    return hardware


def fit(
    model: Any,
    epochs: Sequence[TrainingWindows],
    recipe: Recipe,
    score: Callable[[Any], float] | None,
    hardware: Hardware,
    scratch: Path,
    held_out_identity: str = "",
) -> Fitted:
    """Train `model` in place on the windows of each epoch, and leave it on the CPU.

    It keeps the weights that `score` rates highest in eval mode, or else the last. Progress is kept
    in `scratch`, where a later call with the same weights and arguments goes on.
    """
    folder = scratch / f"fit-{_identity(model, epochs, repr((recipe, held_out_identity)))}"
    for stale in set(scratch.glob("fit-*")) - {folder}:
        shutil.rmtree(stale)
    padding_id = model.config.pad_token_id or 0
    batches = Batches(epochs, recipe.batch_tokens, recipe.seed, padding_id)
    # They hold much of a model's weights, and few rows are met: updating them is slow, and
    # parts the words in the training data from their unseen neighbours.
    model.get_input_embeddings().requires_grad_(False)
    objective = _Objective(model).to(hardware.device)
    schedule = Schedule(model, score, batches.epoch_ends, recipe.patience)
    trainer = transformers.Trainer(
        model=objective,
        args=_arguments(recipe, hardware, folder),
        train_dataset=batches,
        data_collator=itemgetter(0),
        optimizers=(_optimizer(model, recipe), None),
        callbacks=[schedule],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    try:
        with closing(schedule), torch_threads(hardware.cores):
            trainer.train(resume_from_checkpoint=_last_checkpoint(folder))
    except torch.OutOfMemoryError:
        raise UsageError(
            f"The GPU has no room for batches of {recipe.batch_tokens:,} tokens. "
            "Lower --batch-tokens, or choose a smaller model."
        ) from None
    model.cpu().eval()
    return Fitted(schedule.scores, schedule.best_epoch)


class _Objective(nn.Module):
    """The loss. Being what the Trainer wraps and saves, it also leaves the model itself stock."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.stock = model

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        positions: Tensor,
        weights: Tensor,
        targets: Tensor,
    ) -> dict[str, Tensor]:
        logits = self.stock(input_ids=input_ids, attention_mask=attention_mask).logits
        losses = nn.functional.cross_entropy(
            logits.flatten(0, 1)[positions].float(), targets, reduction="none"
        )
        return {"loss": (losses * weights).sum() / weights.sum().clamp(min=1e-6)}


def _optimizer(model: Any, recipe: Recipe) -> torch.optim.Optimizer:
    in_encoder = set(model.base_model.parameters())
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    head = [weight for weight in trained if weight not in in_encoder]
    encoder = [weight for weight in trained if weight in in_encoder]
    groups: list[dict[str, Any]] = [
        {
            "params": [weight for weight in encoder if weight.ndim > 1],
            "weight_decay": _WEIGHT_DECAY,
        },
        {"params": [weight for weight in encoder if weight.ndim <= 1]},
        {"params": head, "lr": max(recipe.learning_rate, _LEAST_HEAD_RATE)},
    ]
    return torch.optim.AdamW(groups, recipe.learning_rate, weight_decay=0, fused=True)


def _arguments(recipe: Recipe, hardware: Hardware, folder: Path) -> Any:
    arguments = transformers.TrainingArguments(
        output_dir=str(folder),
        # `Batches` has made the batches of all epochs, and put them in order.
        per_device_train_batch_size=1,
        num_train_epochs=1,
        train_sampling_strategy="sequential",
        remove_unused_columns=False,
        warmup_steps=_WARMUP_SHARE,
        seed=recipe.seed,
        use_cpu=hardware.device.type == "cpu",
        dataloader_pin_memory=hardware.device.type == "cuda",
        bf16=hardware.precision == "bf16",
        fp16=hardware.precision == "fp16",
        # `Schedule` says when to save, and shows progress.
        save_strategy="no",
        save_total_limit=1,
        logging_strategy="no",
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        report_to="none",
    )
    # With several GPUs in sight, the Trainer would split each batch's tensors among them.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


def _identity(model: Any, epochs: Sequence[TrainingWindows], settings: str) -> str:
    starts = (weight.flatten()[:256] for weight in model.parameters())
    taught = b"".join(windows.digest() for windows in epochs)
    return weights_digest(starts, taught + settings.encode())[:16]


def _last_checkpoint(folder: Path) -> str | None:
    """The Trainer writes its state last, so a checkpoint in which that is whole is whole."""
    steps = []
    for path in folder.glob("checkpoint-*/trainer_state.json"):
        with suppress(ValueError):
            steps.append(json.loads(path.read_bytes())["global_step"])
    if not steps:
        return None
    log.info("Going on from step %s of an interrupted run.", f"{max(steps):,}")
    return str(folder / f"checkpoint-{max(steps)}")


class Batches(torch.utils.data.Dataset):
    """Each item is a whole batch of windows of like length, with about `tokens` tokens in all."""

    def __init__(
        self, epochs: Sequence[TrainingWindows], tokens: int, seed: int, padding_id: int
    ) -> None:
        self._padding_id = padding_id
        random = np.random.default_rng(seed)
        self._batches: list[tuple[TrainingWindows, np.ndarray]] = []
        #: The number of steps taken at the end of each epoch.
        self.epoch_ends = []
        for windows in epochs:
            batches, lengths = [], windows.lengths
            shuffled = random.permutation(len(lengths))
            for pool in _split(shuffled, lengths, tokens * _BATCHES_PER_POOL):
                batches += _split(pool[np.argsort(lengths[pool], kind="stable")], lengths, tokens)
            self._batches += [(windows, batches[i]) for i in random.permutation(len(batches))]
            self.epoch_ends.append(len(self._batches))

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        windows, members = self._batches[index]
        lengths = windows.offsets[members + 1] - windows.offsets[members]
        rows = ranges(windows.offsets[members], lengths)
        is_token = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(is_token.shape, self._padding_id)
        ids[is_token] = windows.ids[rows]
        targets = windows.targets[rows]
        batch = {
            "input_ids": ids,
            "attention_mask": is_token.astype(np.int64),
            "positions": np.flatnonzero(is_token),
            "weights": windows.weights[rows].astype(np.float32),
            "targets": targets.astype(np.int64 if targets.ndim == 1 else np.float32),
        }
        return {name: torch.from_numpy(values) for name, values in batch.items()}


def _split(members: np.ndarray, lengths: np.ndarray, tokens: int) -> list[np.ndarray]:
    """Parts of even size: a stub at the end would take a full step on a few tokens."""
    offsets = offsets_of(lengths[members])
    count = max(round(offsets[-1] / tokens), 1)
    return np.split(members, np.flatnonzero(np.diff(offsets[:-1] * count // offsets[-1])) + 1)


class Schedule(transformers.TrainerCallback):
    """Scores live in the Trainer's own history, so that they survive an interruption."""

    def __init__(
        self,
        model: torch.nn.Module,
        score: Callable[[Any], float] | None,
        epoch_ends: Sequence[int],
        patience: int,
    ) -> None:
        self._model, self._score, self._patience = model, score, patience
        self._epochs = len(epoch_ends)
        stride = -(-self._epochs // _MOST_CHECKS) if score else self._epochs
        self._epoch_at = {epoch_ends[e - 1]: e for e in range(self._epochs, 0, -stride)}
        self._history: list[dict[str, Any]] = []
        self._bar = terminal_bar(epoch_ends[-1], unit="step")

    @property
    def scores(self) -> dict[int, float]:
        return {entry["epoch"]: entry["score"] for entry in self._history if "score" in entry}

    @property
    def best_epoch(self) -> int:
        """Of equal scores the later wins, so a flat start is no reason to stop."""
        return max(reversed(self.scores), key=self.scores.__getitem__, default=self._epochs)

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
                # A run that went on from here would not know to stop.
                return
        control.should_save = bool(epoch) or time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES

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
        if self._score is None:
            return
        self._history.append({"epoch": epoch, "score": float(self._score(self._model.eval()))})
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
