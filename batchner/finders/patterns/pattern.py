"""A regular expression with its check, and the one way to search with it.

The engine is Arrow's RE2, which never backtracks and makes no Python object for a match.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.ragged import offsets_of
from batchner.text.characters import Characters

SPACE = r"[ \x{A0}\x{2009}\x{202F}]"
DASH = r"[\-\x{2010}-\x{2013}]"

#: No UTF-8 text holds this byte.
_FENCE = b"\xff"


@dataclass(frozen=True)
class Pattern:
    regex: str
    #: Every match holds one of these `Sieve` shapes, and at least so many digits.
    signs: tuple[str, ...]
    digits: int = 0
    #: The part of a match that is the real thing, if any. Without a check, all matches are.
    check: Callable[[str], tuple[int, int] | None] | None = None
    #: A match that one of these joins to a further digit is a piece of some longer number.
    joiners: str = ""
    #: As opposed to a link or an e-mail address, of which an underscore may be part.
    is_number: bool = True


def after_cue(cues: Sequence[str]) -> str:
    """Bare digits could be anything. They count after a word such as "phone" on the same line."""
    alone = "|".join(cues)
    in_camel_case = f"[A-Za-z0-9]*[a-z0-9](?:{alone.title()}|{alone.upper()})"
    fillers = r"(?i:[ \t.]*(?:number|no|nr)|[ \t.]+(?:is|me|us|on|at|to)){0,3}"
    return rf"(?:(?i:{alone})|{in_camel_case}){fillers}(?:{SPACE}|[\t.:：=#\"'*>|]){{1,6}}"


def matches_of(
    regex: str, characters: Characters, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The starts and ends of all matches. Each of the stretches is searched as a text."""
    # Arrow reports only a text's first match, but it replaces them all.
    fenced = pc.replace_substring_regex(
        characters.slices(starts, ends), regex, _FENCE + rb"\0" + _FENCE
    )
    gaps_and_matches = pc.split_pattern(fenced, _FENCE)
    edges = offsets_of(pc.utf8_length(gaps_and_matches.flatten()).to_numpy())
    firsts = gaps_and_matches.offsets.to_numpy()
    stretches = np.repeat(np.arange(len(starts)), np.diff(firsts))
    is_match = (np.arange(len(stretches)) - firsts[stretches]) % 2 == 1
    matches = np.flatnonzero(is_match & (np.diff(edges) > 0))
    shifts = (starts - edges[firsts[:-1]])[stretches[matches]]
    return edges[matches] + shifts, edges[matches + 1] + shifts


def syntax_error(regex: str) -> str | None:
    try:
        pc.replace_substring_regex(pa.array([""]), regex, "")
    except (pa.ArrowInvalid, UnicodeError) as error:
        return str(error)
    return None
