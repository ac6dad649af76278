"""Running an annotator over examples."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby, islice

import numpy as np

from batchner.annotator.annotator import Annotator
from batchner.annotator.texts import split_into_buffers
from batchner.learn.gold.examples import Example, Span
from batchner.learn.layout import Layout, texts_of
from batchner.options import Options
from batchner.progress import Progress


@dataclass
class Findings:
    #: For each decoding, the spans of each example.
    spans: list[list[list[Span]]]
    word_ends: list[np.ndarray] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    cut_words: list[str] = field(default_factory=list)


def predict(
    annotator: Annotator, examples: Sequence[Example], decodings: list[Options]
) -> Findings:
    """One pass of the model, decoded in each way."""
    (model,) = annotator.models
    progress = Progress(sum(len(example.text) for example in examples), len(examples))

    def work(buffer: list[Example], check: Callable[[], None]) -> Findings:
        layout = Layout.of(buffer)
        size = len(layout.characters.code_points)

        def on_batch(tokens: int, share: float) -> None:
            check()
            progress.advance(share * size, share * len(buffer), tokens)

        given = layout.given_words()
        found = model.find_each(layout.characters, on_batch, True, decodings, given)
        result = Findings([layout.spans_by_example(each.entities) for each in found])
        result.counts = found[0].counts
        assert found[0].words is not None
        result.word_ends = layout.ends_by_example(found[0].words)
        if model.options.aggregation != "token":
            words = layout.words(model.tagger.preprocessor.word_rule)
            result.cut_words = layout.cut_words(words)
        return result

    findings = Findings([[] for _ in decodings])
    with closing(progress), closing(annotator.map_buffers(work, _buffers(examples))) as results:
        for result in results:
            for spans, more in zip(findings.spans, result.spans, strict=True):
                spans += more
            findings.word_ends += result.word_ends
            findings.counts += result.counts
            findings.cut_words += result.cut_words
    return findings


def _buffers(examples: Sequence[Example]) -> Iterator[list[Example]]:
    for _, group in groupby(examples, lambda example: example.words is None):
        rest = iter(alike := list(group))
        for texts in split_into_buffers(texts_of(alike)):
            yield list(islice(rest, len(texts)))
