"""Running an annotator over examples."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby, islice

import numpy as np

from batchner.annotator.annotator import Annotator
from batchner.annotator.pieces import scaled
from batchner.annotator.texts import split_into_buffers
from batchner.learn.flat_examples import FlatExamples, texts_of
from batchner.learn.gold.examples import Example, Span
from batchner.options import Options
from batchner.progress import OnBatch, Progress
from batchner.text.words import find_words


@dataclass
class Predictions:
    #: For each decoding, the spans of each example.
    spans: list[list[list[Span]]]
    word_ends: list[np.ndarray] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    cut_words: list[str] = field(default_factory=list)


def predict(
    annotator: Annotator,
    examples: Sequence[Example],
    decodings: list[Options],
    strict: bool = False,
) -> Predictions:
    """One pass of each model, merged with the rules. The first decoding is the annotator's own."""
    progress = Progress(sum(len(example.text) for example in examples), len(examples))

    def work(buffer: list[Example], check: Callable[[], None]) -> Predictions:
        flat = FlatExamples.of(buffer)
        size = len(flat.characters.code_points)

        def on_batch(tokens: int, share: float) -> None:
            check()
            progress.advance(share * size, share * len(buffer), tokens)

        return _predict_buffer(annotator, flat, decodings, strict, on_batch)

    predictions = Predictions([[] for _ in decodings])
    with closing(progress), closing(annotator.map_buffers(work, _buffers(examples))) as results:
        for result in results:
            for spans, more in zip(predictions.spans, result.spans, strict=True):
                spans += more
            predictions.word_ends += result.word_ends
            predictions.counts += result.counts
            predictions.cut_words += result.cut_words
    return predictions


def _predict_buffer(
    annotator: Annotator,
    flat: FlatExamples,
    decodings: list[Options],
    strict: bool,
    on_batch: OnBatch,
) -> Predictions:
    models, given = annotator.models, flat.given_words()
    on_own_batch = scaled(on_batch, 1 / max(len(models), 1))
    texts = [model.preprocessor(flat.characters, given) for model in models]
    by_model = [
        model.find_each(text, on_own_batch, True, decodings[1:], strict)
        for model, text in zip(models, texts, strict=True)
    ]
    of_rules = annotator.finders.find_by_rules(flat.characters)
    merged = (
        annotator.finders.merge(of_rules, [found[number].entities for found in by_model])
        for number in range(len(decodings))
    )
    result = Predictions([flat.spans_by_example(entities) for entities in merged])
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
