"""From words with one tag each to text with spans."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from batchner.errors import UsageError
from batchner.learn.gold.examples import Example, Span
from batchner.ragged import mask_of, offsets_of, run_ends
from batchner.tags import TagSet, possible_schemes
from batchner.text.classes import UNSPACED, classes_of

_PREFIXED = re.compile(r"([BIESLUM])(?:[-_](\S.*))?|([bieslum])-(\S.*)")
_SUFFIXED = re.compile(r"(\S.*)[-_]([BIESLUM])")
_OUTSIDE = ("O", "o", "0")
# What tables hold for "no value".
_BLANKS = ("_", "-", "*")
_NO_ENTITY = (*_OUTSIDE, *_BLANKS)
_TYPE_NAME = re.compile(r"[^\s()=|*]*[^\W\d_][^=|*]*")
_MOST_TYPES = 100
# Those of Universal Dependencies and the commoner ones of the Penn Treebank.
_PART_OF_SPEECH = re.compile(
    "ADJ|ADP|ADV|AUX|[CS]?CONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SYM|VERB"
    "|CC|CD|W?DT|IN|JJ[RS]?|MD|NNP?S?|PRP.?|RB[RS]?|TO|VB[DGNPZ]?"
)
_SENTENCE_ENDS = (".", "?", "!", "。")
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
    return value in _OUTSIDE or bool(_PREFIXED.fullmatch(value) or _SUFFIXED.fullmatch(value))


def are_tags(column: Counter[str]) -> bool:
    """Whether values show themselves to be entity tags, by their prefixes or by many O."""
    cells = Counter({cell: count for cell, count in column.items() if cell not in _BLANKS})
    if set(cells) <= {"0"} or any(cell.isdecimal() and cell != "0" for cell in cells):
        return False
    # A lone letter such as S is a part of speech as often as it is a tag.
    certain = sum(n for cell, n in cells.items() if cell in _OUTSIDE or (cell[1:] and is_tag(cell)))
    if all(map(is_tag, cells)):
        # Lone letters with no word outside them cut a text into words or phrases.
        return bool(certain) or cells != column
    has_many_outside = 4 * (cells["O"] + cells["0"]) >= cells.total()
    return 2 * certain >= cells.total() or has_many_outside


def could_be_types(labels: Sequence[str], words: Sequence[str]) -> bool:
    """Bare types may have few O, as in addresses. Words, numbers and grammar are ruled out."""
    pairs = [pair for pair in zip(labels, words, strict=True) if pair[0] not in _NO_ENTITY]
    kinds = {label for label, _ in pairs}
    if all(map(is_tag, kinds)) or not all(map(_TYPE_NAME.fullmatch, kinds)):
        return False
    if len(kinds) > min(_MOST_TYPES, len(set(words))):
        return False
    # Grammar has a label that only the full stop gets.
    if kinds != {label for label, word in pairs if word not in _SENTENCE_ENDS}:
        return False
    return 2 * sum(_is_grammar(label, word) for label, word in pairs) <= len(pairs)


def _is_grammar(label: str, word: str) -> bool:
    """A part of speech, or a lemma, which mostly begins as its word does."""
    return bool(_PART_OF_SPEECH.fullmatch(label)) or label[:2].lower() == word[:2].lower()


def entity_words(column: Counter[str]) -> int:
    return sum(count for tag, count in column.items() if tag not in _NO_ENTITY)


def runs_of_types(tags: Sequence[str]) -> set[Span]:
    """The runs of words of one type: enough to compare columns, whatever their schemes."""
    types = {
        tag: _standard_spelling(tag)[2:] if is_tag(tag) else tag
        for tag in set(tags) - set(_NO_ENTITY)
    }
    runs, start = set(), 0
    for label, run in groupby(map(types.get, tags)):
        end = start + len(list(run))
        if label is not None:
            runs.add(Span(start, end, label))
        start = end
    return runs


def examples_of(sentences: Sequence[Sentence], strict: bool = False) -> Iterator[Example]:
    """Spans are read as conlleval reads them, which suits every scheme."""
    words = Counter(word for sentence in sentences for word in sentence.words)
    by_character = _are_characters(words)
    # Characters that include the spaces are a text as it was written, and not its words.
    is_raw_text = by_character and " " in words
    for sentence, runs in zip(sentences, _word_runs(sentences, strict), strict=True):
        text, bounds = _lay_out(sentence, by_character)
        spans = []
        for first, end, label in runs:
            if inked := [(start, stop) for start, stop in bounds[first:end] if start < stop]:
                spans.append(Span(inked[0][0], inked[-1][1], label))
        if kept := tuple((start, end) for start, end in bounds if start < end):
            given = None if is_raw_text else kept
            yield Example(text, tuple(spans), sentence.place, given, sentence.document)


def _are_characters(words: Counter[str]) -> bool:
    """Korean and Chinese gold is often tagged character by character."""
    single = sum(count for word, count in words.items() if _is_character(word))
    return single > 0.9 * words.total() and (" " in words or not "".join(words).isascii())


def _is_character(word: str) -> bool:
    return len(unicodedata.normalize("NFC", word)) == 1


def _word_runs(sentences: Sequence[Sentence], strict: bool) -> list[list[Span]]:
    """Each sentence's entities, counted in words."""
    counts = Counter(tag for sentence in sentences for tag in sentence.tags)
    _check_tags(counts, sentences)
    names = sorted({*counts, "O"})
    # The spare label settles that S-PER has a prefix even where no entity has two words.
    labels = [*map(_standard_spelling, names), "B-spare"]
    tags = TagSet(labels, possible_schemes(labels)[0])
    ids = {name: index for index, name in enumerate(names)}
    path = np.array([ids[tag] for sentence in sentences for tag in sentence.tags], np.int64)
    offsets = offsets_of(np.array([len(sentence.tags) for sentence in sentences], np.int64))
    starts_sentence = mask_of(offsets, len(path))
    firsts = np.flatnonzero(tags.span_starts(path, starts_sentence))
    ends = run_ends(firsts, len(path))

    runs: list[list[Span]] = [[] for _ in sentences]
    named = tags.is_entity[path[firsts]]
    if strict and not _is_iob1(path, starts_sentence, tags):
        named &= ~tags.continues[path[firsts]]
        named &= (tags.scheme == "iob2") | ~tags.stays_open[path[ends - 1]]
    for first, end in zip(firsts[named].tolist(), ends[named].tolist(), strict=True):
        owner = int(np.searchsorted(offsets, first, "right")) - 1
        origin, label = int(offsets[owner]), tags.types[tags.type_of[path[first]]]
        runs[owner].append(Span(first - origin, end - origin, label))
    return runs


def _is_iob1(path: np.ndarray, starts_sentence: np.ndarray, tags: TagSet) -> bool:
    """There I- opens an entity, and B- only parts two neighbours of one type."""
    kinds = tags.type_of[path]
    follows_its_type = (kinds == np.roll(kinds, 1)) & ~starts_sentence
    begins = tags.is_entity[path] & ~tags.continues[path]
    opens_inside = tags.continues[path] & ~follows_its_type
    return tags.scheme == "iob2" and opens_inside.any() and follows_its_type[begins].all()


def _has_bare_types(sentences: Sequence[Sentence]) -> bool:
    labels = [tag for sentence in sentences for tag in sentence.tags]
    words = [word for sentence in sentences for word in sentence.words]
    return could_be_types(labels, words)


def _check_tags(counts: Counter[str], sentences: Sequence[Sentence]) -> None:
    """Bare types such as PER are a scheme of their own, but a slip among prefixed tags."""
    if entity_words(counts) and not (are_tags(counts) or _has_bare_types(sentences)):
        commonest = ", ".join(repr(tag) for tag, _ in counts.most_common(5))
        raise UsageError(
            f"{sentences[0].place}: the labels ({commonest}) are not entity tags such as O and "
            "B-PER. Name the column of tags with --label-column."
        )
    has_prefixes = any(name.upper().startswith(("B-", "I-", "B_", "I_")) for name in counts)
    others = {name for name in counts if not is_tag(name) and name not in _BLANKS}
    wrong = others if has_prefixes else others & {""}
    for sentence in sentences if wrong else ():
        for word, tag in zip(sentence.words, sentence.tags, strict=True):
            if tag in wrong:
                raise UsageError(
                    f"{sentence.place}: the word {word!r} has the tag {tag!r}. "
                    "Write O, or a prefix and a type as in B-PER."
                )


def _standard_spelling(tag: str) -> str:
    if match := _PREFIXED.fullmatch(tag):
        prefix, name = match[1] or match[3], match[2] or match[4]
    elif match := _SUFFIXED.fullmatch(tag):
        name, prefix = match.groups()
    else:
        return "O" if tag in _BLANKS else tag
    prefix = prefix.upper().replace("M", "I")
    return f"{prefix}-{name}" if name else prefix


def _lay_out(sentence: Sentence, by_character: bool) -> tuple[str, list[tuple[int, int]]]:
    """The text, and each word's start and end in it. White space makes an empty word."""
    words = [word.strip() for word in sentence.words]
    if sentence.text and (bounds := _find_in(sentence.text, words)) is not None:
        return sentence.text, bounds
    # Words are spaced as people write them, since that is the text a model will meet.
    text, bounds, previous = "", [], ""
    for given, word in zip(sentence.words, words, strict=True):
        is_next_character = by_character and any(map(_is_character, (previous, word)))
        if word and previous and not is_next_character and _is_spaced(previous, word):
            text += " "
        bounds.append((len(text), len(text) + len(word)))
        written = given if by_character and not word else word
        text += written
        previous = written or previous
    return text, bounds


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


def _is_spaced(left: str, right: str) -> bool:
    if left in _CLINGS_RIGHT or _CLINGS_LEFT.fullmatch(right):
        return False
    if (seam := left[-1] + right[0]).isascii():
        return True
    unspaced = classes_of(np.array([ord(character) for character in seam])) == UNSPACED
    return not (unspaced.all() or _WIDE_PUNCTUATION.search(seam))
