"""Speed without a model, in CPU time: each rule on several kinds of text, and each way in and out.

python -m benchmarks.rules CORPUS.jsonl [--only rules|commands] [--terms N]
"""

import argparse
import html
import json
import math
import os
import random
import re
import resource
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from batchner import Annotator

#: Writes the texts into a folder, and gives the path to read.
Writer = Callable[[list[str], Path], Path]


def web_page(text: str, pick: random.Random) -> str:
    """A fifth of the words are in an element of their own, and no two links are alike."""
    forms = ["{0}"] * 16 + ['<span class="note">{0}</span>'] * 2
    forms += ["<b>{0}</b>", '<a href="/story/{1}">{0}</a>']
    paragraphs = []
    for line in html.escape(text).splitlines():
        words = (pick.choice(forms).format(word, pick.randrange(10**6)) for word in line.split())
        paragraphs.append(f"<p>{' '.join(words)}</p>")
    return "\n".join(paragraphs)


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


def as_parquet(texts: list[str], folder: Path) -> Path:
    pq.write_table(pa.table({"text": texts}), folder / "in.parquet")
    return folder / "in.parquet"


def as_columns(texts: list[str], folder: Path) -> Path:
    """Each text once as a title and a body, and once as a chat."""
    columns = {
        "title": [text[:80] for text in texts],
        "body": [text[80:] for text in texts],
        "chat": [
            [{"content": text[at : at + 300]} for at in range(0, len(text), 300)] for text in texts
        ],
    }
    pq.write_table(pa.table(columns), folder / "in.parquet")
    return folder / "in.parquet"


def as_jsonl(texts: list[str], folder: Path) -> Path:
    (folder / "in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return folder / "in.jsonl"


def as_csv(texts: list[str], folder: Path) -> Path:
    csv.write_csv(pa.table({"text": texts}), folder / "in.csv")
    return folder / "in.csv"


def as_text_files(texts: list[str], folder: Path) -> Path:
    (folder / "in").mkdir()
    for number, text in enumerate(texts):
        (folder / "in" / f"{number}.txt").write_text(text)
    return folder / "in"


def as_delta(texts: list[str], folder: Path) -> Path:
    from deltalake import write_deltalake

    write_deltalake(folder / "in", pa.table({"text": texts}))
    return folder / "in"


#: Each runs with all the built-in patterns.
COMMANDS: dict[str, tuple[str, Writer]] = {
    "Parquet": ("annotate IN -o OUT", as_parquet),
    "JSONL": ("annotate IN -o OUT", as_jsonl),
    "CSV": ("annotate IN -o OUT", as_csv),
    "text files": ("annotate IN -o OUT", as_text_files),
    "Delta": ("annotate IN -o OUT", as_delta),
    "stdin to stdout": ("annotate - -o -", as_jsonl),
    "two columns": (
        "annotate IN -o OUT --keep-columns title,body --text-column title --text-column body",
        as_columns,
    ),
    "a list of texts": (
        "annotate IN -o OUT --keep-columns chat --text-column chat[].content",
        as_columns,
    ),
    "--names": ("annotate IN -o OUT --names", as_parquet),
    "--sample 1%": ("annotate IN -o OUT --sample 1%", as_parquet),
    "plan --estimate": ("plan IN -o OUT --estimate", as_parquet),
    "redact, tag": ("redact IN -o OUT", as_parquet),
    "redact, mask": ("redact IN -o OUT --style mask", as_parquet),
    "redact, pseudonym": ("redact IN -o OUT --style pseudonym", as_parquet),
}


def command_seconds(command: str, texts: list[str], write: Writer = as_parquet) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = write(texts, Path(folder))
        places = {"IN": str(path), "OUT": f"{folder}/out"}
        words = [places.get(word, word) for word in shlex.split(command)]
        before = children_seconds()
        subprocess.run(
            [sys.executable, "-m", "batchner", *words, "--model", "none"],
            input=path.read_bytes() if "-" in words else b"",
            env=os.environ | {"BATCHNER_KEY": secrets.token_hex()},
            check=True,
            capture_output=True,
        )
        return children_seconds() - before


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def megabytes_of(texts: list[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def time_rules(samples: dict[str, list[str]], terms: Path) -> None:
    """A command's speed leaves out the time of the same command on one row."""
    print("| rules | load, s | text | Python, MB/s | command, MB/s |\n|---|---|---|---|---|")
    for option, value in {"patterns": "all", "pattern": r"X=\d{4}", "terms": str(terms)}.items():
        started = time.process_time()
        annotator = Annotator("none", **{option: value})
        loading = time.process_time() - started
        command = f"annotate IN -o OUT --{option} {shlex.quote(value)}"
        start_up = command_seconds(command, samples["corpus"][:1])
        for name, texts in samples.items():
            column, started = pa.array(texts), time.process_time()
            annotator.annotate(column)
            seconds = (time.process_time() - started, command_seconds(command, texts) - start_up)
            speeds = " | ".join(f"{megabytes_of(texts) / each:.0f}" for each in seconds)
            print(f"| --{option} | {loading:.1f} | {name} | {speeds} |", flush=True)


def time_commands(texts: list[str]) -> None:
    print(f"| --patterns all | one row, s | {megabytes_of(texts):.0f} MB, s |\n|---|---|---|")
    for name, (command, write) in COMMANDS.items():
        small, large = (
            command_seconds(f"{command} --patterns all", rows, write) for rows in (texts[:1], texts)
        )
        print(f"| {name} | {small:.1f} | {large:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="JSONL with a column `text`")
    parser.add_argument("--terms", type=int, default=10_000, help="the size of the term list")
    parser.add_argument("--megabytes", type=float, default=20, help="of each kind of text")
    parser.add_argument("--only", choices=["rules", "commands"])
    arguments, pick = parser.parse_args(), random.Random(0)
    prose = [json.loads(line)["text"] for line in arguments.corpus.read_bytes().splitlines()]
    samples = {
        "corpus": prose,
        "HTML": [web_page(text, pick) for text in prose],
        "logs": [log_lines(pick) for _ in range(2000)],
        "accounts": [accounts_table(pick) for _ in range(2000)],
    }
    for texts in samples.values():
        texts *= math.ceil(arguments.megabytes / megabytes_of(texts))
    if arguments.only != "commands":
        with tempfile.TemporaryDirectory() as folder:
            terms = write_terms(Path(folder, "terms.csv"), arguments.terms, prose, pick)
            time_rules(samples, terms)
    if arguments.only != "rules":
        time_commands(samples["corpus"])


if __name__ == "__main__":
    main()
