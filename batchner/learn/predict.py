"""Running an annotator over examples."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby, islice

import numpy as np

from batchner.annotator.annotator import Annotator
from batchner.annotator.texts import split_into_buffers
from batchner.decode.spans import decode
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
    widest = max((each.aggregation for each in decodings), key=lambda name: name != "first")
    progress = Progress(sum(len(example.text) for example in examples), len(examples))

    def work(buffer: list[Example], check: Callable[[], None]) -> Findings:
        layout = Layout.of(buffer)
        size = len(layout.characters.code_points)

        def on_batch(tokens: int, share: float) -> None:
            check()
            progress.advance(share * size, share * len(buffer), tokens)

        words = layout.words(annotator.tagger.word_rule)
        reading = annotator.read(layout.characters, words, widest, on_batch)
        result = Findings([], counts=reading.counts, cut_words=layout.cut_words(words))
        for options in decodings:
            if options.aggregation == "token" and buffer[0].words is not None:
                options = replace(options, aggregation="first")
            tagged, spans = decode(reading.tokens, reading.logits, annotator.tagger.tags, options)
            result.spans.append(layout.spans_by_example(spans))
            result.word_ends = result.word_ends or layout.ends_by_example(tagged)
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
