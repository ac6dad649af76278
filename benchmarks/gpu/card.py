"""The kit's sections that time the card alone: the graphs, each kernel, and a profile."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from batchner.finders.model.network import Network
from batchner.finders.model.tagger import Tagger
from batchner.model.batches import Batch
from batchner.model.blocks import Attention, Mlp, Norm
from batchner.model.hardware import Hardware, choose_hardware
from batchner.model.kernels import Kernels, Packing
from batchner.model.kernels.cuda import FlashKernels, Fp8Kernels, FusedKernels
from batchner.options import BUFFER_BYTES, Options
from batchner.text.characters import Characters
from benchmarks.annotate.corpora import BYTES_PER_TOKEN, make_texts
from benchmarks.gpu.bench import KINDS, Bench, use_fake_card

Candidates = Iterator[tuple[str, Callable[[], object]]]

_HEAD_SIZE = 64
_KERNELS_SHOWN = 12


def replay(bench: Bench) -> None:
    """With the copies to and from the card, but with no reading, tokenizing or decoding."""
    for name, network, batches in _workloads(bench):
        batches *= 1 if bench.is_rehearsal else 20
        with ThreadPoolExecutor(network.hardware.streams) as pool:
            started = time.perf_counter()
            list(pool.map(network.runner.forward, batches))
            rate = sum(len(batch.ids) for batch in batches) / (time.perf_counter() - started)
        bench.record(name, tokens_per_second=round(rate), engine=network.engine)


def profile(bench: Bench) -> None:
    side = "cpu" if bench.is_rehearsal else "device"
    activity = getattr(torch.profiler.ProfilerActivity, "CPU" if bench.is_rehearsal else "CUDA")
    for name, network, batches in _workloads(bench):
        with torch.profiler.profile(activities=[activity]) as profiler:
            for batch in batches:
                network.runner.forward(batch)
        times = {e.key: getattr(e, f"self_{side}_time_total") for e in profiler.key_averages()}
        for kernel in sorted(times, key=times.get, reverse=True)[:_KERNELS_SHOWN]:
            bench.record(
                name,
                kernel=kernel[:120],
                share=times[kernel] / sum(times.values()),
                microseconds_per_batch=round(times[kernel] / len(batches)),
            )


def _workloads(bench: Bench) -> Iterator[tuple[str, Network, list[Batch]]]:
    """The batches that a job makes of one buffer of text, the last and smaller one too."""
    if bench.is_rehearsal:
        use_fake_card()
    tokens = 2000 if bench.is_rehearsal else BUFFER_BYTES / BYTES_PER_TOKEN
    for precision in bench.precisions():
        tagger = Tagger(Options(bench.model, device="cuda", precision=precision))
        network = tagger.network
        for kind in KINDS:
            texts = Characters.of(pa.array(make_texts(bench.sentences(), kind, tokens)))
            work = tagger.workload(texts, [tagger.decoder(tagger.options)])
            yield f"{kind}, {precision}", network, list(work.batch.split(network.runner.budget))


@torch.inference_mode()
def kernels(bench: Bench) -> None:
    """Each way to compute each block of one BERT-base layer, for a full batch."""
    if bench.is_rehearsal:
        use_fake_card()
    hardware, width = choose_hardware("cuda", "fp16"), 64 if bench.is_rehearsal else 768
    ways = {
        "plain torch": Kernels(hardware.device, torch.float16),
        "Triton and cuBLAS": FusedKernels(hardware.device, torch.float16),
    }
    if "fp8" in bench.precisions():
        ways["fp8"] = Fp8Kernels(hardware.device, torch.bfloat16)
    groups = [_attention(hardware, width, length) for length in (25, 120, 512)]
    groups += [_blocks(name, each, hardware.budget, width) for name, each in ways.items()]
    failures = 0
    for group in groups:
        for name, launch in group:
            try:
                bench.record(name, microseconds=_microseconds(launch, bench.is_rehearsal))
            except Exception as failure:  # the other candidates matter all the more
                bench.record(name, failure=repr(failure)[:500])
                failures += 1
    assert not failures


def _attention(hardware: Hardware, width: int, length: int) -> Candidates:
    from batchner.model.kernels.triton_kernels import attend

    batch = Batch.of([np.zeros(length)] * (hardware.budget // length))
    packing, heads = Packing.of(batch, hardware.device), width // _HEAD_SIZE
    block = Attention(heads, heads, _HEAD_SIZE, _HEAD_SIZE**-0.5)
    qkv = torch.randn(len(batch.ids), 3 * heads, _HEAD_SIZE, device=hardware.device).half()
    q, k, v = qkv.split(heads, 1)
    name = f"attention over {length} tokens"
    for way, kernels in [("plain torch", Kernels), ("flash attention", FlashKernels)]:
        run = kernels(hardware.device, torch.float16).attention(block)
        yield f"{name}, {way}", partial(run, q, k, v, packing)
    for tile in (32, 64, 128):
        launch = partial(attend, q, k, v, packing.bounds(None, len(q)), block.scale, tile)
        yield f"{name}, Triton with tiles of {tile}", launch


def _blocks(way: str, kernels: Kernels, rows: int, width: int) -> Candidates:
    x = torch.randn(rows, width, device=kernels.device).to(kernels.dtype)
    stream = torch.randn_like(x, dtype=kernels.stream_dtype)
    add_norm = kernels.add_norm(Norm(torch.ones(width), torch.zeros(width), 1e-12))
    yield f"add-norm, {way}", partial(add_norm, x.clone(), stream)
    _, normed = add_norm(x.clone(), stream)
    yield f"QKV product, {way}", partial(kernels.linear([nn.Linear(width, 3 * width)]), normed)
    yield f"output product, {way}", partial(kernels.linear([nn.Linear(width, width)]), x)
    mlp = Mlp(nn.Linear(width, 4 * width), nn.Linear(4 * width, width))
    yield f"MLP, {way}", partial(kernels.mlp(mlp), normed)


def _microseconds(launch: Callable[[], object], is_rehearsal: bool) -> int:
    """From a graph, since Python takes longer to launch some kernels than they take to run."""
    count = 1 if is_rehearsal else 20
    launch()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(count):
            launch()
    graph.replay()
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(count):
        graph.replay()
    torch.cuda.synchronize()
    return round(1e6 * (time.perf_counter() - started) / count**2)
