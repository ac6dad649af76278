"""The kit's sections that run whole jobs: batchner's, and its peers'."""

import io
import os
import platform
import subprocess
import sys
import time
from contextlib import redirect_stderr
from pathlib import Path

import pyarrow.parquet as pq
import torch
import transformers

from batchner import Annotator
from batchner.model.hardware import choose_hardware
from batchner.text.view import CLEANING
from benchmarks.annotate.accuracy import f1, spans_of
from benchmarks.annotate.corpora import BYTES_PER_TOKEN, make_texts, write_parquet
from benchmarks.annotate.measure import rate_of, run_batchner
from benchmarks.annotate.peers import pipeline_peer, torch_loop_peer
from benchmarks.annotate.setup import with_random_weights
from benchmarks.gpu.bench import KINDS, KIT, Bench, use_fake_card

_USE_FAKE_CARD = "from benchmarks.gpu.bench import use_fake_card; use_fake_card()"
_TOKENS, _REHEARSAL_TOKENS = 24_000_000, 8000
_REHEARSAL_SHAPE = {"hidden_size": 48, "intermediate_size": 96, "num_attention_heads": 3}
# How a model trained on CoNLL is read. Random weights would leave that to chance.
_READING = {"scheme": "iob2", "reading": "words", "aggregation": "first", "cleaning": [*CLEANING]}
#: Each with its setting, and the share of the corpus that it gets through in a few seconds.
_PEERS = {
    "torch loop": (torch_loop_peer, False, 0.25),
    "pipeline, batch 64": (pipeline_peer, 64, 0.004),
    "pipeline, batch 256": (pipeline_peer, 256, 0.004),
    # Last, since compiling may take all the time that is left.
    "torch loop, compiled": (torch_loop_peer, True, 0.25),
}


def prepare(bench: Bench) -> None:
    if not (bench.is_rehearsal or torch.cuda.is_available()):
        bench.record("machine", card="torch finds none: check the driver, or add --device cpu")
        sys.exit(1)
    bench.record(
        "machine",
        card="none: a rehearsal, whose figures mean nothing"
        if bench.is_rehearsal
        else torch.cuda.get_device_name(),
        cores=len(os.sched_getaffinity(0)),
        python=platform.python_version(),
        torch=torch.__version__,
        transformers=transformers.__version__,
    )
    if not bench.own_model:
        shape = _REHEARSAL_SHAPE | {"num_hidden_layers": 2} if bench.is_rehearsal else {}
        config = transformers.AutoConfig.from_pretrained(KIT / "bert-base", **shape)
        config.batchner = _READING
        config.save_pretrained(bench.model)
        transformers.AutoTokenizer.from_pretrained(KIT / "bert-base").save_pretrained(bench.model)
        with_random_weights(bench.model, bench.sentences(), Path(bench.model))
    tokens = _REHEARSAL_TOKENS if bench.is_rehearsal else _TOKENS
    for kind in KINDS:
        write_parquet(make_texts(bench.sentences(), kind, tokens), bench.corpus(kind))


def tests(bench: Bench) -> None:
    command = [sys.executable, "-m", "pytest", "tests/gpu", "-v", "-p", "no:cacheprovider"]
    with subprocess.Popen([*command, "--tb=short"], stdout=subprocess.PIPE, text=True) as pytest:
        for line in pytest.stdout:
            print(line, end="")
            if line.startswith("tests/") and (" FAILED" in line or " ERROR" in line):
                bench.record(line.split()[0], outcome="failed")
    bench.record("pytest", summary=line.strip("= \n"))
    sys.exit(pytest.returncode)


def file_to_file(bench: Bench) -> None:
    # So that each precision's first start compiles its kernels, as on a new machine.
    os.environ["TRITON_CACHE_DIR"] += "-of-jobs"
    before = _USE_FAKE_CARD if bench.is_rehearsal else ""
    for precision in bench.precisions():
        for kind in KINDS:
            options = ["--model", bench.model, "--device", "cuda:0", "--precision", precision]
            try:
                with redirect_stderr(log := io.StringIO()):
                    summary = run_batchner(bench.corpus(kind), *options, before=before)
            finally:
                print(log.getvalue(), end="")
            seconds = summary["seconds"] - summary["startup_seconds"]
            bench.record(
                f"{kind}, {precision}",
                tokens_per_second=round(rate_of(summary).tokens),
                characters_per_second=round(sum(map(len, _texts(bench, kind))) / seconds),
                startup_seconds=summary["startup_seconds"],
                compiled_kernels=kind == KINDS[0],
                warnings=[line for line in log.getvalue().splitlines() if "Warning: " in line],
            )


def agreement(bench: Bench) -> None:
    if bench.is_rehearsal:
        use_fake_card()
    texts = bench.sentences()[: 10 if bench.is_rehearsal else 20_000]
    spans = {}
    for precision in ("fp32", *bench.precisions()):
        annotator = Annotator(bench.own_model or KIT / "small", device="cuda", precision=precision)
        spans[precision] = spans_of(annotator.annotate(texts).to_pylist())
        bench.record(
            precision,
            spans=len(spans[precision]),
            percent_shared_with_fp32=f1(spans[precision], spans["fp32"]),
            engine=annotator.models[0].engine,
        )


def peers(bench: Bench) -> None:
    """Ratios are by characters, since the peers' windows overlap and batchner's do not."""
    transformers.logging.set_verbosity_error()
    hardware = choose_hardware("cpu" if bench.is_rehearsal else "cuda", "auto")
    corpora, ours = {kind: _texts(bench, kind) for kind in KINDS}, bench.recorded("file_to_file")
    for name, (make, setting, share) in _PEERS.items():
        peer = make(bench.model, hardware, setting)
        for kind, corpus in corpora.items():
            texts = corpus[: max(int(share * len(corpus)), 1)]
            peer(corpus[-max(len(texts) // 10, 1) :])
            started = time.perf_counter()
            tokens, _ = peer(texts)
            seconds = time.perf_counter() - started
            characters = sum(map(len, texts)) / seconds
            assert tokens > sum(map(len, texts)) / (3 * BYTES_PER_TOKEN), f"{name} dropped text"
            own = ours.get(f"{kind}, fp16")
            bench.record(
                f"{kind}, {name}",
                tokens_per_second=round(tokens / seconds),
                characters_per_second=round(characters),
                batchner_is_faster_by=own and own["characters_per_second"] / characters,
            )


def _texts(bench: Bench, kind: str) -> list[str]:
    return pq.read_table(bench.corpus(kind))["text"].to_pylist()
