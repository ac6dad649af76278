"""Scoring an annotator on gold. The result is plain data, for any kind of report."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import compress, product

import numpy as np

from batchner.annotator.annotator import Annotator
from batchner.errors import UsageError
from batchner.learn.flat_examples import FlatExamples, example_texts
from batchner.learn.gold.examples import Example, Notes, Span, types_of
from batchner.learn.scores import Mistake, Score, find_mistakes, score, word_accuracy
from batchner.options import BUFFER_BYTES, CHOICES, Options
from batchner.printable import counted
from batchner.progress import Progress
from batchner.text.language import unread_of, unread_warning
from batchner.text.pieces import buffers_of_documents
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
    #: By language, the examples that no model is known to read.
    unread: dict[str, int]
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
    warnings = _compare_types(types_of(examples), annotator.wanted_types, bool(options.types))
    if options.types:
        wanted = annotator.wanted_types
        examples = [
            replace(each, spans=tuple(s for s in each.spans if s.label in wanted))
            for each in examples
        ]
    presplit = sum(example.words is not None for example in examples)
    others = _variants(options, presplit == len(examples)) if compare else []
    predicted = _predict(annotator, examples, others, strict)
    for place in predicted.cut_words:
        notes.add("Gold spans that cut a word, which whole words cannot match", place)
    if unread := unread_warning(predicted.counts):
        warnings.append(unread)
    numbers = range(len(examples))
    found, *found_by_others = zip(*(predicted.spans[n] for n in numbers), strict=True)
    if compare and not predicted.has_tags:
        warnings.append("--compare shows nothing, since no model here gives words their tags.")
    overall, types = score(examples, found)
    confusion, mistakes = find_mistakes(examples, found)
    return Evaluation(
        options=options,
        strict=strict,
        examples=len(examples),
        presplit_examples=presplit,
        overall=overall,
        types=types,
        token_accuracy=word_accuracy(examples, found, [predicted.word_ends[n] for n in numbers]),
        confusion=confusion,
        mistakes=mistakes,
        comparison=[
            Variant(other.aggregation, other.decode, score(examples, spans)[0])
            for other, spans in zip(others, found_by_others, strict=True)
            if predicted.has_tags
        ],
        notes=[*warnings, *notes.lines()],
        unread=unread_of(predicted.counts),
        tokens=predicted.counts["tokens"],
        seconds=time.monotonic() - started,
    )


def _compare_types(gold: Sequence[str], model: Sequence[str], is_narrowed: bool) -> list[str]:
    if not (shared := [name for name in gold if name in model]):
        raise UsageError(
            f"The gold has none of the types to score ({', '.join(model)}), so every score would "
            f"be 0. Its own are {', '.join(gold)}. Give them the model's names, as in "
            f"--rename '{gold[0]}=NAME', or rename a tagger's with --labels MAP.json."
        )
    gold = shared if is_narrowed else gold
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
class _Predicted:
    """Examples are known by their numbers, since they are not read in order."""

    #: The spans of each decoding.
    spans: dict[int, Sequence[list[Span]]] = field(default_factory=dict)
    word_ends: dict[int, np.ndarray] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    cut_words: list[str] = field(default_factory=list)
    #: Whether a model tagged words, as a GLiNER and the rules do not.
    has_tags: bool = False


def _predict(
    annotator: Annotator, examples: Sequence[Example], variants: list[Options], strict: bool
) -> _Predicted:
    """One pass of each model over its examples, decoded in its own way and then as `variants`."""
    routes = annotator.route(example_texts(examples))
    progress = Progress(sum(len(example.text) for example in examples), len(examples))

    def work(numbers: list[int], check: Callable[[], None]) -> _Predicted:
        flat = FlatExamples.of([examples[number] for number in numbers])
        models = list(compress(annotator.models, routes.readers[numbers[0]]))

        def on_batch(tokens: int, share: float) -> None:
            check()
            share /= max(len(models), 1)
            progress.advance(share * len(flat.characters.code_points), share * len(numbers), tokens)

        given = flat.given_words()
        texts = [model.preprocessor(flat.characters, given) for model in models]
        by_model = [
            model.find_each(text, on_batch, True, variants, strict)
            for model, text in zip(models, texts, strict=True)
        ]
        # As in `annotate`, the rules do not stand in for a missing model.
        has_model = models or not annotator.models
        of_rules = annotator.find_by_rules(flat.characters) if has_model else []
        by_decoding = [
            flat.spans_by_example(
                annotator.merge(of_rules, [each[n].entities for each in by_model])
            )
            for n in range(1 + len(variants))
        ]
        tagged = by_model[0][0].words if models else None
        ends = flat.ends_by_example(tagged or given or find_words(flat.characters))
        return _Predicted(
            spans=dict(zip(numbers, zip(*by_decoding, strict=True), strict=True)),
            word_ends=dict(zip(numbers, ends, strict=True)),
            counts=sum((each[0].counts for each in by_model), Counter()),
            cut_words=flat.cut_units(texts[0], models[0].options.aggregation) if models else [],
            has_tags=any(each[0].words is not None for each in by_model),
        )

    total, buffers = _Predicted(counts=routes.counts.copy()), _buffers(examples, routes.readers)
    with closing(progress), closing(annotator.map_buffers(work, buffers)) as results:
        for result in results:
            total.spans |= result.spans
            total.word_ends |= result.word_ends
            total.counts += result.counts
            total.cut_words += result.cut_words
            total.has_tags |= result.has_tags
    return total


def _buffers(examples: Sequence[Example], readers: np.ndarray) -> Iterator[list[int]]:
    """The examples of one buffer go to the same models, and are all split into words or all raw."""
    groups = defaultdict(list)
    for number, (example, its_readers) in enumerate(zip(examples, readers.tolist(), strict=True)):
        groups[example.words is None, *its_readers].append(number)
    for numbers in groups.values():
        texts = example_texts([examples[number] for number in numbers])
        for buffer in buffers_of_documents(texts, np.array(numbers), BUFFER_BYTES):
            yield numbers[buffer]
