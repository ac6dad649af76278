"""Timing batchner itself, and the rate that the machine allows."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import torch

from batchner.model.hardware import Hardware, has_onednn
from batchner.model.kernels.plain import OneDnnKernels

# A child's peak counts its parent's memory too, so the parent must be a small one.
_WITH_PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Rate:
    """Each a second. `tokens` are those that the model computed, without padding."""

    tokens: float
    source_tokens: float
    documents: float


def run_batchner(
    corpus: Path, *options: str, before: str = "", read: bool = False
) -> dict[str, Any]:
    """The command's summary, plus `peak_bytes` and, if they are `read`, the entities `found`.

    `before` is Python to run first in its process.
    """
    program = f"{before}\nfrom batchner.cli.main import run_as_program; run_as_program()"
    with tempfile.TemporaryDirectory(dir=corpus.parent) as folder:
        command = [sys.executable, "-c", program, "annotate", str(corpus), "-o", f"{folder}/out"]
        launcher = [sys.executable, "-c", _WITH_PEAK_MEMORY]
        done = subprocess.run(
            [*launcher, *command, "--json", *options], capture_output=True, text=True
        )
        # A fallback to a slower path would otherwise pass for the speed of the fast one.
        if done.returncode or "Warning: " in done.stderr:
            print(done.stderr, file=sys.stderr)
        done.check_returncode()
        summary, peak_kib = done.stdout.splitlines()
        extras: dict[str, Any] = {"peak_bytes": int(peak_kib) * 1024}
        if read:
            table = pq.read_table(f"{folder}/out", columns=["id", "entities"]).sort_by("id")
            extras["found"] = table["entities"].to_pylist()
    return json.loads(summary) | extras


def flags_of(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, bool):
            yield f"--{name}" if value else f"--no-{name}"
        else:
            yield from (f"--{name}={v}" for v in (value if isinstance(value, list) else [value]))


def rate_of(summary: dict[str, Any]) -> Rate:
    seconds = summary["seconds"] - summary["startup_seconds"]
    return Rate(*(summary[name] / seconds for name in ("tokens", "source_tokens", "documents")))


def seconds_to_run(program: str, variables: Mapping[str, str]) -> float:
    """From the start of a new interpreter until `program` has run, without the time to exit."""
    started = time.perf_counter()
    command = [sys.executable, "-c", f"{program}\nimport os; os._exit(0)"]
    subprocess.run(command, env=os.environ | variables, capture_output=True, check=True)
    return time.perf_counter() - started


def token_limit(config: Any, hardware: Hardware) -> float:
    """Tokens a second if the machine did nothing but matrix products, at its best rate."""
    width, inner = config.hidden_size, getattr(config, "intermediate_size", 4 * config.hidden_size)
    per_token = 2 * config.num_hidden_layers * (4 * width**2 + 2 * width * inner + 2 * 128 * width)
    on_gpu = hardware.device.type == "cuda"
    size = 8192 if on_gpu else 2048
    a, b = torch.randn(2, size, size, device=hardware.device).to(hardware.dtype)
    products: list[Callable[[], object]] = [lambda: a @ b]
    if hardware.precision == "int8" and torch.cpu._is_vnni_supported():
        small = (a * 20).to(torch.int8)
        products = [lambda: torch._int_mm(small, small)]
    elif hardware.precision == "fp8":
        narrow, one = a.to(torch.float8_e4m3fn), torch.ones((), device=a.device)
        products = [lambda: torch._scaled_mm(narrow, narrow.t(), one, one, out_dtype=a.dtype)]
    elif not on_gpu and has_onednn(hardware.dtype):
        packed = OneDnnKernels(hardware.device, hardware.dtype).product(b, None, gelu=False)
        products.append(lambda: packed(a))

    def rate(product: Callable[[], object]) -> float:
        started, count = time.perf_counter(), 0
        while time.perf_counter() - started < 0.25:
            for _ in range(5):
                product()
            if on_gpu:
                torch.cuda.synchronize()
            count += 5
        return 2 * size**3 * count / (time.perf_counter() - started)

    return max(rate(product) for product in products * 2) / per_token
