"""Scoring an annotator on gold. The result is plain data, for any kind of report."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from batchner.annotator.annotator import Annotator
from batchner.errors import UsageError
from batchner.learn.gold.examples import Example, Notes, types_of
from batchner.learn.mistakes import Mistake, find_mistakes
from batchner.learn.predict import predict
from batchner.learn.scores import Score, score, word_accuracy
from batchner.options import CHOICES, Options
from batchner.printable import counted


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
    findings = predict(annotator, examples, [options, *others], strict)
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
