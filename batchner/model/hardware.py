"""Choosing the device, the precision and the batch size from what the machine has."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from batchner.concurrency import cpu_limit
from batchner.errors import UsageError
from batchner.model.checkpoint import has_experts
from batchner.model.driver import warn_of_unused_gpu, why_no_gpu
from batchner.model.kernels.plain import Kernels, OneDnnKernels

#: Batches in flight: enough that the card still has work after a thread's long wait for the GIL.
GPU_STREAMS = 6
_AMPERE, _ADA = (8, 0), (8, 9)
# Small enough that a core's activations stay in its cache; the products are at full rate already.
_CPU_BUDGET = 512
# Each expert reads its weights once for a batch, and gets only a few of the batch's tokens.
_CPU_BUDGET_WITH_EXPERTS = 6144
_MOST_CPU_STREAMS = 16
_TOKENS_PER_MULTIPROCESSOR = 256
# Generous for a 1,024-wide model in fp32. Running out all the same only halves the batch.
_BYTES_PER_TOKEN = 128 << 10


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str
    #: Tokens in a batch.
    budget: int
    #: Batches in flight, and the threads that compute each.
    streams: int
    threads: int

    @property
    def dtype(self) -> torch.dtype:
        """With 8-bit products, the type of everything between them."""
        precision = _cpu_default() if self.precision == "int8" else self.precision
        return {"fp32": torch.float32, "fp16": torch.float16}.get(precision, torch.bfloat16)

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def has_flash_attention(self) -> bool:
        return self.on_gpu and _capability(self.device) >= _AMPERE

    @property
    def has_openvino(self) -> bool:
        """Whether OpenVINO is there, and has instructions for this precision."""
        is_x86 = self.device.type == "cpu" and torch.backends.cpu.get_cpu_capability()[:3] == "AVX"
        is_native = self.precision in ("fp32", "int8", _cpu_default())
        return is_x86 and is_native and bool(importlib.util.find_spec("openvino"))

    @property
    def cores(self) -> int:
        """How many threads may compute on the host."""
        return self.streams * self.threads if self.device.type == "cpu" else usable_cores()

    def suited_to(self, config: Any) -> "Hardware":
        """With the batch size that a model of this config runs best at."""
        if self.device.type == "cpu" and has_experts(config):
            return replace(self, budget=max(self.budget, _CPU_BUDGET_WITH_EXPERTS))
        return self


def choose_hardware(device_name: str, precision: str, threads: int | None = None) -> Hardware:
    """`threads` is how many cores compute on a CPU; by default, all that this process may use."""
    if device_name == "auto" and not gpu_count():
        warn_of_unused_gpu()
        device_name = "cpu"
    if device_name == "cpu":
        return _cpu(precision, threads or usable_cores())
    return _gpu(device_name, precision)


def usable_cores() -> int:
    """torch follows OMP_NUM_THREADS and knows which cores are twins, but sees no container."""
    return min(torch.get_num_threads(), cpu_limit())


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """For work outside the streams, which would take torch's default number of threads."""
    default = torch.get_num_threads()
    if count != default:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if count != default:
            torch.set_num_threads(default)


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _cpu(precision: str, cores: int) -> Hardware:
    if precision == "fp8":
        raise UsageError("--precision fp8 needs an Ada or Hopper GPU. On a CPU use auto.")
    if precision == "int8" and not importlib.util.find_spec("openvino"):
        raise UsageError(
            "--precision int8 needs OpenVINO, which comes with batchner on x86 Linux. "
            "Use --precision auto."
        )
    precision = _cpu_default() if precision == "auto" else precision
    # A batch for each core beats all cores on one batch, which meet after every small operation.
    threads = -(-cores // _MOST_CPU_STREAMS) if torch.backends.openmp.is_available() else cores
    return Hardware(
        torch.device("cpu"), precision, _CPU_BUDGET * threads, cores // threads, threads
    )


def _cpu_default() -> str:
    # Without instructions for it, bf16 is slower than fp32.
    is_native = torch.cpu._is_avx512_bf16_supported() and has_onednn(torch.bfloat16)
    return "bf16" if is_native else "fp32"


def torch_kernels(device: torch.device, dtype: torch.dtype) -> Kernels:
    # torch's own fp32 products are the faster ones with AVX2, but may not use AVX-512.
    is_faster = dtype != torch.float32 or torch.backends.cpu.get_cpu_capability() == "AVX512"
    suits_onednn = device.type == "cpu" and has_onednn(dtype) and is_faster
    return (OneDnnKernels if suits_onednn else Kernels)(device, dtype)


def has_onednn(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or torch.backends.mkldnn.is_acl_available():
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())


def _gpu(name: str, precision: str) -> Hardware:
    count = gpu_count()
    device = torch.device("cuda", int(name.partition(":")[2] or 0))
    if device.index >= count:
        build = "" if torch.version.cuda else " (this build of torch has no CUDA support)"
        remedy = "Check the driver and CUDA_VISIBLE_DEVICES, or use --device cpu."
        raise UsageError(
            f"--device {name} needs a GPU, and torch finds {count or 'none'}{build}. "
            + (remedy if count else why_no_gpu() or remedy)
        )
    if precision == "int8":
        raise UsageError("--precision int8 is for CPUs. Add --device cpu, or use fp8 on a GPU.")
    card = torch.cuda.get_device_properties(device)
    if _capability(device) < {"bf16": _AMPERE, "fp8": _ADA}.get(precision, (0, 0)):
        raise UsageError(f"The {card.name} cannot compute in {precision}. Use --precision auto.")
    free_bytes, _ = torch.cuda.mem_get_info(device)
    multiprocessors = min(card.multi_processor_count, free_bytes // 2 // _BYTES_PER_TOKEN // 256)
    budget = max(multiprocessors, 4) * _TOKENS_PER_MULTIPROCESSOR
    # fp16 has three more bits than bf16, which spares it a 32-bit residual stream.
    return Hardware(device, "fp16" if precision == "auto" else precision, budget, GPU_STREAMS, 1)


def _capability(device: torch.device) -> tuple[int, int]:
    return torch.cuda.get_device_capability(device)
