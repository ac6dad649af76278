"""Identifiers hidden whole and other text lost, by type, and the speed, beside Presidio's.

python -m benchmarks.redaction [GOLD.jsonl] [--presidio PYTHON]
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from batchner import Annotator
from batchner.options import REDACTION_MODELS
from batchner.redaction.hiding import spans_to_hide
from batchner.redaction.search import search
from batchner.text.characters import Characters
from benchmarks.redaction.gold import TICKETS, Rates, Span, read_documents

Result = tuple[list[list[Span]], float]


def with_batchner(annotator: Annotator, texts: list[str]) -> Result:
    started = time.perf_counter()
    column = pa.array(texts)
    characters = Characters.of(column)
    found = search(annotator.finders, characters, lambda *_: None)
    hidden = spans_to_hide(found, characters, np.arange(len(texts)), None)
    seconds = time.perf_counter() - started
    rows = hidden.by_text(characters, column.is_null()).to_pylist()
    return [[(each["start"], each["end"], each["label"]) for each in row] for row in rows], seconds


def with_presidio(python: str, texts: list[str]) -> Result:
    command = [python, Path(__file__).with_name("presidio.py")]
    done = subprocess.run(
        command, input=json.dumps(texts), text=True, stdout=subprocess.PIPE, check=True
    )
    result = json.loads(done.stdout)
    return result["spans"], result["seconds"]


def print_results(system: str, rates: Rates, characters_a_second: float) -> None:
    hidden = (
        f"{label} {rates.hidden_whole(label):.1%} of {count}"
        for label, count in rates.identifiers.most_common()
    )
    lost = (f"{label} {rates.text_lost(label):.2%}" for label, _ in rates.lost.most_common())
    print(f"  {system}: {characters_a_second:,.0f} characters/s after start-up")
    print(f"    hidden whole: {', '.join(hidden)}")
    print(f"    unmarked text lost, by the type that hid it: {', '.join(lost)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gold", type=Path, nargs="*", help="scored as well as the tickets")
    parser.add_argument("--presidio", help="a Python with presidio-analyzer and en_core_web_lg")
    parser.add_argument("--model", action="append")
    arguments = parser.parse_args()
    annotator = Annotator(arguments.model or REDACTION_MODELS, patterns="all")
    annotator.annotate(["Warm up in Oslo."])
    for path in (*arguments.gold, TICKETS):
        documents = read_documents(path)
        texts = [document.text for document in documents]
        results = {"batchner": with_batchner(annotator, texts)}
        if arguments.presidio:
            results["Presidio"] = with_presidio(arguments.presidio, texts)
        print(f"{path.name}, {len(texts)} texts")
        for system, (spans, seconds) in results.items():
            print_results(system, Rates(documents, spans), sum(map(len, texts)) / seconds)


if __name__ == "__main__":
    main()
