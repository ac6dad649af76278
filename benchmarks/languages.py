"""What it costs to send the rows of a mixed corpus to their models by language.

    python -m benchmarks.languages --language de GOLD MODEL --language other GOLD MODEL ...

Each gold is read as raw texts, and scored twice: by its own model alone, and among all the others.
Give each a model of its own.
"""

import argparse
import sys
import time

import pyarrow as pa

from batchner import Annotator
from batchner.learn.gold.read import read_gold
from benchmarks.zoo.scoring import annotator_f1

ALLOWED_LOSS = 1.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--language", nargs=3, action="append", required=True)
    given = parser.parse_args().language
    together = Annotator([f"{code}={model}" for code, _, model in given], device="cpu")

    print("| language | rows | alone | mixed | rows sent elsewhere | time spent telling |")
    print("|---|---|---|---|---|---|")
    losses = []
    for number, (code, gold, model) in enumerate(given):
        rows = [(example.text, example.spans) for example in read_gold([gold]).examples]
        alone = annotator_f1(Annotator(model, device="cpu"), rows)
        started = time.process_time()
        mixed = annotator_f1(together, rows)
        annotated = time.process_time()
        readers = together.route(pa.array([text for text, _ in rows])).readers
        share = (time.process_time() - annotated) / (annotated - started)
        strays = 1 - readers[:, number].mean()
        losses.append(alone - mixed)
        cells = f"{len(rows):,} | {alone:.1f} | {mixed:.1f} | {strays:.1%} | {share:.2%}"
        print(f"| {code} | {cells} |", flush=True)
    sys.exit(max(losses) > ALLOWED_LOSS)


if __name__ == "__main__":
    main()
