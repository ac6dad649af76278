"""Speed of terms and patterns without a model, on one core: in Python, and from file to file.

python -m benchmarks.rules CORPUS.jsonl
"""

import argparse
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from batchner import Annotator

MEGABYTES = 20


def log_lines(pick: random.Random) -> str:
    """Nothing but figures, with an address and a number as long as a card's in every line."""
    number = pick.randrange
    return "\n".join(
        f"2025-{number(1, 13):02}-{number(1, 29):02} {number(24):02}:{number(60):02}:"
        f"{number(60):02} 10.{number(256)}.{number(256)}.{number(256)} GET /orders/{number(10**9)} "
        f"{number(200, 600)} {number(10**5)} {pick.random():.6f}s trace={number(10**16)}"
        for _ in range(10)
    )


def accounts_table(pick: random.Random) -> str:
    number = pick.randrange
    return "\n".join(
        f"{number(1, 29):02}/{number(1, 13):02}/2025 INV-{number(10**6):06} {number(500)} "
        f"{number(10**7) / 100:,.2f} ({number(10**5) / 100:.2f}) {pick.uniform(-9, 9):+.1f}%"
        for _ in range(20)
    )


def write_terms(path: Path, count: int, texts: list[str], pick: random.Random) -> Path:
    """Made of the corpus's own words, so that the search cannot dismiss any word at once."""
    words = sorted(set(re.findall(r"\b[A-Z][a-z]+\b", " ".join(texts))))
    terms = pick.sample(words, min(len(words), count) // 10)
    terms += [" ".join(pick.choices(words, k=pick.choice([2, 2, 3]))) for _ in range(count)]
    path.write_text("term,label\n" + "".join(f"{term},X\n" for term in terms[:count]))
    return path


def command_seconds(texts: pa.Array, options: dict[str, str], folder: Path) -> float:
    """The CPU time of the whole command, less that of the same command on one row."""
    flags = [each for name, value in options.items() for each in (f"--{name}", value)]
    seconds = []
    for rows in (texts[:1], texts):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            pq.write_table(pa.table({"text": rows}), f"{own}/in.parquet")
            command = ["annotate", f"{own}/in.parquet", "-o", f"{own}/out", "--model", "none"]
            before = children_seconds()
            subprocess.run(
                [sys.executable, "-m", "batchner", *command, *flags],
                check=True,
                capture_output=True,
            )
            seconds.append(children_seconds() - before)
    return seconds[1] - seconds[0]


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="JSONL with a column `text`")
    parser.add_argument("--terms", type=int, default=10_000, help="the size of the term list")
    arguments, pick = parser.parse_args(), random.Random(0)
    prose = [json.loads(line)["text"] for line in arguments.corpus.read_bytes().splitlines()]
    samples = {
        "corpus": prose,
        "logs": [log_lines(pick) for _ in range(2000)],
        "accounts": [accounts_table(pick) for _ in range(2000)],
    }
    with tempfile.TemporaryDirectory() as folder:
        terms = write_terms(Path(folder, "terms.csv"), arguments.terms, prose, pick)
        print("| rules | load, s | text | Python, MB/s | command, MB/s |\n|---|---|---|---|---|")
        for options in ({"patterns": "all"}, {"pattern": r"X=\d{4}"}, {"terms": str(terms)}):
            started = time.process_time()
            annotator = Annotator("none", **options)
            loading = time.process_time() - started
            for name, sample in samples.items():
                texts = pa.array(sample * (MEGABYTES * 10**6 // pa.array(sample).nbytes + 1))
                started = time.process_time()
                annotator.annotate(texts)
                seconds = (
                    time.process_time() - started,
                    command_seconds(texts, options, Path(folder)),
                )
                speeds = " | ".join(f"{texts.nbytes / 1e6 / each:.0f}" for each in seconds)
                print(
                    f"| --{next(iter(options))} | {loading:.1f} | {name} | {speeds} |", flush=True
                )


if __name__ == "__main__":
    main()
