"""Ordinary words, which are no names, and which a model need not read far from any other word."""

import re
from functools import cache, lru_cache
from importlib.resources import files

import numpy as np

from batchner.finders.names import TITLES
from batchner.ragged import mask_of, ranges, runs_of
from batchner.text.characters import SPACE, Characters

#: The words that a model reads on either side of one that is not ordinary.
_CONTEXT = 4
#: To leave out fewer words would spoil a sentence and save little.
_FEWEST_SKIPPED = 4
#: In characters. A short text has no context to spare.
_SHORTEST_SKIMMED = 500
#: These are no names even with a capital.
_OPENING_WORDS = (
    "a after all also and as at because before but for he her his however i if in it its my no not "
    "of on our please she since so some that the their then there these they this those to we what "
    "when where which while who why with yes you your"
)
_OPENERS = frozenset(_OPENING_WORDS.split())
#: These may announce a name, an address or a date that is all in ordinary words.
_ANNOUNCING_WORDS = (
    "name names named called doctor nurse sister brother wife husband son daughter mother father "
    "live lives living address street road lane avenue drive square born birthday password "
    "zero two three four five six seven eight nine ten eleven twelve"
)
_ANNOUNCERS = frozenset(_ANNOUNCING_WORDS.split())
_ENDINGS = re.compile("(?:s|ed|ing|ly)$")
_CONTRACTION = re.compile("(?:['’](?:s|m|d|re|ve|ll)|n['’]t)$")


@cache
def ordinary_words() -> dict[str, bool]:
    """Words that are common in lower case, and whether each is a usual given name too."""
    lines = files(__package__).joinpath("ordinary_words.txt").read_text("utf-8").splitlines()
    words = (word for line in lines if line[0] != "#" for word in line.split())
    return {word.lower(): word.istitle() for word in words}


def is_no_name(word: str) -> bool:
    """As it is written: "stone" is none, but "Stone" and "mark" may be."""
    if len(word) < 3:
        return word.isalpha() and word.islower() and word.isascii() and word not in TITLES
    words = ordinary_words()
    forms = (word, _ENDINGS.sub("", word), _ENDINGS.sub("ing", word))
    return next((not words[form] for form in forms if form in words), False)


def is_skimmed(characters: Characters) -> np.ndarray:
    """Whether each character is in the middle of a long run of ordinary words."""
    starts, ends = runs_of(characters.classes != SPACE)
    words = characters.slices(starts, ends).dictionary_encode()
    is_plain = np.array(list(map(_is_plain, words.dictionary.to_pylist())), bool)
    odd = np.flatnonzero(~is_plain[words.indices.to_numpy()])

    # What a model reads of a text must not depend on the texts beside it.
    firsts = np.searchsorted(starts, characters.text_offsets)
    texts = characters.text_at(starts)
    near = np.maximum(odd - _CONTEXT, firsts[texts[odd]])
    lengths = np.minimum(odd + _CONTEXT + 1, firsts[texts[odd] + 1]) - near
    is_long = np.diff(characters.text_offsets) > _SHORTEST_SKIMMED
    is_far = ~mask_of(ranges(near, lengths), len(starts)) & is_long[texts]
    runs = np.cumsum(~is_far | mask_of(firsts, len(starts)))
    is_skipped = is_far & (np.bincount(runs, is_far)[runs] >= _FEWEST_SKIPPED)

    next_starts = np.append(starts[1:], len(characters.code_points))
    stops = np.minimum(next_starts, characters.text_offsets[texts + 1] - 1)
    skipped = ranges(starts[is_skipped], (stops - starts)[is_skipped])
    return mask_of(skipped, len(characters.code_points))


@lru_cache(maxsize=1 << 16)
def _is_plain(chunk: str) -> bool:
    """`chunk` is what stands between two spaces."""
    word = _CONTRACTION.sub("", chunk.strip("\"'“”‘’().,;!?*>-–—"))
    if word in _ANNOUNCERS:
        return False
    return word.lower() in _OPENERS or not word or all(map(is_no_name, word.split("-")))
