"""Where the layout of a text parts its words, and where its sentences begin."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.ragged import mask_of, run_ends, runs_of, union
from batchner.text.characters import CAPITAL, DIGIT, LETTER, SPACE, SYMBOL, UNSPACED, Characters

#: What ends a sentence before a space, and what ends one even without a space.
STOPS, UNSPACED_STOPS = ".!?…؟।", "。！？"
_LINE_ENDS = "\n\r\x85\u2028"
_SEPARATORS = "\t\v\f\u2029"
_BULLETS = "-*+•·‣◦▪–"
# Running text is rarely wrapped wider. A longer line is a link, or was never wrapped.
_WIDEST_WRAP = 80
# Type of uneven width fills its lines unevenly, counted in characters.
_LEAST_FILL = 0.6
_FEWEST_WORDS = 3
_FEWEST_ITEMS = 3
_LONG_LINE = 40

_CLOSERS = "\"')]”’»」』）"
_MOST_CLOSERS = 2
_ABBREVIATIONS = (
    "apr aug bros bzw ca capt cf co col corp dec dr etc feb ft gen gov hon inc jan jr lt ltd mr "
    "mrs ms mt nov nr oct prof rep rev sen sept sgt sr st ste vs"
)
_LONGEST_ABBREVIATION = 4


@dataclass(frozen=True)
class _Chunks:
    """What stands between white space. Gap `i` is the white space before chunk `i`."""

    starts: np.ndarray
    ends: np.ndarray


def find_breaks(
    characters: Characters, lists: bool = True, is_page: np.ndarray | None = None
) -> np.ndarray:
    """The positions at which the white space of a break begins.

    `is_page` marks the texts that are HTML, in which a single line end is only a space.
    """
    code_points, classes = characters.code_points, characters.classes
    spaces = np.flatnonzero((classes == SPACE) & (code_points != ord(" ")))
    # Windows makes "\r\r\n" of a "\r\n" that is written as text.
    after = spaces + 1 + characters.is_one_of(spaces + 1, "\r")
    is_crlf = characters.is_one_of(spaces, "\r") & characters.is_one_of(after, "\n")
    line_ends = spaces[characters.is_one_of(spaces, _LINE_ENDS) & ~is_crlf]
    separators = spaces[characters.is_one_of(spaces, _SEPARATORS)]
    if not len(line_ends) + len(separators):
        return line_ends

    chunks = _Chunks(*runs_of(classes != SPACE))
    count = len(chunks.starts)
    lines_ended = np.bincount(np.searchsorted(chunks.starts, line_ends), minlength=count)[:count]
    opens_text = mask_of(np.searchsorted(chunks.starts, characters.text_offsets), count)
    is_break = (lines_ended > 1) | mask_of(np.searchsorted(chunks.starts, separators), count)
    opens_paragraph = opens_text | (lines_ended > 1)
    opens_line = opens_text | (lines_ended > 0)
    if lists and (opens_line != opens_paragraph).any():
        firsts = np.flatnonzero(opens_line)
        is_wrapped = _continues_line(characters, chunks, firsts, opens_paragraph[firsts])
        is_break[firsts[~is_wrapped]] = True
    if is_page is not None and is_page.any():
        wrapped = np.flatnonzero(lines_ended == 1)
        texts = characters.text_at(chunks.starts[wrapped])
        is_break[wrapped[is_page[texts]]] = False
    return chunks.ends[np.flatnonzero(is_break & ~opens_text) - 1]


def _continues_line(
    characters: Characters,
    chunks: _Chunks,
    firsts: np.ndarray,
    opens_paragraph: np.ndarray,
) -> np.ndarray:
    """For each line, given by its first chunk: whether it follows a full line of running text."""
    classes = characters.classes
    stops = run_ends(firsts, len(chunks.starts))
    widths = chunks.ends[stops - 1] - chunks.starts[firsts]
    first_widths = chunks.ends[firsts] - chunks.starts[firsts]
    paragraphs = np.flatnonzero(opens_paragraph)
    paragraph_of = np.cumsum(opens_paragraph) - 1
    line_counts = run_ends(paragraphs, len(firsts)) - paragraphs
    is_prose = _is_prose(characters, chunks, firsts[paragraphs], line_counts)

    widest = np.maximum.reduceat(widths, paragraphs)[paragraph_of]
    unwrapped_width = np.roll(widths, 1) + 1 + first_widths
    usual_width = np.maximum(np.minimum(widest, _WIDEST_WRAP), widths)
    has_words = np.roll(stops - firsts, 1) >= _FEWEST_WORDS
    is_nearly_full = has_words & (unwrapped_width > _LEAST_FILL * usual_width)
    is_full = (unwrapped_width > widest) | is_nearly_full

    starts = chunks.starts[firsts]
    # Few items of a list are long, and few lines of prose in a row open with a capital.
    is_unspaced = classes[starts] == UNSPACED
    is_long = np.roll(widths * np.where(is_unspaced, 3, 1), 1) >= _LONG_LINE
    all_capitalised = np.logical_and.reduceat(classes[starts] == CAPITAL, paragraphs)
    is_prose &= ~(all_capitalised & (line_counts >= _FEWEST_ITEMS))
    is_running = is_prose[paragraph_of] | is_long
    is_bullet = (first_widths == 1) & characters.is_one_of(starts, _BULLETS)
    is_numbered = (first_widths <= 3) & (classes[starts] == DIGIT)
    is_numbered &= characters.is_one_of(chunks.ends[firsts] - 1, ".)")
    return is_running & is_full & ~is_bullet & ~is_numbered


def _is_prose(
    characters: Characters,
    chunks: _Chunks,
    firsts: np.ndarray,
    line_counts: np.ndarray,
) -> np.ndarray:
    """For each paragraph: whether it has more words that are not names than a list would."""
    initials, seconds = characters.classes[chunks.starts], characters.classes[chunks.starts + 1]
    is_in_capitals = (initials == CAPITAL) & (seconds == CAPITAL)
    is_plain = (initials == LETTER) | (initials == UNSPACED) | is_in_capitals
    ends_sentence = characters.is_one_of(chunks.ends - 1, STOPS + UNSPACED_STOPS + '"”')
    # Not so "F." and "Inc."
    ends_sentence &= is_plain | (chunks.ends - chunks.starts > 4)
    word_counts = run_ends(firsts, len(initials)) - firsts
    plain_share = np.add.reduceat(is_plain, firsts, dtype=np.int64) / word_counts
    has_sentence = np.logical_or.reduceat(ends_sentence, firsts)
    has_words = word_counts >= _FEWEST_WORDS * line_counts
    return np.where(has_sentence, plain_share >= 1 / 4, (plain_share >= 1 / 2) & has_words)


def sentence_starts(characters: Characters, breaks: np.ndarray | None = None) -> np.ndarray:
    """Sorted positions, each text's start among them. A sentence begins with the space before it.

    No capital is needed after a stop, so that text in lower case has sentences too.
    """
    if breaks is None:
        breaks = find_breaks(characters)
    classes = characters.classes
    symbols = np.flatnonzero(classes == SYMBOL)
    stops = symbols[characters.is_one_of(symbols, STOPS + UNSPACED_STOPS)]
    ends = stops + 1
    for _ in range(_MOST_CLOSERS):
        ends += characters.is_one_of(ends, _CLOSERS)

    # As in: "Why?" she asked.
    goes_on = (ends > stops + 1) & (classes.take(ends + 1, mode="clip") == LETTER)
    is_spaced = (classes[ends] == SPACE) & ~goes_on
    is_unspaced = characters.is_one_of(stops, UNSPACED_STOPS)
    is_unspaced &= ~characters.is_one_of(ends, UNSPACED_STOPS)
    is_end = (is_spaced | is_unspaced) & ~_abbreviates(characters, stops)

    texts = characters.text_offsets
    found = np.concatenate([ends[is_end], breaks])
    # Nothing begins at a text's closing character.
    closes_text = mask_of(texts[1:] - 1, len(classes))
    return union(found[~closes_text[found]], texts[:-1])


def _abbreviates(characters: Characters, stops: np.ndarray) -> np.ndarray:
    """Whether each stop closes an initial, an ordinal number or a common abbreviation."""
    classes, starts = characters.classes, stops.copy()
    for _ in range(_LONGEST_ABBREVIATION + 1):
        starts -= classes[starts - 1] >= LETTER
    words = pc.ascii_lower(characters.slices(starts, stops))
    is_listed = pc.is_in(words, pa.array(_ABBREVIATIONS.split(), words.type))
    lengths = stops - starts
    is_short = (lengths == 1) | ((lengths == 2) & (classes[starts] == DIGIT))
    is_clitic = characters.is_one_of(starts - 1, "'’")
    abbreviates = (is_short & ~is_clitic) | is_listed.to_numpy(zero_copy_only=False)
    return abbreviates & characters.is_one_of(stops, ".")
