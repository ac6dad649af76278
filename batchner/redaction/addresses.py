"""Whole postal addresses, from the pieces that models find.

A model often takes the street or the town, and leaves the numbers and words between them. So each
word is given a letter for its role, and addresses are read off those letters: with Oslo found
as a place, "at 12 Elm St, Oslo" is xNCSL, and NCSL is an address.
"""

import re
from itertools import groupby

import numpy as np

from batchner.finders.names import PERSON
from batchner.ragged import ranges
from batchner.text.characters import Characters
from batchner.text.html_edits import html_edits
from batchner.text.spans import Spans

ADDRESS, PLACE, ACCOUNT = "ADDRESS", "LOC", "ACCOUNT"

#: Words of addresses. Those that have other meanings count only with a capital.
_ADDRESS_WORDS = re.compile(
    r"(?i:apt|apartment|suite|street|str|avenue|ave|rd|boulevard|blvd|postbox|postfach"
    r"|rue|calle|avenida|rua|ul|\w*(?:stra(?:ss|ß)e|straat|gasse|gatan|veien|vej))"
    r"|Flat|Unit|Box|St|Road|Lane|Drive|Terrace|Via|[AFD]PO"
)
#: Words that belong to the sentence around an address.
_SENTENCE_WORDS = re.compile(
    r"a|about|after|an|are|as|at|be|before|between|but|by|for|from|had|has|have|i|if|in|is|it|near"
    r"|of|on|or|please|since|than|that|the|then|this|to|until|was|we|were|when|which|with",
    re.IGNORECASE,
)
_TOKEN = re.compile(
    r"""
      \n\s*\n | [^\W\d]+: | (?<=[^\W\d]{4})\.(?=\s)  # a paragraph, a caption or a sentence ends
    | (?P<word>\w+(?:[-'’/]\w+)*)
    | (?P<pause>[.\n])
    | [^\s,\#()\-]
    """,
    re.VERBOSE,
)
_LONGEST_NUMBER = 10

# A: found as an address   L: found as a place   S: an address word   N: a number
# C: another word with a capital   c: the same before a comma, as in "Ann Lee, 4 Elm St"
# w: a word without a capital   &: "and"   .: a pause   x: all else
_GAP = r"""(?:
      \.* (?:[Cc]\.*){0,4}              # names, over line breaks and abbreviations too
    | [Cc]{0,2} w{1,2} [Cc]{0,2} \.?    # a word or two in lower case, within one line
    | (?<=[ALS]) \.? & (?=[ALS])        # two streets that meet
)"""
_CHAIN = re.compile(
    rf"(?:(?<![.C])C{{1,2}}(?=[NS]))? [ALSN] (?:{_GAP}[ALSN])* [Cc]{{0,2}}", re.VERBOSE
)
#: A chain is an address if a model says so, or if a number goes with a street or a place.
_EVIDENCE = re.compile(r"A|S\.*N|N[CcwL]{0,4}S|NL|L\.?N.*[NL]")


def whole_addresses(found: Spans, characters: Characters) -> Spans:
    """`found` has all the other spans to hide."""
    roles = np.zeros(len(characters.code_points), "S1")
    # Models take streets for people and postcodes for accounts, so those count as plain words.
    is_other = ~found.has_label([ADDRESS, PLACE, PERSON, ACCOUNT])
    is_place, is_address = found.has_label([PLACE]), found.has_label([ADDRESS])
    for role, is_chosen in {"L": is_place, "A": is_address, "x": is_other}.items():
        spans = found.picked(is_chosen)
        roles[ranges(spans.starts, spans.ends - spans.starts)] = role

    # An address may run over tags, or lie inside one.
    readings = dict.fromkeys([characters.text, _with_markup_blanked(characters)])
    edges = [edge for text in readings for edge in _addresses_in(text, roles)]
    return Spans.labelled(ADDRESS, *np.array(edges, int).reshape(-1, 2).T)


def _with_markup_blanked(characters: Characters) -> str:
    starts, ends, replacements, _ = html_edits(characters).T
    is_blank = np.isin(replacements, [0, ord(" "), ord("\xa0")])
    if not is_blank.any():
        return characters.text
    code_points = characters.code_points.astype("<u4")
    code_points[ranges(starts[is_blank], (ends - starts)[is_blank])] = ord(" ")
    return str(code_points.data, "utf-32-le")


def _addresses_in(text: str, roles: np.ndarray) -> list[tuple[int, int]]:
    tokens = (
        (_role_of(token, roles[token.start()].decode()), *token.span())
        for token in _TOKEN.finditer(text)
    )
    edges = []
    for is_phrase, phrase in groupby(tokens, lambda token: token[0] != "x"):
        if is_phrase:
            letters, starts, ends = zip(*phrase, strict=True)
            chains = (
                each for each in _CHAIN.finditer("".join(letters)) if _EVIDENCE.search(each[0])
            )
            edges += [(starts[chain.start()], ends[chain.end() - 1]) for chain in chains]
    return edges


def _role_of(token: re.Match[str], found_as: str) -> str:
    word = token["word"]
    if token["pause"]:
        return "."
    if not word or found_as == "x":
        return "x"
    if found_as == "A":
        return "A"
    if any(map(str.isdigit, word)):
        return "N" if len(word) <= _LONGEST_NUMBER else "x"
    if _ADDRESS_WORDS.fullmatch(word):
        return "S"
    if found_as or word == "and":
        return found_as or "&"
    if _SENTENCE_WORDS.fullmatch(word):
        return "x"
    if word.islower():
        return "w"
    return "c" if token.string.startswith(",", token.end()) else "C"
