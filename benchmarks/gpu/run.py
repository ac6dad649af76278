"""A kit's `run`: each section in a process of its own, all within eight minutes."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.gpu.bench import KIT, Bench

#: Each section's module and seconds. Time that one leaves unused goes to those after it.
SECTIONS = {
    "prepare": ("jobs", 40),
    "tests": ("jobs", 100),
    "file_to_file": ("jobs", 90),
    "agreement": ("jobs", 25),
    "replay": ("card", 25),
    "host": ("host", 45),
    "kernels": ("card", 35),
    "profile": ("card", 25),
    "peers": ("jobs", 80),
}
_SECTION_PROGRAM = """
import json, sys
from benchmarks.gpu.bench import Bench
from benchmarks.gpu.{module} import {section}
{section}(Bench(**json.loads(sys.argv[1])))
"""


def main() -> None:
    parser = argparse.ArgumentParser("run", description="Test and time batchner on this GPU.")
    parser.add_argument("results", type=Path, help="a folder for figures.jsonl and log.txt")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, help="these share all the time")
    parser.add_argument("--model", type=os.path.abspath, help="a checkpoint's folder to use")
    arguments = parser.parse_args()
    wheels = KIT / "wheels" / "{}.{}".format(*sys.version_info)
    if not wheels.is_dir():
        parser.error(f"The kit has no {wheels}. Name a Python 3.11 or 3.12 in PYTHON.")
    if (arguments.results / "figures.jsonl").exists() or arguments.results.is_file():
        parser.error(f"{arguments.results} is taken. Name a new folder for the results.")
    arguments.results.mkdir(parents=True, exist_ok=True)
    (arguments.results / "figures.jsonl").touch()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    chosen = {"prepare", *(arguments.only or SECTIONS)}
    seconds = {name: share for name, (_, share) in SECTIONS.items() if name in chosen}
    stretch = sum(share for _, share in SECTIONS.values()) / sum(seconds.values())
    deadline, outcomes = time.monotonic(), []
    with tempfile.TemporaryDirectory() as work:
        is_rehearsal = arguments.device == "cpu"
        bench = Bench("", str(arguments.results.resolve()), work, is_rehearsal, arguments.model)
        unpack(wheels, bench)
        for name, share in seconds.items():
            deadline += share * stretch
            outcomes.append(run_section(replace(bench, section=name), deadline))
    sys.exit(any(outcome != "done" for outcome in outcomes))


def unpack(wheels: Path, bench: Bench) -> None:
    """Makes the sections' environment. Nothing is installed."""
    for wheel in wheels.iterdir():
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(f"{bench.work}/libraries")
    os.environ.update(
        PYTHONPATH=f"{KIT}{os.pathsep}{bench.work}/libraries",
        PYTHONUNBUFFERED="1",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_HUB_DISABLE_PROGRESS_BARS="1",
        TRITON_CACHE_DIR=f"{bench.work}/triton",
        XDG_CACHE_HOME=f"{bench.work}/cache",
    )
    if bench.is_rehearsal:
        os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1", TORCHDYNAMO_DISABLE="1")


def run_section(bench: Bench, deadline: float) -> str:
    """Shows the section's figures as they come."""
    program = _SECTION_PROGRAM.format(module=SECTIONS[bench.section][0], section=bench.section)
    command = [sys.executable, "-c", program, json.dumps(asdict(bench))]
    started, results = time.monotonic(), Path(bench.results)
    with (results / "log.txt").open("a") as log, (results / "figures.jsonl").open() as figures:
        figures.read()
        print(f"\n== {bench.section}", file=log, flush=True)
        child = subprocess.Popen(command, stdout=log, stderr=log, cwd=KIT, process_group=0)
        try:
            while (code := child.poll()) is None and time.monotonic() < deadline:
                print(figures.read(), end="", flush=True)
                time.sleep(0.2)
        finally:
            # With its own children, any of which may still hold the card.
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        outcome = {0: "done", None: "out of time"}.get(code, "failed: see log.txt")
        bench.record("end", outcome=outcome, seconds=round(time.monotonic() - started))
        print(figures.read(), end="", flush=True)
    return outcome


if __name__ == "__main__":
    main()
