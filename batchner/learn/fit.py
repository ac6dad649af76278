"""Fitting a stock model to hard or soft targets, on the transformers Trainer."""

import json
import logging
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from batchner.errors import UsageError
from batchner.learn.batching import Batches, TrainingWindows
from batchner.learn.recipe import Recipe
from batchner.learn.schedule import Schedule
from batchner.model.digest import weights_digest
from batchner.model.hardware import Hardware, choose_hardware, torch_threads

log = logging.getLogger(__name__)

# A new head starts from noise, and has further to go than the encoder.
_LEAST_HEAD_RATE = 1e-3
_WARMUP_SHARE = 0.1
_WEIGHT_DECAY = 0.01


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
    windows: TrainingWindows,
    recipe: Recipe,
    score: Callable[[Any], float],
    hardware: Hardware,
    scratch: Path,
    held_out_identity: str = "",
) -> Fitted:
    """Train `model` in place, and leave it on the CPU with the weights that scored best.

    `score` gets the model in eval mode, and higher is better. Progress is kept in `scratch`, where
    a later call with the same weights, windows, recipe and `held_out_identity` goes on.
    """
    folder = scratch / f"fit-{_identity(model, windows, repr((recipe, held_out_identity)))}"
    for stale in set(scratch.glob("fit-*")) - {folder}:
        shutil.rmtree(stale)
    padding_id = model.config.pad_token_id or 0
    batches = Batches(windows, recipe.batch_tokens, recipe.epochs, recipe.seed, padding_id)
    model.get_input_embeddings().requires_grad_(recipe.train_word_embeddings)
    objective = _Objective(model).to(hardware.device)
    schedule = Schedule(objective, lambda: score(model), batches.epoch_ends, recipe.patience)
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


def _identity(model: Any, windows: TrainingWindows, settings: str) -> str:
    starts = (weight.flatten()[:256] for weight in model.parameters())
    return weights_digest(starts, windows.digest() + settings.encode())[:16]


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
