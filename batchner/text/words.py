"""Word boundaries, taken from the text so that they are the same under every tokenizer."""

from dataclasses import dataclass

import numpy as np

from batchner.ragged import mask_of
from batchner.text.characters import (
    CAPITAL,
    DIGIT,
    END_OF_TEXT,
    FLAG,
    INVISIBLE,
    LETTER,
    MARK,
    SPACE,
    UNSPACED,
    ZERO_WIDTH_JOINER,
    Characters,
    classes_of,
    is_hangul,
)

# What may begin at a character, weakest first. A JOINT follows punctuation inside a word.
NOTHING, SUBWORD, JOINT, WORD = range(4)

_APOSTROPHES = "'’"
HYPHENS = "-‐‑"
#: The punctuation that stays inside a word under each rule, when between letters or digits.
WORD_RULES = {
    "compound": ".&_" + _APOSTROPHES + HYPHENS,
    "unhyphenated": ".&_" + _APOSTROPHES,
    "plain": "",
    # Also tokenizes each character of Korean and of unspaced scripts alone.
    "characters": "",
    # For addresses, links and dates. Also keeps the "://" of a link, and the + of a number.
    "spaced": ".&_@/:+?=%#~" + _APOSTROPHES + HYPHENS,
    # Endings may come off a name: also at each character of Korean.
    "stems": ".&_" + HYPHENS,
}
DEFAULT_WORD_RULE = "compound"
_DIGIT_JOINERS = ",:"
_CLITICS = ("s", "d", "m", "ll", "re", "ve")
# Words that keep their full stop, as initials do. Alone, it would break up "St. Louis".
_ABBREVIATIONS = ("Bros", "Co", "Corp", "Dr", "Ft", "Inc", "Jr", "Ltd", "Mt", "Sr", "St", "Ste")


@dataclass(frozen=True)
class Words:
    """The stretches to tokenize one by one: words, or whole runs in scripts without spaces."""

    starts: np.ndarray
    ends: np.ndarray
    #: For each character, the strongest thing that begins there.
    boundaries: np.ndarray

    @classmethod
    def given(cls, characters: Characters, starts: np.ndarray, ends: np.ndarray) -> "Words":
        """Words that the caller has split already."""
        boundaries = np.where(characters.classes == MARK, NOTHING, SUBWORD)
        boundaries[starts] = WORD
        return cls(starts, ends, boundaries.astype(np.uint8))

    def trimmed(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Stretches without the white space at their edges. A blank one ends before it starts."""
        next_starts = np.append(self.starts, len(self.boundaries))
        last_ends = np.append(0, self.ends)
        return (
            np.maximum(starts, next_starts[np.searchsorted(self.ends, starts, "right")]),
            np.minimum(ends, last_ends[np.searchsorted(self.starts, ends)]),
        )


def find_words(characters: Characters, rule: str = DEFAULT_WORD_RULE) -> Words:
    code_points = characters.code_points
    classes = characters.classes.copy()
    attached = _attach_marks(code_points, classes)

    alphanumeric = classes >= LETTER
    # Whether each character belongs with the one before it.
    glued = attached.copy()
    glued[1:] |= alphanumeric[1:] & alphanumeric[:-1]
    glued[1:] |= (classes[1:] == classes[:-1]) & (classes[1:] >= FLAG)
    if rule == "characters":
        stands_alone = (classes == UNSPACED) | is_hangul(code_points)
        glued &= attached | ~(stands_alone | np.roll(stands_alone, 1))
    flags = _flag_starts(code_points, classes)
    glued[flags] = attached[flags]
    joints = _glue_punctuation(characters, classes, WORD_RULES[rule], glued)
    if rule == "spaced":
        glued[_address_openings(characters, classes)] = True
    if "." in WORD_RULES[rule]:
        glued[_abbreviation_stops(code_points, classes, glued)] = True

    inked = classes != SPACE
    starts = np.flatnonzero(inked & ~glued)
    ends = np.flatnonzero(inked[:-1] & ~glued[1:]) + 1

    boundaries = np.full(len(classes), SUBWORD, np.uint8)
    if rule == "spaced":
        # An address is never split: only its first token has been taught a tag.
        in_address = joints[characters.is_one_of(joints - 1, "@/")]
        owners = np.searchsorted(starts, joints)
        joints = joints[~np.isin(owners, np.searchsorted(starts, in_address))]
    boundaries[joints] = JOINT
    boundaries[classes == UNSPACED] = WORD
    if rule == "stems":
        boundaries[is_hangul(code_points)] = WORD
    boundaries[attached] = NOTHING
    boundaries[starts] = WORD
    return Words(starts, ends, boundaries)


def _attach_marks(code_points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Give accents and invisible characters the class of their base; say where they are."""
    found = np.flatnonzero((classes == MARK) | (classes == INVISIBLE))
    if not len(found):
        return np.zeros(len(classes), bool)
    breaks = np.diff(found) > 1
    run = np.append(0, np.cumsum(breaks))
    base = classes[found[np.append(True, breaks)] - 1][run]
    following = classes[found[np.append(breaks, True)] + 1][run]
    # A soft hyphen or direction mark counts only inside a word; at its edge it is space.
    inside_word = (base >= UNSPACED) & (following >= UNSPACED)
    classes[found] = np.where((classes[found] == MARK) | inside_word, base, SPACE)
    # A mark with nothing to sit on is space too.
    is_space = np.maximum.accumulate(np.where(classes[found] == SPACE, run, -1)) == run
    classes[found[is_space]] = SPACE
    found = found[~is_space]

    joiners = found[code_points[found] == ZERO_WIDTH_JOINER]
    return mask_of(np.append(found, joiners[classes[joiners + 1] != SPACE] + 1), len(classes))


def _flag_starts(code_points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A flag is two regional indicators, and nothing stands between one flag and the next."""
    found = np.flatnonzero(classes == FLAG)
    halves = found[classes_of(code_points[found]) == FLAG]  # without the marks that they carry
    run_starts = np.maximum.accumulate(np.where(np.diff(halves, prepend=-2) > 1, halves, 0))
    return halves[(halves - run_starts) % 2 == 0]


def _glue_punctuation(
    characters: Characters, classes: np.ndarray, joiners: str, glued: np.ndarray
) -> np.ndarray:
    """Keep inner punctuation in its word. Returns the positions that follow it."""
    is_one_of = characters.is_one_of
    alphanumeric = classes >= LETTER
    inner = np.flatnonzero(alphanumeric[:-2] & ~alphanumeric[1:-1] & alphanumeric[2:]) + 1
    inner = inner[classes[inner] != SPACE]

    apostrophes = inner[is_one_of(inner, _APOSTROPHES)]
    is_clitic = np.zeros(len(apostrophes), bool)
    for clitic in _CLITICS:
        matches = ~alphanumeric.take(apostrophes + len(clitic) + 1, mode="clip")
        for distance, letter in enumerate(clitic, 1):
            matches &= is_one_of(apostrophes + distance, letter + letter.upper())
        is_clitic |= matches
    clitics = apostrophes[is_clitic]
    glued[clitics + 1] = True
    if not joiners:
        return inner[:0]

    in_number = (classes[inner - 1] == DIGIT) & (classes[inner + 1] == DIGIT)
    joins = is_one_of(inner, joiners) | (in_number & is_one_of(inner, _DIGIT_JOINERS))
    joined = np.setdiff1d(inner[joins], clitics, assume_unique=True)
    glued[joined] = glued[joined + 1] = True

    # "U.S." and "Ph.D." keep their last full stop.
    stops = joined[is_one_of(joined, ".") & (classes[joined + 1] != DIGIT)]
    glued[stops[is_one_of(stops + 2, ".")] + 2] = True
    return joined + 1


def _address_openings(characters: Characters, classes: np.ndarray) -> np.ndarray:
    """What belongs with the character before it in "https://a" and in "+4"."""
    colons = np.flatnonzero(characters.code_points == ord(":"))
    opens_link = characters.is_one_of(colons + 1, "/") & characters.is_one_of(colons + 2, "/")
    opens_link &= classes[colons - 1] >= LETTER
    opens_link &= classes.take(colons + 3, mode="clip") >= LETTER
    after_plus = np.flatnonzero(characters.code_points == ord("+")) + 1
    numbers = after_plus[classes[after_plus] == DIGIT]
    return np.append(colons[opens_link, None] + np.arange(4), numbers)


def _abbreviation_stops(
    code_points: np.ndarray, classes: np.ndarray, glued: np.ndarray
) -> np.ndarray:
    stops = np.flatnonzero(code_points == ord("."))
    before_name = (classes[stops + 1] == SPACE) & (classes.take(stops + 2, mode="clip") == CAPITAL)
    before_name &= code_points[stops + 1] != END_OF_TEXT
    keeps_stop = before_name & (classes[stops - 1] == CAPITAL) & ~glued[stops - 1]
    for word in _ABBREVIATIONS:
        matches = ~glued.take(stops - len(word), mode="wrap")
        for distance, letter in enumerate(reversed(word), 1):
            matches &= code_points.take(stops - distance, mode="wrap") == ord(letter)
        keeps_stop |= matches
    return stops[keeps_stop]
