"""Exact-span F1 on whole documents as raw text, and the spans shared with fp32."""

from collections.abc import Iterable
from typing import Any

import transformers

from batchner import Annotator
from batchner.learn.gold.read import read_documents
from benchmarks.annotate.corpora import make_texts
from benchmarks.annotate.setup import Setup

Spans = set[tuple[int, int, int, str]]


def accuracy(setup: Setup) -> None:
    documents = read_documents([setup.gold]) if setup.gold else []
    texts = [d.text for d in documents] or make_texts(setup.sentences, "documents", 40_000)
    gold = {(index, *span) for index, each in enumerate(documents) for span in each.spans}
    types = {label for *_, label in gold}

    def ours(precision: str, **options: Any) -> Spans:
        annotator = Annotator(setup.model, device=setup.device, precision=precision, **options)
        return _spans(annotator.annotate(texts).to_pylist(), "label")

    exact = ours("fp32")

    def show(name: str, found: Spans) -> None:
        score = f"{_f1({span for span in found if span[3] in types}, gold):.1f}" if gold else ""
        print(f"| {name} | {score} | {_f1(found, exact):.2f}% |", flush=True)

    print(f"\n| {len(exact):,} spans | F1 | shared with fp32 |\n|---|---|---|")
    show("batchner fp32", exact)
    for name, (precision, _) in setup.variants().items():
        show(name, ours(precision, **({"draft": setup.draft} if "draft" in name else {})))
    for strategy, stride in [("simple", None), ("first", 64), ("average", 64), ("max", 64)]:
        name = f"pipeline, {strategy}" + (f", stride {stride}" if stride else "")
        if gold and setup.wants(name):
            pipeline = transformers.pipeline(
                "ner",
                setup.model,
                aggregation_strategy=strategy,
                stride=stride,
                device=setup.hardware().device,
            )
            show(name, _spans(pipeline(texts), "entity_group"))


def _spans(rows: Iterable[list[dict[str, Any]]], label: str) -> Spans:
    return {(i, e["start"], e["end"], e[label]) for i, row in enumerate(rows) for e in row}


def _f1(found: Spans, expected: Spans) -> float:
    return 200 * len(found & expected) / max(len(found) + len(expected), 1)
