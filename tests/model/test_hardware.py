import os
import sys

import pytest

from batchner.concurrency import cpu_limit
from batchner.model import hardware

V1 = "4:memory:/other\n2:cpu,cpuacct:/docker/a1\n0::/\n"


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 8),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, 8),
        ("0::/pod/job\n", {"pod/job/cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        (V1, {"cpu/docker/cpu.cfs_quota_us": "1000", "cpu/docker/cpu.cfs_period_us": "1000"}, 1),
        (None, {}, 8),
    ],
)
def test_the_limit_is_the_least_of_affinity_and_quotas(
    tmp_path, monkeypatch, memberships, files, expected
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if memberships:
        files["proc/self/cgroup"] = memberships
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_limit(tmp_path) == expected


@pytest.mark.parametrize(("threads", "expected"), [(None, 1), (3, 3), (32, 32)])
def test_threads_follow_the_limit_unless_they_are_given(monkeypatch, threads, expected):
    monkeypatch.setattr(hardware, "cpu_limit", lambda: 1)
    chosen = hardware.choose_hardware("cpu", "fp32", threads)
    assert chosen.streams * chosen.threads == expected


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere torch is asked")
@pytest.mark.parametrize(("asked", "most"), [("1", 1), ("1,4", 1), ("", 4096), ("many", 4096)])
def test_cores_are_counted_without_torch(monkeypatch, asked, most):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    limit = min(cpu_limit(), most)
    # No more than four are twins.
    assert max(limit // 4, 1) <= hardware.usable_cores() <= limit
    assert "torch" not in sys.modules


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere torch is asked")
def test_where_a_driver_loads_torch_is_asked_for_the_cards(monkeypatch):
    import torch

    monkeypatch.setattr(hardware, "_leaves_it_to_torch", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(hardware.ctypes, "CDLL", lambda name: name == "libcuda.so.1")
    assert hardware.gpu_count() == 2
