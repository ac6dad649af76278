"""Telling which language a text is in, and which scripts a language is written in."""

import html
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import eldc
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.printable import counted
from batchner.ragged import offsets_of

#: The ISO 639-1 codes of those that can be told.
LANGUAGES = frozenset(eldc.LANGUAGES)
#: ISO 639's code for a text that is long enough to tell, and like none of them.
UNDETERMINED = "und"
#: Before a code, it names the count of the rows in that language that no model is known to read.
UNREAD_IN = "unread:"
#: The count of the rows that no model was given for.
WITHOUT_MODEL = "without_model"

# Languages that are told as a close relative, and other codes for the same language.
_TOLD_AS = {"id": "ms", "nb": "no", "nn": "no", "bs": "hr", "fil": "tl", "iw": "he"}
# By Unicode's names. A language that is not listed is written in Latin letters alone.
_LANGUAGES_OF_SCRIPT = {
    "Arabic": "ar ckb fa ku ps sd ug ur",
    "Armenian": "hy",
    "Bengali": "as bn",
    "Cyrillic": "ba be bg ce cv kk ky mk mn ru sr tg tt uk",
    "Devanagari": "hi mr ne sa",
    "Ethiopic": "am ti",
    "Georgian": "ka",
    "Greek": "el",
    "Gujarati": "gu",
    "Gurmukhi": "pa",
    "Han": "ja yue zh",
    "Hangul": "ko",
    "Hebrew": "he yi",
    "Hiragana": "ja",
    "Kannada": "kn",
    "Katakana": "ja",
    "Khmer": "km",
    "Lao": "lo",
    "Latin": "ku sr",
    "Malayalam": "ml",
    "Myanmar": "my",
    "Oriya": "or",
    "Sinhala": "si",
    "Tamil": "ta",
    "Telugu": "te",
    "Thaana": "dv",
    "Thai": "th",
    "Tibetan": "bo",
}
# In RE2's syntax. \pL would take a millisecond to compile at each call.
_NO_LETTER = r"[^<@#A-Za-z\xc0-\x{1fff}\x{3040}-\x{feff}]"
# Code that is never closed runs to the end, which keeps the time linear.
_MARKUP_OR_DATA = "|".join(
    [
        r"(?is:<script.*?(?:</script>|$)|<style.*?(?:</style>|$)|<!--.*?(?:-->|$))",
        r"</?[A-Za-z!][^<>]*>",
        r"\w*(?:[@#]|://)[!#-;=?-~]+",
        # Too long for a word: a hash, a path or an attachment.
        r"[\w+/=-]{30,}",
        rf"{_NO_LETTER}{{3,}}|\x00",
    ]
)
# A run leaves one space, however many tags and figures it has.
_NOT_PROSE = f"(?:(?:{_MARKUP_OR_DATA}){_NO_LETTER}*)+"
# Of prose in UTF-8, where a letter that says more tends to take more bytes.
_FEWEST_BYTES, _PLENTY_OF_BYTES = 30, 200
_SAMPLE_CHARACTERS = 600
# A list of names has less than this in other words. German, with its nouns, has about half.
_LEAST_COMMON_SHARE = 0.15
# A text goes to an expected language that has this share of the best score: Danish often scores
# a little under Norwegian.
_NEARLY_BEST = 0.9
# Prose in one of the languages scores above this, even where it is full of jargon.
_LEAST_SCORE = 0.6

eldc.init()
# An instance of our own, since the program around us may have settings for the library too.
_DETECTOR = eldc.instance()
_DETECTOR.set_scores(eldc.MAX_SCORES)


@dataclass(frozen=True)
class Guesses:
    """An entry for each text."""

    #: Its language or, if that is not told, the closest expected one in its script; or else "".
    languages: np.ndarray
    is_told: np.ndarray

    @property
    def told(self) -> pa.Array:
        return pa.array(self.languages, pa.string(), mask=~self.is_told)


def languages_of(texts: pa.Array, rows: np.ndarray | None = None) -> pa.Array:
    """The code of each text's language, or null where it is too short to tell."""
    return guess_languages(texts, rows, ()).told


def guess_languages(texts: pa.Array, rows: np.ndarray | None, expected: Iterable[str]) -> Guesses:
    """The texts that have the same number in `rows`, which must be sorted, are judged as one."""
    texts = _unescaped(texts.cast(pa.large_string()).fill_null(""))
    prose = pc.replace_substring_regex(texts, _NOT_PROSE, " ")
    counts = np.ones(len(texts), int) if rows is None else np.unique(rows, return_counts=True)[1]
    if len(counts) < len(texts):
        by_row = pa.LargeListArray.from_arrays(offsets_of(counts), prose)
        prose = pc.binary_join(by_row, pa.scalar(" ", prose.type))

    names: dict[str, str] = {}
    for code in expected:
        names.setdefault(told_as(code), code)
    sizes = pc.binary_length(prose).to_numpy().tolist()
    guesses = [
        _guess(_middle_of(text), size, names)
        for text, size in zip(prose.to_pylist(), sizes, strict=True)
    ]
    languages = np.array([names.get(language, language) for language, _ in guesses], "U3")
    is_told = np.array([is_told for _, is_told in guesses], bool)
    return Guesses(np.repeat(languages, counts), np.repeat(is_told, counts))


def _unescaped(texts: pa.Array) -> pa.Array:
    """A page may spell each of its letters as an escape."""
    has_escapes = pc.match_substring(texts, "&")
    plain = map(html.unescape, texts.filter(has_escapes).to_pylist())
    return pc.replace_with_mask(texts, has_escapes, pa.array(plain, texts.type))


def _middle_of(text: str) -> str:
    """Headers, menus and signatures stand at the ends."""
    start = (len(text) - _SAMPLE_CHARACTERS) // 2
    return text[start : start + _SAMPLE_CHARACTERS] if start > 0 else text


def _guess(sample: str, size: int, expected: Collection[str]) -> tuple[str, bool]:
    is_long = size >= _FEWEST_BYTES
    # Most texts end here, and are spared the scores.
    if (best := _DETECTOR.detect(sample)) in expected:
        return best, is_long
    details = _DETECTOR.detect_details(sample)
    scores = details.scores
    alike = [each for each in expected if not scores or scripts_of(each) & scripts_of(best)]
    closest = max(alike, key=lambda each: scores.get(each, 0), default="")
    if not is_long:
        return closest, False
    if not scores:
        return UNDETERMINED, True
    if scores.get(closest, 0) >= _NEARLY_BEST * scores[best]:
        return closest, True
    # Whether it is Hindi or Marathi, it is nothing that was expected.
    if expected and not alike:
        return best, True
    # Names and codes are the same in any language.
    common = sum(len(word) for word in sample.split() if not word[0].isupper())
    is_prose = common >= _LEAST_COMMON_SHARE * len(sample)
    if details.reliable and (is_prose or sample.isupper()):
        return best, True
    if size < _PLENTY_OF_BYTES or not is_prose:
        return closest, False
    return best if scores[best] >= _LEAST_SCORE else UNDETERMINED, True


def languages_of_words(words: Iterable[str]) -> list[str]:
    """A guess for each word that allows one. Only many of them together say anything."""
    return [language for language in map(_DETECTOR.detect, words) if language in LANGUAGES]


def told_as(code: str) -> str:
    """The code that a text in this language gets. A region or script, as in pt-BR, is dropped."""
    language = re.split("[-_]", code.lower())[0]
    return _TOLD_AS.get(language, language)


@cache
def scripts_of(language: str) -> frozenset[str]:
    listed = [name for name, each in _LANGUAGES_OF_SCRIPT.items() if language in each.split()]
    return frozenset(listed or ["Latin"])


def is_foreign_letter(code_points: np.ndarray, languages: Iterable[str]) -> np.ndarray:
    """Whether each is a letter or a mark of a script that none of the languages is written in."""
    scripts = {"Common", "Inherited"}.union(*map(scripts_of, languages))
    present = np.flatnonzero(np.bincount(code_points))
    spelt = pa.array(list(map(chr, present.tolist())), pa.string())
    own = "".join(rf"\p{{{script}}}" for script in scripts)
    is_foreign = np.zeros(int(code_points.max(initial=0)) + 1, bool)
    is_foreign[present] = pc.match_substring_regex(spelt, rf"[^{own}\pC\pN\pP\pS\pZ]")
    return is_foreign[code_points]


def unread_of(counts: Mapping[str, int]) -> dict[str, int]:
    """Rows by language, the commonest first."""
    unread = [(key, rows) for key, rows in counts.items() if key.startswith(UNREAD_IN) and rows]
    unread.sort(key=lambda pair: (-pair[1], pair[0]))
    return {key.removeprefix(UNREAD_IN): rows for key, rows in unread}


def unread_warning(counts: Mapping[str, int]) -> str | None:
    """From the counts of some texts, of a run, or of an output's footers."""
    if not (unread := unread_of(counts)):
        return None
    listed = [
        f"{rows:,} {'unidentified' if code == UNDETERMINED else code}"
        for code, rows in unread.items()
    ]
    warning = (
        f"No model given is known to read the language of {counted(sum(unread.values()), 'row')} "
        f"({', '.join(listed)})."
    )
    if without_model := counts.get(WITHOUT_MODEL):
        warning += f" {counted(without_model, 'row')} went to no model at all."
    # With no model for the others, they would go unread in their turn.
    named = next((f"--model {code}=MODEL " for code in unread if code != UNDETERMINED), "")
    return f"{warning} Give models by language: {named}--model other=MODEL."
