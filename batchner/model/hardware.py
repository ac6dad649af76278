"""Choosing the device, the precision and the batch size from what the machine has.

On Linux without a GPU, the choice does not import torch, which a compiled model never needs.
"""

import ctypes
import importlib.util
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchner.concurrency import cpu_limit
from batchner.errors import UsageError
from batchner.model.driver import warn_of_unused_gpu, why_no_gpu

if TYPE_CHECKING:
    import torch

    from batchner.model.kernels import Kernels

#: With these a user hides some of the processor's instructions from the libraries.
INSTRUCTION_LIMITS = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY")
#: Batches in flight: enough that the card still has work after a thread's long wait for the GIL.
GPU_STREAMS = 6
_AMPERE, _ADA = (8, 0), (8, 9)
# Enough to pay for the kernels of a new shape. With more, activations leave the processor's cache.
_CPU_BUDGET = 1024
# Each expert reads its weights once for a batch, and gets only a few of the batch's tokens.
_CPU_BUDGET_WITH_EXPERTS = 6144
_MOST_CPU_STREAMS = 16
_TOKENS_PER_MULTIPROCESSOR = 256
# Generous for a 1,024-wide model in fp32. Running out all the same only halves the batch.
_BYTES_PER_TOKEN = 128 << 10


@dataclass(frozen=True)
class Hardware:
    #: "cpu" or "cuda:N".
    device_name: str
    precision: str
    #: Tokens in a batch.
    budget: int
    #: Batches in flight, and the threads that compute each.
    streams: int
    threads: int

    @property
    def device(self) -> "torch.device":
        import torch

        return torch.device(self.device_name)

    @property
    def float_precision(self) -> str:
        """With 8-bit products, that of everything between them."""
        return {"int8": _cpu_default(), "fp8": "bf16"}.get(self.precision, self.precision)

    @property
    def dtype(self) -> "torch.dtype":
        import torch

        types = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
        return types[self.float_precision]

    @property
    def on_gpu(self) -> bool:
        return self.device_name != "cpu"

    @property
    def has_flash_attention(self) -> bool:
        return self.on_gpu and _capability(self.device) >= _AMPERE

    @property
    def has_openvino(self) -> bool:
        """Whether OpenVINO is there, and has instructions for this precision."""
        is_x86 = not self.on_gpu and "avx2" in processor().split()
        is_native = self.precision in ("fp32", "int8", _cpu_default())
        return is_x86 and is_native and bool(importlib.util.find_spec("openvino"))

    @property
    def cores(self) -> int:
        """How many threads may compute on the host."""
        return self.streams * self.threads if self.device_name == "cpu" else usable_cores()

    def suited_to(self, config: Any) -> "Hardware":
        """With the batch size that a model of this config runs best at."""
        from batchner.model.checkpoint import has_experts

        if self.device_name == "cpu" and has_experts(config):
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
    """One of each pair of twins, as far as OMP_NUM_THREADS and the container allow."""
    if _leaves_it_to_torch():
        import torch

        return min(torch.get_num_threads(), cpu_limit())
    limits = [cpu_limit()]
    with suppress(OSError):
        twins = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        limits.append(len({Path(twins.format(n)).read_text() for n in os.sched_getaffinity(0)}))
    if asked := re.match(r"[1-9]\d*", os.environ.get("OMP_NUM_THREADS", "")):
        limits.append(int(asked[0]))
    return min(limits)


def _leaves_it_to_torch() -> bool:
    """Once it is imported, it also knows what the caller's program has set."""
    return "torch" in sys.modules or sys.platform != "linux"


@cache
def processor() -> str:
    """Its kind and, on Linux, its name and its instructions."""
    lines = [platform.machine()]
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        first_core = takewhile(str.strip, file)
        lines += [line for line in first_core if line.startswith(("model name", "flags", "Feat"))]
    return " ".join(lines)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """For work outside the streams, which would take torch's default number of threads."""
    import torch

    default = torch.get_num_threads()
    if count != default:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if count != default:
            torch.set_num_threads(default)


def gpu_count() -> int:
    if not (_leaves_it_to_torch() or _has_gpu_driver()):
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _has_gpu_driver() -> bool:
    """NVIDIA's, looked for as CUDA itself does; or AMD's, whose cards torch also calls cuda."""
    with suppress(OSError):
        return bool(ctypes.CDLL("libcuda.so.1"))
    return any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg"))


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
    threads = -(-cores // _MOST_CPU_STREAMS) if _has_openmp() else cores
    return Hardware("cpu", precision, _CPU_BUDGET * threads, cores // threads, threads)


def _has_openmp() -> bool:
    if not _leaves_it_to_torch():
        return True
    import torch

    return bool(torch.backends.openmp.is_available())


def _cpu_default() -> str:
    # Without instructions for it, bf16 is slower than fp32.
    is_native = "avx512_bf16" in processor().split()
    if is_native and any(map(os.environ.get, INSTRUCTION_LIMITS)):
        import torch

        is_native = has_onednn(torch.bfloat16)
    return "bf16" if is_native else "fp32"


def torch_kernels(device: "torch.device", dtype: "torch.dtype") -> "Kernels":
    import torch

    from batchner.model.kernels.plain import Kernels, OneDnnKernels

    # torch's own fp32 products are the faster ones with AVX2, but may not use AVX-512.
    is_faster = dtype != torch.float32 or torch.backends.cpu.get_cpu_capability() == "AVX512"
    suits_onednn = device.type == "cpu" and has_onednn(dtype) and is_faster
    return (OneDnnKernels if suits_onednn else Kernels)(device, dtype)


def has_onednn(dtype: "torch.dtype") -> bool:
    import torch

    if not torch.backends.mkldnn.is_available() or torch.backends.mkldnn.is_acl_available():
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())


def _gpu(name: str, precision: str) -> Hardware:
    import torch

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
    precision = "fp16" if precision == "auto" else precision
    return Hardware(str(device), precision, budget, GPU_STREAMS, 1)


def _capability(device: "torch.device") -> tuple[int, int]:
    import torch

    return torch.cuda.get_device_capability(device)
