"""What people run today. A peer takes texts, and gives a count of tokens and its entities."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

from batchner.model.hardware import Hardware

Entities = list[list[dict[str, Any]]]
Peer = Callable[[list[str]], tuple[int, Entities | None]]

WINDOW, OVERLAP = 128, 16
_TEXT_BYTES_PER_LOAD = 2 << 20


def pipeline_peer(model: str, hardware: Hardware, batch_size: int | None) -> Peer:
    """Without a batch size, the defaults, which drop what lies past 512 tokens. With one, tuned:
    16 bits where they are faster, sorted by length, and windows of 128 that share 16."""
    tuning: dict[str, Any] = {}
    if batch_size:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, model_max_length=WINDOW)
        tuning = {"dtype": hardware.dtype, "tokenizer": tokenizer, "stride": OVERLAP}
    pipeline = transformers.pipeline(
        "ner", model, aggregation_strategy="first", device=hardware.device, **tuning
    )
    counts = []
    pipeline.model.register_forward_pre_hook(
        lambda _, __, inputs: counts.append(inputs["attention_mask"].sum()), with_kwargs=True
    )

    def run(texts: list[str]) -> tuple[int, Entities]:
        counts.clear()
        ordered = sorted(texts, key=len) if batch_size else texts
        found = dict(zip(ordered, pipeline(ordered, batch_size=batch_size or 1), strict=True))
        return int(sum(counts)), [found[text] for text in texts]

    return run


def sorted_batches(tokenizer: Any, budget: int, texts: list[str]) -> list[dict[str, torch.Tensor]]:
    """Windows of all the texts, longest first, in padded batches of about `budget` tokens."""
    windows = tokenizer(
        texts, truncation=True, max_length=WINDOW, stride=OVERLAP, return_overflowing_tokens=True
    ).input_ids
    windows.sort(key=len, reverse=True)
    batches, first = [], 0
    while first < len(windows):
        length = len(windows[first])
        rows = windows[first : (first := first + max(budget // length, 1))]
        ids = torch.tensor([row + [tokenizer.pad_token_id] * (length - len(row)) for row in rows])
        batches.append({"input_ids": ids, "attention_mask": (ids != tokenizer.pad_token_id).long()})
    return batches


def torch_loop_peer(model: str, hardware: Hardware, compiled: bool) -> Peer:
    """The stock model in 16 bits, fed by DataLoader workers. It stops at labels for subwords."""
    stock = transformers.AutoModelForTokenClassification.from_pretrained(
        model, dtype=hardware.dtype
    )
    stock = stock.to(hardware.device).eval()
    forward = torch.compile(stock, dynamic=True) if compiled else stock
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    on_gpu = hardware.device.type == "cuda"

    @torch.inference_mode()
    def run(texts: list[str]) -> tuple[int, None]:
        loader = torch.utils.data.DataLoader(
            texts,  # type: ignore[arg-type]
            batch_size=max(_TEXT_BYTES_PER_LOAD * len(texts) // sum(map(len, texts)), 1),
            collate_fn=partial(sorted_batches, tokenizer, hardware.budget if on_gpu else 1024),
            num_workers=max((os.cpu_count() or 1) - 2, 0),
            pin_memory=on_gpu,
        )
        tokens, labels = 0, []
        for batch in (batch for batches in loader for batch in batches):
            tokens += int(batch["attention_mask"].sum())
            inputs = {name: t.to(hardware.device, non_blocking=True) for name, t in batch.items()}
            labels.append(forward(**inputs).logits.argmax(-1).byte())
        torch.cat([each.flatten() for each in labels]).cpu()
        return tokens, None

    return run
