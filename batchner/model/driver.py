"""Why torch does not use an NVIDIA card that the machine has, and what would mend that."""

import logging
import os
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

log = logging.getLogger(__name__)

#: For each major release of CUDA, newest first: its oldest driver, and torch's build for it.
_BUILDS = {13: (580, "cu130"), 12: (525, "cu126")}
_QUERY = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
_PATIENCE_SECONDS = 10
# nvidia-smi's exit code where a scheduler has given this process no card.
_NO_DEVICES = 6
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


@cache
def warn_of_unused_gpu() -> str | None:
    """For when --device auto has found no GPU. Warns once, and gives the warning's text."""
    if cause := why_no_gpu():
        log.warning("%s", warning := f"Running on the CPU. {cause}")
        return warning
    return None


def why_no_gpu() -> str | None:
    """None if there is no card, or if the user has hidden it. Imports torch only for a card."""
    first_visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    if not (first_visible.isdigit() or first_visible.startswith(("GPU-", "MIG-"))):
        return None
    try:
        answer = subprocess.run(
            _QUERY, capture_output=True, text=True, timeout=_PATIENCE_SECONDS, check=True
        )
        cards = [line.rpartition(", ") for line in answer.stdout.splitlines()]
        name, _, driver = cards[int(first_visible) if first_visible.isdigit() else 0]
        return _mismatch(name, int(driver.partition(".")[0]))
    except IndexError:
        return None
    except (OSError, ValueError, subprocess.SubprocessError) as failure:
        if getattr(failure, "returncode", None) == _NO_DEVICES or not _has_card_on_its_bus():
            return None
        return (
            "This machine has an NVIDIA card, but nvidia-smi finds no driver that works. Install "
            "one and restart or, in a container, pass the card in."
        )


def _mismatch(card: str, driver: int) -> str:
    import torch

    cuda = torch.version.cuda
    needed, _ = _BUILDS.get(int(cuda.partition(".")[0]) if cuda else 0, (0, ""))
    if cuda is None:
        cause = "this build of torch has no CUDA"
    elif driver < needed:
        cause = f"it is built for CUDA {cuda}, which needs driver {needed}, and this is {driver}"
    else:
        return (
            f"torch cannot start CUDA {cuda} on the {card} with driver {driver}. See why with: "
            'python -c "import torch; torch.cuda.init()"'
        )
    remedy = f"Update the driver, which is too old for any build, to {_BUILDS[max(_BUILDS)][0]}."
    if fitting := [build for oldest, build in _BUILDS.values() if oldest <= driver]:
        remedy = (
            "Install the build that fits: pip install --force-reinstall torch "
            f"--index-url https://download.pytorch.org/whl/{fitting[0]}"
        )
    return f"torch cannot use the {card}: {cause}. {remedy}"


def _has_card_on_its_bus() -> bool:
    with suppress(OSError):
        return any(
            (device / "vendor").read_text().startswith(_NVIDIA_VENDOR)
            and (device / "class").read_text().startswith(_DISPLAY_CLASS)
            for device in _PCI_DEVICES.iterdir()
        )
    return False
