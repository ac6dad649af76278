"""Time and peak memory of `show`, `report` and `export` on made-up outputs of ten million entities.

python -m benchmarks.report FOLDER [CASE...] [--only COMMAND...]
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.columns import SPAN, SPANS
from tests.results.outputs import write_parts

ENTITIES = 10_000_000
_FILLER = " and a few words between two names. Now "
_PART_BYTES = 8 << 20


@dataclass(frozen=True)
class Case:
    per_document: int
    all_distinct: bool
    suffix: str = ""


CASES = {
    "zipf": Case(10, False),
    "distinct": Case(10, True),
    "distinct-file": Case(10, True, ".parquet"),
    "tweets": Case(1, True),
    "books": Case(312_500, True),
}
#: Each takes the output's name as its last argument.
COMMANDS = {
    "show": "show",
    "report": "report -o page.html",
    "csv": "export -o entities.csv",
    "parquet": "export -o entities.parquet",
    "jsonl": "export -o documents.jsonl",
    "conll": "export -o documents.conll",
    "doccano": "export --format doccano -o doccano.jsonl",
    "label-studio": "export --format label-studio -o tasks.json",
    "least-sure": "export --least-sure 1000 -o unsure.jsonl",
}


def parts(case: Case) -> Iterator[tuple[pa.Table, pa.Array]]:
    """Names of 24 characters, each followed by 40 of other text."""
    random, step = np.random.default_rng(0), 24 + len(_FILLER)
    size = max(min(_PART_BYTES // step // case.per_document, 100_000), 1) * case.per_document
    for first in range(0, ENTITIES, size):
        count = min(size, ENTITIES - first)
        ids = first + np.arange(count) if case.all_distinct else random.zipf(1.2, count)
        scrambled = pa.array(ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))
        names = pc.utf8_lpad(scrambled.cast(pa.string()), 24, "N")
        starts = (np.arange(count) % case.per_document * step).astype(np.int32)
        labels = pa.array(["PER", "PER", "ORG", "LOC", "MISC"]).take(ids % 5)
        scores = random.beta(8, 1, count).astype(np.float32)
        spans = pa.StructArray.from_arrays([starts, starts + 24, labels, names, scores], SPAN.names)
        offsets = np.arange(0, count + 1, case.per_document, np.int32)
        texts = pc.binary_join(pa.ListArray.from_arrays(offsets, names), _FILLER)
        yield pa.table({"text": texts}), pa.ListArray.from_arrays(offsets, spans, SPANS)


def build(path: Path, case: Case) -> None:
    write_parts(path, list(parts(case)), "made-up.jsonl")


def measure(arguments: list[str], runs: int) -> str:
    """The median time and the highest peak of whole processes."""
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    command, seconds, peaks = [sys.executable, "-m", "batchner", *arguments], [], []
    for _ in range(runs):
        started = time.monotonic()
        child = os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet)
        _, status, usage = os.wait4(child, 0)
        if status:
            sys.exit(f"Failed: {' '.join(command)}")
        seconds.append(time.monotonic() - started)
        peaks.append(usage.ru_maxrss * 1024)
    return f"{statistics.median(seconds):.1f} s, {max(peaks) / 1e9:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Where the outputs are made and kept.")
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    arguments = parser.parse_args()
    print(f"| case | {' | '.join(arguments.only)} |\n|---|{'---|' * len(arguments.only)}")
    for name in arguments.cases:
        out = arguments.folder.resolve() / f"{name}{CASES[name].suffix}"
        if not out.exists():
            # Elsewhere, because a child's peak memory starts at its parent's.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(build, (out, CASES[name]))
        cells = []
        for command in arguments.only:
            with TemporaryDirectory(dir=out.parent) as scratch, chdir(scratch):
                cells.append(measure([*COMMANDS[command].split(), str(out)], arguments.runs))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
