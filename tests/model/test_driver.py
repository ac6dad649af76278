"""A script stands in for nvidia-smi, and a folder for the PCI bus."""

import os

import pytest
import torch

from batchner import UsageError
from batchner.model import driver, hardware

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs a shell script")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(script, cuda="13.0", visible=None, vendor="0x10de"):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        (slot := tmp_path / "bus/0000:01:00.0").mkdir(parents=True)
        (slot / "vendor").write_text(f"{vendor}\n")
        (slot / "class").write_text("0x030200\n")
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(driver, "_PCI_DEVICES", tmp_path / "bus")
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(hardware, "gpu_count", lambda: 0)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    driver.warn_of_unused_gpu.cache_clear()
    yield make
    driver.warn_of_unused_gpu.cache_clear()


OLD_DRIVER = "echo NVIDIA A10G, 550.54.15"


@pytest.mark.parametrize(
    ("script", "settings", "expected"),
    [
        (OLD_DRIVER, {}, ["A10G", "CUDA 13.0", "driver 580", "550", "whl/cu126"]),
        (OLD_DRIVER, {"visible": "0"}, ["whl/cu126"]),
        ("echo NVIDIA H100, 580.65", {"cuda": None}, ["no CUDA", "whl/cu130"]),
        ("echo Tesla T4, 470.57", {}, ["Update the driver"]),
        ("echo NVIDIA H100, 580.65", {}, ["cannot start CUDA 13.0"]),
        ("echo Driver/library version mismatch; exit 18", {}, ["no driver that works"]),
    ],
)
def test_a_card_that_torch_cannot_use_is_named_once(machine, caplog, script, settings, expected):
    machine(script, **settings)
    for _ in range(2):
        assert not hardware.choose_hardware("auto", "auto").on_gpu
    (warning,) = caplog.messages
    assert all(part in warning for part in ["on the CPU", *expected])
    assert driver.warn_of_unused_gpu() == warning
    with pytest.raises(UsageError, match=expected[-1]):
        hardware.choose_hardware("cuda", "auto")


@pytest.mark.parametrize(
    ("script", "settings", "device"),
    [
        (OLD_DRIVER, {}, "cpu"),
        *((OLD_DRIVER, {"visible": hidden}, "auto") for hidden in ("", "-1", "NoDevFiles", "3")),
        ("echo No devices were found; exit 6", {}, "auto"),
        ("exit 9", {"vendor": "0x8086"}, "auto"),
    ],
)
def test_no_card_or_one_left_out_by_choice_needs_no_word(machine, caplog, script, settings, device):
    machine(script, **settings)
    assert not hardware.choose_hardware(device, "auto").on_gpu
    assert not caplog.messages
