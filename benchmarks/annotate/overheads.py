"""Everything but the model: start-up, memory, and the speed of the host side."""

import os
import statistics
import tempfile
from collections import defaultdict
from typing import Any

import huggingface_hub.constants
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
    """Each in a new process. Only the first use finds batchner's cache empty."""
    arguments = f"{setup.model!r}, device={setup.device!r}"
    options = list(flags_of({"model": setup.model, "device": setup.device}))
    corpus = write_parquet(setup.sentences[:1], setup.work / "one.parquet")
    python = f"import batchner; batchner.Annotator({arguments}).annotate(['Oslo'])"
    device = setup.hardware().device_name
    peer = (
        f"import transformers as t; t.pipeline('ner', {setup.model!r}, device={device!r})('Oslo')"
    )

    times = defaultdict(list)
    for _ in range(setup.rounds):
        with tempfile.TemporaryDirectory(dir=setup.work) as folder:
            job = ["annotate", str(corpus), *options, "-o"]
            programs = {
                "first use, in Python": python,
                "Python": python,
                "annotate": _command(*job, f"{folder}/whole"),
                "a shard": _command(*job, f"{folder}/sharded", "--shard", "0/2"),
                "show --text": _command("show", "--text", "Oslo", *options),
                "pipeline()": peer,
            }
            caches = {"XDG_CACHE_HOME": folder, "HF_HOME": huggingface_hub.constants.HF_HOME}
            for name, program in programs.items():
                times[name].append(seconds_to_run(program, caches))
    print("\n| to the first result | seconds |\n|---|---|")
    for name, seconds in times.items():
        print(f"| {name} | {statistics.median(seconds):.2f} |")


def _command(*arguments: str) -> str:
    return (
        f"import sys; sys.argv[1:] = {list(arguments)!r}\n"
        "from batchner.cli.main import run_as_program; run_as_program()"
    )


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
