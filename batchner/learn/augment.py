"""More examples than the gold has: its names in other places, and text that a model labels."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from batchner.annotator.annotator import Annotator
from batchner.learn.gold.examples import Example, Span

_SWAPPED_SHARE = 0.5
# Of a model's own entities, the least sure are not spread to other texts.
_DOUBTED_SHARE = 0.3
_VOTES_OF_GOLD = 5
_CHARACTERS_IN_ALL_PASSES, _MOST_PASSES = 300_000, 3
_GOLD_ONLY_SHARE = 0.2


def mentions_in(examples: Iterable[Example]) -> Iterator[tuple[str, str]]:
    """The text and the type of each entity."""
    return ((each.text[start:end], label) for each in examples for start, end, label in each.spans)


def with_names_swapped(
    epochs: Iterable[Sequence[Example]], mentions: Iterable[tuple[str, str]], seed: int
) -> Iterator[list[Example]]:
    """So that a model learns a type from the words around a name, and not just its few names."""
    rng, names = random.Random(seed), defaultdict(list)
    for name, label in sorted(set(mentions)):
        names[label].append(name)

    def swapped(example: Example) -> Example:
        text, spans, position = "", [], 0
        for start, end, label in example.spans:
            is_swapped = rng.random() < _SWAPPED_SHARE
            name = rng.choice(names[label]) if is_swapped else example.text[start:end]
            text += example.text[position:start]
            spans.append(Span(len(text), len(text) + len(name), label))
            text += name
            position = end
        return Example(text + example.text[position:], tuple(spans), example.place)

    return (list(map(swapped, epoch)) for epoch in epochs)


def label_with(
    annotator: Annotator, texts: Sequence[str], gold: Sequence[Example]
) -> tuple[list[Example], list[tuple[str, str]]]:
    """The texts as examples, and the surer of their mentions.

    Each name gets its commonest type, which makes the labels better than the model that gave them.
    """
    found = annotator.annotate(texts).to_pylist()
    entities = [entity for each in found for entity in each]
    votes: Mapping[str, Counter[str]] = defaultdict(Counter)
    for name, label in mentions_in(gold):
        votes[name.casefold()][label] += _VOTES_OF_GOLD
    for entity in entities:
        votes[entity["text"].casefold()][entity["label"]] += 1
    for entity in entities:
        [(entity["label"], _)] = votes[entity["text"].casefold()].most_common(1)

    examples = [
        Example(text, tuple(Span(e["start"], e["end"], e["label"]) for e in each), "--unlabelled")
        for text, each in zip(texts, found, strict=True)
    ]
    doubted = np.quantile([entity["score"] for entity in entities] or 0, _DOUBTED_SHARE)
    sure = [(entity["text"], entity["label"]) for entity in entities if entity["score"] >= doubted]
    return examples, sure


def mixed_epochs(
    gold: Sequence[Example], labelled: Sequence[Example], count: int, seed: int
) -> list[list[Example]]:
    """Each has all of the gold. The last have nothing else, so that it has the last word."""
    size = sum(len(example.text) for example in labelled)
    passes = min(max(round(_CHARACTERS_IN_ALL_PASSES / size), 1), _MOST_PASSES)
    rng = random.Random(seed)
    dealt = [each for _ in range(passes) for each in rng.sample(labelled, len(labelled))]
    mixed = count - int(_GOLD_ONLY_SHARE * count)
    edges = np.linspace(0, len(dealt), mixed + 1).round().astype(int)
    epochs = [[*gold, *dealt[first:end]] for first, end in pairwise(edges)]
    return epochs + [list(gold)] * (count - mixed)
