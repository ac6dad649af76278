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
from importlib.metadata import version
from pathlib import Path

from benchmarks.gpu.bench import KIT, Bench

_SECONDS = 465
# The others need what it makes, and it meets the libraries on a cold disk.
_SECONDS_TO_PREPARE = 120
#: Each section's module, and its weight when the time that is left is shared out.
SECTIONS = {
    "prepare": ("jobs", 0),
    "tests": ("jobs", 100),
    "file_to_file": ("jobs", 90),
    "agreement": ("jobs", 35),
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
    python, is_rehearsal = "{}.{}".format(*sys.version_info), arguments.device == "cpu"
    libraries = KIT / f"libraries-{python}.zip"
    # A rehearsal may use those of the environment that built the kit.
    if not (libraries.exists() or is_rehearsal):
        parser.error(f"The kit has no {libraries.name}. Build one with --python {python}.")
    if (arguments.results / "figures.jsonl").exists() or arguments.results.is_file():
        parser.error(f"{arguments.results} is taken. Name a new folder for the results.")
    arguments.results.mkdir(parents=True, exist_ok=True)
    (arguments.results / "figures.jsonl").touch()
    # An orderly exit stops the section that is running.
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(1))

    chosen = {"prepare", *(arguments.only or SECTIONS)}
    names = [name for name in SECTIONS if name in chosen]
    end, outcomes = time.monotonic() + _SECONDS, []
    with tempfile.TemporaryDirectory() as work:
        bench = Bench("", str(arguments.results.resolve()), work, is_rehearsal, arguments.model)
        if libraries.exists():
            unpack(libraries, bench)
        set_environment(bench)
        for index, name in enumerate(names):
            seconds = seconds_for(names[index:], end - time.monotonic())
            outcomes.append(run_section(replace(bench, section=name), seconds))
    sys.exit(any(outcome != "done" for outcome in outcomes))


def seconds_for(waiting: list[str], seconds_left: float) -> float:
    """For the first of the sections that are `waiting`."""
    if waiting[0] == "prepare":
        return _SECONDS_TO_PREPARE
    weights = [SECTIONS[name][1] for name in waiting]
    return seconds_left * weights[0] / sum(weights)


def unpack(libraries: Path, bench: Bench) -> None:
    """Nothing is installed."""
    with zipfile.ZipFile(libraries) as archive:
        names = archive.namelist()
        # transformers accepts only one series of tokenizers.
        if not version("tokenizers").startswith("0.23."):
            names = [name for name in names if not name.startswith("tokenizers")]
        archive.extractall(f"{bench.work}/libraries", names)


def set_environment(bench: Bench) -> None:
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


def run_section(bench: Bench, seconds: float) -> str:
    """Shows the section's figures as they come."""
    program = _SECTION_PROGRAM.format(module=SECTIONS[bench.section][0], section=bench.section)
    command = [sys.executable, "-c", program, json.dumps(asdict(bench))]
    started, results = time.monotonic(), Path(bench.results)
    with (results / "log.txt").open("a") as log, (results / "figures.jsonl").open() as figures:
        figures.read()
        print(f"\n== {bench.section}", file=log, flush=True)
        child = subprocess.Popen(command, stdout=log, stderr=log, cwd=KIT, process_group=0)
        try:
            while (code := child.poll()) is None and time.monotonic() < started + seconds:
                print(figures.read(), end="", flush=True)
                time.sleep(0.2)
        finally:
            # With its own children, any of which may still hold the card.
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        outcome = {0: "done", None: "out of time"}.get(code, "failed: see log.txt")
        bench.record("end", outcome=outcome, seconds=round(time.monotonic() - started))
        print(figures.read(), end="", flush=True)
    return outcome


if __name__ == "__main__":
    main()
