"""Everything but the model: start-up, memory, and the speed of the host side."""

import os
import statistics
from typing import Any

import numpy as np

from batchner.finders.model import finder
from batchner.finders.model.tagger import Tagger
from batchner.model.batches import Forward
from benchmarks.annotate.corpora import make_texts, write_parquet
from benchmarks.annotate.measure import flags_of, rate_of, run_batchner, seconds_to_run
from benchmarks.annotate.setup import Setup

_READY_LOGITS = "from benchmarks.annotate.overheads import use_ready_logits; use_ready_logits()"
_HOST_TOKENS = 10_000_000


def startup(setup: Setup) -> None:
    model, device = setup.model, str(setup.hardware().device)
    arguments = f"{model!r}, device={device!r}"
    programs = {
        "batchner": f"import batchner; batchner.Annotator({arguments}).annotate(['Oslo'])",
        "pipeline": f"import transformers; transformers.pipeline('ner', {arguments})('Oslo')",
    }
    rounds = [[seconds_to_run(program) for program in programs.values()] for _ in range(3)]
    for name, times in zip(programs, zip(*rounds, strict=True), strict=True):
        print(f"Start-up of {name}, to the first result: {statistics.median(times):.1f} s")


def memory(setup: Setup) -> None:
    """With the model on a corpus that it finishes soon, and without it on one of many parts."""
    options = list(flags_of(setup.variants()["batchner"]))
    for tokens, before in [(setup.seconds * setup.limit() / 2, ""), (_HOST_TOKENS, _READY_LOGITS)]:
        peaks = []
        for scale in (1, 10):
            texts = make_texts(setup.sentences, "documents", tokens * scale)
            corpus = write_parquet(texts, setup.work / "memory.parquet")
            peaks.append(run_batchner(corpus, *options, before=before)["peak_bytes"] / 2**20)
        print(
            f"Peak memory{' with ready logits' if before else ''} for {tokens:,.0f} tokens and ten "
            f"times that: {peaks[0]:,.0f} and {peaks[1]:,.0f} MiB ({peaks[1] / peaks[0]:.2f}x)",
            flush=True,
        )


def host(setup: Setup) -> None:
    cores, options = len(os.sched_getaffinity(0)), list(flags_of(setup.variants()["batchner"]))
    for kind in ("sentences", "documents"):
        texts = make_texts(setup.sentences, kind, _HOST_TOKENS)
        corpus = write_parquet(texts, setup.work / "host.parquet")
        summary = run_batchner(corpus, *options, before=_READY_LOGITS)
        rate, density = rate_of(summary).tokens, summary["entities"] / summary["source_tokens"]
        print(
            f"Host side on {kind}: {rate:,.0f} tokens/s on {cores} cores, {rate / cores:,.0f} a "
            f"core, with {100 * density:.1f} entities in 100 tokens",
            flush=True,
        )


def use_ready_logits() -> None:
    """Cut the text up as for a GPU, and answer each batch from a stock of plausible logits."""
    finder._CPU_PORTION = finder._GPU_PORTION
    load = Tagger.__init__

    def load_and_replace(tagger: Tagger, *arguments: Any) -> None:
        load(tagger, *arguments)
        tagger.network.runner.forward = ready_forward(len(tagger.tags.labels))
        tagger.network.runner.budget = 32_768

    Tagger.__init__ = load_and_replace  # type: ignore[method-assign,assignment]


def ready_forward(labels: int) -> Forward:
    """One word in ten is in an entity, and half of those break the scheme."""
    random = np.random.default_rng(0)
    stock = random.standard_normal((1 << 16, labels), np.float32)
    tags = np.where(random.random(len(stock)) < 0.1, random.integers(1, labels, len(stock)), 0)
    stock[np.arange(len(stock)), tags] += 8
    return lambda batch: stock[: len(batch.wanted)].copy()
