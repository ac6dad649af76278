"""From words with one tag each to text with spans."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from batchner.errors import UsageError
from batchner.learn.gold.examples import Example, Span
from batchner.ragged import mask_of, offsets_of, run_ends
from batchner.tags import TagSet, possible_schemes
from batchner.text.classes import UNSPACED, classes_of

_PREFIXED = re.compile(r"([BIESLUM])(?:[-_](\S.*))?|([bieslum])-(\S.*)")
_CLINGS_LEFT = re.compile(r"[.,;:!?%)\]}”]|[.!?]{2,}|n['’]t|['’](s|d|m|ll|re|ve)", re.IGNORECASE)
_CLINGS_RIGHT = ("(", "[", "{", "$", "„")
_WIDE_PUNCTUATION = re.compile("[\u3001-\u303f\uff01-\uff0f\uff1a-\uff20]")


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]
    place: str
    #: The sentence as it was written, where the file has it.
    text: str | None = None
    document: str | None = None


def is_tag(value: str) -> bool:
    return value in ("O", "o", "0") or bool(_PREFIXED.fullmatch(value))


def examples_of(sentences: Sequence[Sentence]) -> Iterator[Example]:
    """Spans are read as conlleval reads them, which suits every scheme."""
    for sentence, runs in zip(sentences, _word_runs(sentences), strict=True):
        words = [word.strip() for word in sentence.words]
        text = sentence.text or ""
        if (bounds := _find_in(text, words)) is None:
            text, bounds = _join(words)
        spans = []
        for first, end, label in runs:
            if inked := [(start, stop) for start, stop in bounds[first:end] if start < stop]:
                spans.append(Span(inked[0][0], inked[-1][1], label))
        if kept := tuple((start, end) for start, end in bounds if start < end):
            yield Example(text, tuple(spans), sentence.place, kept, sentence.document)


def _word_runs(sentences: Sequence[Sentence]) -> list[list[Span]]:
    """Each sentence's entities, counted in words."""
    names = sorted({tag for sentence in sentences for tag in sentence.tags} | {"O"})
    _check_tags(names, sentences)
    # The spare label settles that S-PER has a prefix even where no entity has two words.
    labels = [*map(_standard_spelling, names), "B-spare"]
    tags = TagSet(labels, possible_schemes(labels)[0])
    ids = {name: index for index, name in enumerate(names)}
    path = np.array([ids[tag] for sentence in sentences for tag in sentence.tags], np.int64)
    offsets = offsets_of(np.array([len(sentence.tags) for sentence in sentences], np.int64))
    firsts = np.flatnonzero(tags.span_starts(path, mask_of(offsets, len(path))))
    ends = run_ends(firsts, len(path))

    runs: list[list[Span]] = [[] for _ in sentences]
    named = tags.is_entity[path[firsts]]
    for first, end in zip(firsts[named].tolist(), ends[named].tolist(), strict=True):
        owner = int(np.searchsorted(offsets, first, "right")) - 1
        origin, label = int(offsets[owner]), tags.types[tags.type_of[path[first]]]
        runs[owner].append(Span(first - origin, end - origin, label))
    return runs


def _check_tags(names: Sequence[str], sentences: Sequence[Sentence]) -> None:
    """Bare types such as PER are a scheme of their own, but a slip among prefixed tags."""
    has_prefixes = any(name.upper().startswith(("B-", "I-", "B_", "I_")) for name in names)
    wrong = {name for name in names if not is_tag(name) and (has_prefixes or not name)}
    for sentence in sentences if wrong else ():
        for word, tag in zip(sentence.words, sentence.tags, strict=True):
            if tag in wrong:
                raise UsageError(
                    f"{sentence.place}: the word {word!r} has the tag {tag!r}. "
                    "Write O, or a prefix and a type as in B-PER."
                )


def _standard_spelling(tag: str) -> str:
    if not (match := _PREFIXED.fullmatch(tag)):
        return tag
    prefix, name = (match[1] or match[3]).upper().replace("M", "I"), match[2] or match[4]
    return f"{prefix}-{name}" if name else prefix


def _find_in(text: str, words: Sequence[str]) -> list[tuple[int, int]] | None:
    """Where the words lie, unless they are not the text: "zum" may be listed as "zu", "dem"."""
    bounds, position = [], 0
    for word in words:
        start = text.find(word, position)
        if start < 0 or text[position:start].strip():
            return None
        position = start + len(word)
        bounds.append((start, position))
    return None if text[position:].strip() else bounds


def _join(words: Sequence[str]) -> tuple[str, list[tuple[int, int]]]:
    """Space the words as people write them, since that is the text a model will meet."""
    text, bounds, previous = "", [], ""
    for word in words:
        if word and previous and _is_spaced(previous, word):
            text += " "
        bounds.append((len(text), len(text) + len(word)))
        text += word
        previous = word or previous
    return text, bounds


def _is_spaced(left: str, right: str) -> bool:
    if left in _CLINGS_RIGHT or _CLINGS_LEFT.fullmatch(right):
        return False
    if (seam := left[-1] + right[0]).isascii():
        return True
    unspaced = classes_of(np.array([ord(character) for character in seam])) == UNSPACED
    return not (unspaced.all() or _WIDE_PUNCTUATION.search(seam))
