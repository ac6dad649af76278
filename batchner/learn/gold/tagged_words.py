"""From words with one tag each to text with spans."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from batchner.errors import UsageError
from batchner.learn.gold.examples import Example, Span
from batchner.ragged import mask_of, offsets_of, run_ends
from batchner.tags import TagSet, possible_schemes
from batchner.text.characters import UNSPACED, classes_of

_PREFIXED = re.compile(r"([BIESLUM])(?:[-_](\S.*))?|([bieslum])-(\S.*)")
_SUFFIXED = re.compile(r"(\S.*)[-_]([BIESLUM])")
_OUTSIDE = ("O", "o", "0")
# What tables hold for "no value".
_BLANKS = ("_", "-", "*")
_NO_ENTITY = (*_OUTSIDE, *_BLANKS)
_TYPE_NAME = re.compile(r"[^\s()=|*]*[^\W\d_][^=|*]*")
_MOST_TYPES = 100
# A column of parts of speech or of dependencies has one of these.
_GRAMMAR = frozenset({"NN", "NNP", "VBD", "NOUN", "PROPN", "VERB", "PUNCT", "nsubj", "punct"})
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


def is_sure_tag(value: str) -> bool:
    """A lone I, S or 0 is as often a word, a part of speech or a number."""
    return value in ("O", "o") or (len(value) > 1 and is_tag(value))


def are_tags(column: Sequence[str]) -> bool:
    """Whether most values are O, or a prefix and a type. The others are then slips."""
    cells = Counter(cell for cell in column if cell not in _BLANKS)
    if set(cells) <= {"0"} or any(cell.isdecimal() and cell != "0" for cell in cells):
        return False
    sure = sum(count for cell, count in cells.items() if is_sure_tag(cell) or cell == "0")
    if all(map(is_tag, cells)):
        # B, I and E with no word outside them cut a text into words or phrases.
        return sure > 0 or cells.total() < len(column)
    return 2 * sure >= cells.total()


def are_bare_types(column: Sequence[str], words: Sequence[str]) -> bool:
    """A few names such as STREET, which are not grammar and mostly not the words over again."""
    names = set(column) - set(_NO_ENTITY)
    if all(map(is_tag, names)) or len(names) > _MOST_TYPES or names & _GRAMMAR:
        return False
    copies = sum(name.lower() == word.lower() for name, word in zip(column, words, strict=True))
    return all(map(_TYPE_NAME.fullmatch, names)) and 2 * copies <= len(words)


def entity_words(column: Iterable[str]) -> int:
    return sum(tag not in _NO_ENTITY for tag in column)


def are_rivals(main: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two columns of tags disagree. Other types, or nested entities, are a second layer."""
    these, those = ([_type_of(tag) for tag in column] for column in (main, other))
    if these == those or not any(set(these) & set(those)):
        return False
    nested = [this not in ("", that) for this, that in zip(these, those, strict=False) if that]
    return 2 * sum(nested) < len(nested)


def _type_of(tag: str) -> str:
    return "" if tag in _NO_ENTITY else _standard_spelling(tag)[2:] if is_tag(tag) else tag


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
    written = [tag for sentence in sentences for tag in sentence.tags]
    _check_tags(written, sentences)
    names = sorted({*written, "O"})
    # The spare label settles that S-PER has a prefix even where no entity has two words.
    labels = [*map(_standard_spelling, names), "B-spare"]
    tags = TagSet(labels, possible_schemes(labels)[0])
    ids = {name: index for index, name in enumerate(names)}
    path = np.array([ids[tag] for tag in written], np.int64)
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


def _check_tags(tags: Sequence[str], sentences: Sequence[Sentence]) -> None:
    """Bare types such as PER are a scheme of their own, but a slip among prefixed tags."""
    words = [word for sentence in sentences for word in sentence.words]
    if entity_words(tags) and not (are_tags(tags) or are_bare_types(tags, words)):
        commonest = ", ".join(repr(tag) for tag, _ in Counter(tags).most_common(5))
        raise UsageError(
            f"{sentences[0].place}: the labels ({commonest}) are not entity tags such as O and "
            "B-PER. Name the column of tags with --label-column."
        )
    names = set(tags)
    has_prefixes = any(name.upper().startswith(("B-", "I-", "B_", "I_")) for name in names)
    others = {name for name in names if not is_tag(name) and name not in _BLANKS}
    wrong = others if has_prefixes else others & {""}
    for sentence in sentences:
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
