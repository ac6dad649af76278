"""Exact-span F1 for batchner and for pipeline(), on the same texts."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import transformers

from benchmarks.zoo.training import Labelled

STRATEGIES = ("simple", "first", "average", "max")


def f1(texts: Sequence[Labelled], found: Iterable[Iterable[tuple[int, int, str]]]) -> float:
    """In percent, on the types that the gold has."""
    expected = {(row, *span) for row, (_, spans) in enumerate(texts) for span in spans}
    types = {span[-1] for span in expected}
    given = {(row, *span) for row, spans in enumerate(found) for span in spans if span[2] in types}
    return 200 * len(given & expected) / (len(given) + len(expected))


def annotator_f1(annotator: Any, texts: Sequence[Labelled]) -> float:
    rows = annotator.annotate([text for text, _ in texts]).to_pylist()
    return f1(texts, ([(e["start"], e["end"], e["label"]) for e in row or ()] for row in rows))


def pipeline_f1s(
    model: str, texts: Sequence[Labelled], window: int, strategies: Sequence[str] = STRATEGIES
) -> dict[str, float]:
    """By strategy, from one pass of the model. White space at a span's edge is forgiven."""
    pipe = transformers.pipeline("ner", model, device="cpu")
    pipe.tokenizer.model_max_length = window
    cutting = {"return_overflowing_tokens": True, "padding": True, "stride": window // 8}

    def chunks_of(text: str) -> list[Any]:
        inputs = pipe.preprocess(text, is_split_into_words=False, tokenizer_params=dict(cutting))
        return [pipe.forward(each) for each in inputs]

    outputs = [chunks_of(text) for text, _ in texts]

    def spans(text: str, chunks: list[Any], strategy: str) -> Iterable[tuple[int, int, str]]:
        kind = transformers.pipelines.AggregationStrategy(strategy)
        for entity in pipe.postprocess(chunks, aggregation_strategy=kind):
            phrase = text[entity["start"] : entity["end"]]
            start = entity["end"] - len(phrase.lstrip())
            yield start, start + len(phrase.strip()), entity["entity_group"]

    with warnings.catch_warnings(action="ignore"):
        return {
            name: f1(texts, (spans(t, o, name) for (t, _), o in zip(texts, outputs, strict=True)))
            for name in strategies
        }
