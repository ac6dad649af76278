"""Speed on other shapes of input, with each option and each model family.

    python -m benchmarks.variety CORPUS [--gold NAME=FILE ...] [--families MODEL ...]

Every case runs through the command line and through `Annotator`. `--gold` adds the texts of
labelled files, for other languages. `--families` are hub encoders, which get a random head.
"""

import argparse
import base64
import json
import random
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import transformers

from batchner import Annotator
from batchner.learn.gold.read import read_gold
from batchner.options import DEFAULT_MODEL
from benchmarks.annotate.corpora import make_texts, read_sentences, write_parquet
from benchmarks.annotate.measure import rate_of, run_batchner
from benchmarks.annotate.setup import with_random_weights

OPTIONS = [
    {"words": True},
    {"aggregation": "average"},
    {"aggregation": "max"},
    {"aggregation": "token"},
    {"decode": "argmax"},
    {"window": 512},
    {"precision": "fp32"},
]


def measure(name: str, texts: list[str], corpus: Path, **options: object) -> None:
    flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
    summary = run_batchner(corpus, *flags)
    annotator = Annotator(**options)
    started = time.perf_counter()
    (annotator.words if options.get("words") else annotator.annotate)(texts)
    from_python = summary["tokens"] / (time.perf_counter() - started)
    rates = f"{rate_of(summary).tokens:,.0f} | {from_python:,.0f}"
    print(f"| {name} | {rates} | {summary['startup_seconds']:.1f} s |", flush=True)


def write_wide_table(texts: list[str], path: Path) -> Path:
    rng = random.Random(0)
    numbers = {f"n{column}": [rng.random() for _ in texts] for column in range(300)}
    blobs = [base64.b64encode(rng.randbytes(15_000)).decode() for _ in texts]
    pq.write_table(pa.table({"text": texts, "blob": blobs, **numbers}), path)
    return path


def write_small_files(texts: list[str], folder: Path) -> Path:
    folder.mkdir()
    for number, text in enumerate(texts):
        (folder / f"{number:06}.jsonl").write_text(json.dumps({"text": text}) + "\n")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--gold", nargs="*", default=[], metavar="NAME=FILE")
    parser.add_argument("--families", nargs="*", default=[], metavar="MODEL")
    parser.add_argument("--tokens", type=int, default=20_000)
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source = read_sentences(arguments.corpus)
    sentences, documents = (
        make_texts(source, k, arguments.tokens) for k in ("sentences", "documents")
    )
    shapes = {"documents": documents, "sentences": sentences, "one book": [" ".join(documents)]}
    for name, path in (each.split("=", 1) for each in arguments.gold):
        shapes[name] = [
            example.text for example in read_gold([path]).examples[: len(sentences) // 2]
        ]

    print(
        f"| {DEFAULT_MODEL} | tokens/s, command | tokens/s, Python | start-up |\n|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for name, texts in shapes.items():
            measure(name, texts, write_parquet(texts, work / f"{name}.parquet"))
        measure(
            "300 more columns, and 20 kB a row",
            sentences,
            write_wide_table(sentences, work / "wide.parquet"),
        )
        measure("a file for each sentence", sentences, write_small_files(sentences, work / "files"))
        for options in OPTIONS:
            measure(f"documents, {options}", documents, work / "documents.parquet", **options)
        for number, family in enumerate(arguments.families):
            model = with_random_weights(family, sentences, work / f"model-{number}")
            measure(f"documents, {family}", documents, work / "documents.parquet", model=model)


if __name__ == "__main__":
    main()
