"""batchner's defaults against the best strategy of pipeline(), on models trained in every way.

    python -m benchmarks.zoo TRAINING_GOLD TEST_GOLD --keep DIR

Each model has two narrow layers over a real tokenizer and a projection of its real embeddings.
The gold is JSONL with `text` and `label`, and is cut into paragraphs.
"""

import argparse
import json
import re
import sys
from functools import cache
from pathlib import Path

import torch
import transformers

from batchner import Annotator
from benchmarks.zoo.scoring import annotator_f1, pipeline_f1s
from benchmarks.zoo.training import LABELLINGS, SCHEMES, WIDTH, Labelled, train_tagger

BASES = {
    "WordPiece": "google-bert/bert-base-cased",
    "byte-BPE": "FacebookAI/roberta-base",
    "SentencePiece": "FacebookAI/xlm-roberta-base",
}
ALLOWED_LOSS = 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training_gold", type=Path)
    parser.add_argument("test_gold", type=Path)
    parser.add_argument("--keep", type=Path, required=True, help="Where the models are kept.")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--paragraphs", type=int, default=800, help="How many to score on.")
    parser.add_argument("--only", default="", help="A pattern for the names of the models to run.")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    training = paragraphs(arguments.training_gold)
    test = paragraphs(arguments.test_gold)[: arguments.paragraphs]

    print("| model | batchner | best pipeline() | settled as |\n|---|---|---|---|")
    losses = []
    for kind, labelling, scheme in members():
        if not re.search(arguments.only, name := f"{kind}_{labelling}_{scheme}"):
            continue
        if not (folder := arguments.keep / name).exists():
            split = {"add_prefix_space": labelling != "raw"} if kind == "byte-BPE" else {}
            tokenizer = transformers.AutoTokenizer.from_pretrained(BASES[kind], **split)
            embeddings = projected_embeddings(BASES[kind])
            train_tagger(
                folder, tokenizer, training, labelling, scheme, arguments.steps, embeddings
            )
        annotator = Annotator(str(folder), device="cpu")
        ours, options = annotator_f1(annotator, test), annotator.options
        theirs = pipeline_f1s(str(folder), test, 128)
        best = max(theirs, key=theirs.__getitem__)
        losses.append(theirs[best] - ours)
        print(
            f"| {name} | {ours:.1f} | {theirs[best]:.1f} ({best}) "
            f"| {options.reading}, {options.aggregation}, {options.scheme} |",
            flush=True,
        )
    sys.exit(max(losses) > ALLOWED_LOSS)


def members() -> list[tuple[str, str, str]]:
    """pipeline() is strongest with WordPiece, which gets every scheme. The others take turns."""
    return [
        (kind, labelling, scheme)
        for row, kind in enumerate(BASES)
        for column, labelling in enumerate(LABELLINGS)
        for scheme in (("iob2", SCHEMES[1 + (row + column) % 3]) if row else SCHEMES)
    ]


def paragraphs(path: Path) -> list[Labelled]:
    found = []
    for row in map(json.loads, path.read_bytes().splitlines()):
        for line in re.finditer(r"\S.*", row["text"]):
            first, last = line.span()
            inside = [
                (s - first, e - first, t) for s, e, t in row["label"] if first <= s < e <= last
            ]
            found.append((line[0], inside))
    return found


@cache
def projected_embeddings(base: str) -> torch.Tensor:
    table = transformers.AutoModel.from_pretrained(base).get_input_embeddings().weight.detach()
    table = table - table.mean(dim=0)
    directions = torch.linalg.eigh(table[:30_000].T @ table[:30_000]).eigenvectors[:, -WIDTH:]
    projected = table @ directions
    return 0.1 * projected / projected.std()


if __name__ == "__main__":
    main()
