"""Scoring an annotator on gold. The result is plain data, for any kind of report."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby, islice, product

import numpy as np

from batchner.annotator.annotator import Annotator
from batchner.errors import UsageError
from batchner.finders.finder import scaled
from batchner.learn.flat_examples import FlatExamples, texts_of
from batchner.learn.gold.examples import Example, Notes, Span, types_of
from batchner.learn.scores import Mistake, Score, find_mistakes, score, word_accuracy
from batchner.options import CHOICES, Options
from batchner.printable import counted
from batchner.progress import OnBatch, Progress
from batchner.text.pieces import split_into_buffers
from batchner.text.words import find_words


@dataclass(frozen=True)
class Variant:
    aggregation: str
    decode: str
    overall: Score


@dataclass(frozen=True)
class Evaluation:
    options: Options
    strict: bool
    examples: int
    #: How many of them were scored on the gold's own words, and not as raw text.
    presplit_examples: int
    overall: Score
    types: dict[str, Score]
    token_accuracy: float
    confusion: dict[str, dict[str, int]]
    mistakes: list[Mistake]
    comparison: list[Variant]
    notes: list[str]
    #: Tokens that the model computed, and the time that it and the scoring took.
    tokens: int
    seconds: float

    @property
    def scored_on(self) -> str:
        presplit, raw = self.presplit_examples, self.examples - self.presplit_examples
        ways = {
            f"{counted(presplit, 'sentence')} on the gold's own words": presplit,
            counted(raw, "raw text"): raw,
        }
        return " and ".join(way for way, count in ways.items() if count)


def evaluate(
    annotator: Annotator, examples: Sequence[Example], compare: bool = False, strict: bool = False
) -> Evaluation:
    """Examples with `words` get one tag for each; the others are annotated as raw text.

    With `strict`, a run of predicted tags that the model's scheme forbids is no entity.
    """
    started, options, notes = time.monotonic(), annotator.options, Notes()
    if options.types:
        examples = [
            replace(each, spans=tuple(s for s in each.spans if s.label in options.types))
            for each in examples
        ]
    differences = _compare_types(types_of(examples), options.types or annotator.types)
    presplit = sum(example.words is not None for example in examples)
    others = _variants(options, presplit == len(examples)) if compare else []
    findings = _predict(annotator, examples, [options, *others], strict)
    for place in findings.cut_words:
        notes.add("Gold spans that cut a word, which whole words cannot match", place)
    found, *found_by_others = findings.spans
    overall, types = score(examples, found)
    confusion, mistakes = find_mistakes(examples, found)
    return Evaluation(
        options=options,
        strict=strict,
        examples=len(examples),
        presplit_examples=presplit,
        overall=overall,
        types=types,
        token_accuracy=word_accuracy(examples, found, findings.word_ends),
        confusion=confusion,
        mistakes=mistakes,
        comparison=[
            Variant(other.aggregation, other.decode, score(examples, spans)[0])
            for other, spans in zip(others, found_by_others, strict=True)
        ],
        notes=[*differences, *notes.lines()],
        tokens=findings.counts["tokens"],
        seconds=time.monotonic() - started,
    )


def _compare_types(gold: Sequence[str], model: Sequence[str]) -> list[str]:
    if not (shared := [name for name in gold if name in model]):
        raise UsageError(
            f"The gold has none of the types to score ({', '.join(model)}), so every score would "
            f"be 0. Rename the model's labels to the gold's with --labels MAP.json, or choose "
            f"another model. The gold's types: {', '.join(gold) or 'none within --types'}."
        )
    remedy = f"--types {','.join(shared)}" if len(shared) <= 8 else "--types"
    return [
        f"Only the {side} has {', '.join(only)}, which can only lower {figure}. "
        f"To score just the types in both, add {remedy}."
        for side, names, figure in [("model", model, "precision"), ("gold", gold, "recall")]
        if (only := [name for name in names if name not in shared])
    ]


def _variants(options: Options, is_presplit: bool) -> list[Options]:
    aggregations = ["first", "average", "max", *([] if is_presplit else ["token"])]
    pairs = product(aggregations, CHOICES["decode"])
    return [replace(options, aggregation=name, decode=decoder) for name, decoder in pairs]


@dataclass
class _Findings:
    #: For each decoding, the spans of each example.
    spans: list[list[list[Span]]]
    word_ends: list[np.ndarray] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    cut_words: list[str] = field(default_factory=list)


def _predict(
    annotator: Annotator,
    examples: Sequence[Example],
    decodings: list[Options],
    strict: bool = False,
) -> _Findings:
    """One pass of each model, merged with the rules. The first decoding is the annotator's own."""
    progress = Progress(sum(len(example.text) for example in examples), len(examples))

    def work(buffer: list[Example], check: Callable[[], None]) -> _Findings:
        flat = FlatExamples.of(buffer)
        size = len(flat.characters.code_points)

        def on_batch(tokens: int, share: float) -> None:
            check()
            progress.advance(share * size, share * len(buffer), tokens)

        return _predict_buffer(annotator, flat, decodings, strict, on_batch)

    findings = _Findings([[] for _ in decodings])
    with closing(progress), closing(annotator.map_buffers(work, _buffers(examples))) as results:
        for result in results:
            for spans, more in zip(findings.spans, result.spans, strict=True):
                spans += more
            findings.word_ends += result.word_ends
            findings.counts += result.counts
            findings.cut_words += result.cut_words
    return findings


def _predict_buffer(
    annotator: Annotator,
    flat: FlatExamples,
    decodings: list[Options],
    strict: bool,
    on_batch: OnBatch,
) -> _Findings:
    models, given = annotator.models, flat.given_words()
    on_own_batch = scaled(on_batch, 1 / max(len(models), 1))
    texts = [model.preprocessor(flat.characters, given) for model in models]
    by_model = [
        model.find_each(text, on_own_batch, True, decodings[1:], strict)
        for model, text in zip(models, texts, strict=True)
    ]
    of_rules = annotator.find_by_rules(flat.characters)
    merged = (
        annotator.merge(of_rules, [found[number].entities for found in by_model])
        for number in range(len(decodings))
    )
    result = _Findings([flat.spans_by_example(entities) for entities in merged])
    result.counts = sum((found[0].counts for found in by_model), Counter())
    if not models:
        result.word_ends = flat.ends_by_example(given or find_words(flat.characters))
        return result
    tagged = by_model[0][0].words
    assert tagged is not None
    result.word_ends = flat.ends_by_example(tagged)
    result.cut_words = flat.cut_units(texts[0], models[0].options.aggregation)
    return result


def _buffers(examples: Sequence[Example]) -> Iterator[list[Example]]:
    for _, group in groupby(examples, lambda example: example.words is None):
        rest = iter(alike := list(group))
        for texts in split_into_buffers(texts_of(alike)):
            yield list(islice(rest, len(texts)))
