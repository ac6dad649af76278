"""Each model family's forward pass beside transformers', on short texts and on documents.

    python -m benchmarks.families CORPUS
    python -m benchmarks.families CORPUS --model openai/privacy-filter --window 1024

Without --model, the families have BERT-base's size and vocabulary, and random weights. Both sides
get the same windows, sorted by length; neither tokenizes or decodes.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from batchner.model.batches import Batch
from batchner.model.checkpoint import load_checkpoint, load_stock_tokenizer
from batchner.model.engine import build_forward
from batchner.model.hardware import Hardware, choose_hardware
from batchner.model.locate import locate
from batchner.model.runner import Runner
from batchner.options import DEFAULT_MODEL
from benchmarks.annotate.corpora import make_texts, read_sentences

_SIZE = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
_DEBERTA = {
    "relative_attention": True,
    "pos_att_type": "p2c|c2p",
    "position_buckets": 256,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
}
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "BERT": ("bert", {}),
    "ELECTRA": ("electra", {"embedding_size": 768}),
    "DeBERTa-v3": ("deberta-v2", _DEBERTA),
    "DeBERTa-v2": ("deberta-v2", _DEBERTA | {"conv_kernel_size": 3, "conv_act": "gelu"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("corpus", help="a file or folder that batchner can read")
    add("--model", help="a checkpoint to time instead of the families")
    add("--layers", type=int, default=12, help="of each family")
    add("--window", type=int, default=128)
    add("--tokens", type=int, default=8000, help="in each turn")
    add("--rounds", type=int, default=3, help="turns for each side; the median is shown")
    add("--kinds", nargs="+", default=["sentences", "documents"])
    add("--device", default="auto")
    add("--stock-precision", default="auto", help="transformers' type; auto is batchner's")
    add("--stock-batch", type=int, default=2048, help="tokens in each of transformers' batches")
    add("--stock-experts", help="transformers' kernel for a mixture of experts, such as grouped_mm")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    tokenizer = load_stock_tokenizer(locate(arguments.model or DEFAULT_MODEL))
    sentences = read_sentences(arguments.corpus)
    works = {
        kind: _windows(tokenizer, make_texts(sentences, kind, arguments.tokens), arguments.window)
        for kind in arguments.kinds
    }
    with tempfile.TemporaryDirectory() as scratch:
        models = {arguments.model: arguments.model}
        if not arguments.model:
            models = {
                name: _random_model(*family, arguments.layers, tokenizer, Path(scratch, name))
                for name, family in FAMILIES.items()
            }
        _compare(models, works, arguments)


def _compare(models: dict[str, str], works: dict[str, Batch], arguments: Any) -> None:
    hardware = choose_hardware(arguments.device, "auto")
    stock_hardware = choose_hardware(arguments.device, arguments.stock_precision)
    sample = next(iter(works.values()))
    ours = {name: _ours(model, hardware, sample) for name, model in models.items()}
    stock = {name: _stock(model, stock_hardware, arguments) for name, model in models.items()}
    print(f"Tokens/s: batchner in {hardware.precision}, transformers in {stock_hardware.precision}")
    for kind, work in works.items():
        print(f"\n| {kind} | batchner | transformers | ratio | time over the first row's |")
        print("|---|---|---|---|---|")
        rounds = [
            [(_seconds(ours[name], work), _seconds(stock[name], work)) for name in models]
            for _ in range(arguments.rounds)
        ]
        for row, name in enumerate(models):
            own, other = np.median([each[row] for each in rounds], axis=0)
            over_first = statistics.median(each[row][0] / each[0][0] for each in rounds)
            rates = f"{len(work.ids) / own:,.0f} | {len(work.ids) / other:,.0f}"
            print(f"| {name} | {rates} | {other / own:.2f} | {over_first:.2f} |", flush=True)


def _ours(model: str, hardware: Hardware, sample: Batch) -> Callable[[Batch], object]:
    checkpoint = load_checkpoint(model)
    hardware = hardware.suited_to(checkpoint.config)
    return Runner(build_forward(checkpoint, hardware, sample)[0], hardware).run


def _stock(model: str, hardware: Hardware, arguments: Any) -> Callable[[Batch], object]:
    stock = transformers.AutoModelForTokenClassification.from_pretrained(
        locate(model),
        dtype=hardware.dtype,
        experts_implementation=arguments.stock_experts,
        use_kernels=False,
    )
    return partial(_run_stock, stock.to(hardware.device), arguments.stock_batch)


@torch.inference_mode()
def _run_stock(stock: Any, budget: int, work: Batch) -> None:
    for batch in work.split(budget):
        for members in batch.groups(least_fill=0.5):
            group = batch.part(members)
            mask = torch.from_numpy(group.token_mask())
            ids = torch.zeros(mask.shape, dtype=torch.long)
            ids[mask] = torch.from_numpy(group.ids).long()
            stock(
                ids.to(stock.device), attention_mask=mask.to(stock.device, torch.long)
            ).logits.cpu()


def _seconds(run: Callable[[Batch], object], work: Batch) -> float:
    started = time.perf_counter()
    run(work)
    return time.perf_counter() - started


def _windows(tokenizer: Any, texts: list[str], window: int) -> Batch:
    windows = tokenizer(texts, truncation=True, max_length=window, return_overflowing_tokens=True)
    return Batch.of([np.array(ids) for ids in sorted(windows.input_ids, key=len, reverse=True)])


def _random_model(
    model_type: str, settings: dict[str, Any], layers: int, tokenizer: Any, folder: Path
) -> str:
    config = transformers.AutoConfig.for_model(
        model_type,
        vocab_size=len(tokenizer),
        num_hidden_layers=layers,
        id2label={0: "O", 1: "B-PER", 2: "I-PER"},
        **_SIZE | settings,
    )
    transformers.AutoModelForTokenClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


if __name__ == "__main__":
    main()
