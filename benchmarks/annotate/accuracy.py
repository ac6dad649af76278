"""Exact-span F1 on all the documents as raw text, and the spans shared with fp32."""

from collections.abc import Iterable, Sequence
from typing import Any

import transformers

from batchner import Annotator
from benchmarks.annotate.setup import Document, Setup

Spans = set[tuple[int, int, int, str]]


def accuracy(setup: Setup) -> None:
    texts = [document.text for document in setup.documents]

    def ours(**options: Any) -> Spans:
        return spans_of(Annotator(**options).annotate(texts).to_pylist())

    exact = ours(model=setup.model, device=setup.device, precision="fp32")

    def show(name: str, found: Spans) -> None:
        score = gold_f1(found, setup.documents)
        print(f"| {name} | {score} | {f1(found, exact):.2f}% |", flush=True)

    print(f"\n| {len(exact):,} spans | F1 | shared with fp32 |\n|---|---|---|")
    show("batchner fp32", exact)
    for name, options in setup.variants().items():
        if setup.hardware(options["precision"]).precision != "fp32":
            show(name, ours(**options))
    for strategy, stride in [("simple", None), ("first", 64), ("average", 64), ("max", 64)]:
        name = f"pipeline, {strategy}" + (f", stride {stride}" if stride else "")
        if setup.is_labelled and setup.wants(name):
            pipeline = transformers.pipeline(
                "ner",
                setup.model,
                aggregation_strategy=strategy,
                stride=stride,
                device=setup.hardware().device,
            )
            show(name, spans_of(pipeline(texts)))


def spans_of(rows: Iterable[list[dict[str, Any]]]) -> Spans:
    """From batchner's entities or `pipeline()`'s."""
    return {
        (index, entity["start"], entity["end"], entity.get("label") or entity["entity_group"])
        for index, row in enumerate(rows)
        for entity in row
    }


def gold_f1(found: Spans, documents: Sequence[Document]) -> str:
    """For the types that the documents are labelled with; blank if they have no labels."""
    gold = {(index, *span) for index, each in enumerate(documents) for span in each.spans}
    types = {label for *_, label in gold}
    return f"{f1({span for span in found if span[3] in types}, gold):.1f}" if gold else ""


def f1(found: Spans, expected: Spans) -> float:
    return 200 * len(found & expected) / max(len(found) + len(expected), 1)
