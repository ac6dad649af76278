import os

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
