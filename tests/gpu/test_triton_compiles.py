"""The interpreter accepts code that the compiler refuses, and compiling needs no card."""

import os
import subprocess
import sys
from unittest.mock import MagicMock

import pytest
import torch


@pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests compile for this card")
def test_kernels_compile_for_ampere_and_hopper(tmp_path, pytestconfig):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path), "TRITON_INTERPRET": "0"}
    command = [sys.executable, "-m", "tests.gpu.test_triton_compiles"]
    subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, check=True)
    compiled = sorted(path.stem for path in tmp_path.rglob("*.cubin"))
    assert compiled == ["_add_norm"] * 3 + ["_attend"] * 2 + ["_gelu_to_fp8"]
    attention = [path.read_text() for path in tmp_path.rglob("_attend.ptx")]
    assert sorted("wgmma" in each for each in attention) == [False, True]


def compile_in_place_of_launching():
    """Through the kernels' own launchers, so that Triton meets the real arguments."""
    import triton

    from batchner.model.kernels import triton_kernels

    card = MagicMock()
    triton.runtime.driver.set_active(card)
    triton.JITFunction.__getitem__ = lambda kernel, grid: (
        lambda *args, **options: kernel.run(*args, grid=grid, warmup=True, **options)
    )
    for capability, dtype in [(80, torch.float16), (90, torch.bfloat16)]:
        card.get_current_device.return_value = capability
        target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
        card.get_current_target.return_value = target
        x = torch.empty(128, 768, dtype=dtype)
        q, k, v = torch.empty(128, 36, 64, dtype=dtype).split(12, 1)
        triton_kernels.attend(q, k, v, torch.empty(2, 128, dtype=torch.int32), 0.125)
        stream, weight = x.half(), x[0].half()
        triton_kernels.add_norm(x, stream, weight, weight, 1e-5, False, dtype)
    triton_kernels.add_norm(x, stream, weight, weight, 1e-5, True, triton_kernels.FP8)
    triton_kernels.gelu_to_fp8(x.repeat(1, 8), gated=True)


if __name__ == "__main__":
    compile_in_place_of_launching()
