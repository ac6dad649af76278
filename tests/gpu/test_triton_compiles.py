"""The interpreter accepts code that the compiler refuses, and compiling needs no card."""

import os
import subprocess
import sys

import pytest

ADD_NORM = {"width": 768, "pre_norm": False, "is_separate": True, "block": 1024}
TO_FP8 = {"limit": 448.0, "width": 3072, "block": 4096}
KERNELS = [
    ("_add_norm", 80, ["*fp16"] * 6 + ["fp32"], ADD_NORM),
    ("_add_norm", 90, ["*bf16", *["*fp32"] * 4, "*bf16", "fp32"], ADD_NORM),
    ("_to_fp8", 90, ["*bf16", "*fp8e4nv", "*fp32"], TO_FP8),
]


def test_kernels_compile_for_real_cards(tmp_path, pytestconfig):
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path), "TRITON_INTERPRET": "0"}
    command = [sys.executable, "-m", "tests.gpu.test_triton_compiles"]
    subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, check=True)
    assert len(list(tmp_path.rglob("*.cubin"))) == len(KERNELS)


if __name__ == "__main__":
    import triton

    from batchner.model.kernels import triton_rows

    for name, capability, arguments, constants in KERNELS:
        kernel = getattr(triton_rows, name)
        types = dict(zip(kernel.arg_names, arguments + ["constexpr"] * len(constants), strict=True))
        target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
        triton.compile(triton.compiler.ASTSource(kernel, types, constants), target=target)
