"""A name to group each entity by: that of its term, or else its fullest mention in the document."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.text.characters import Characters
from batchner.text.spans import Spans
from batchner.text.view import without_markup

PERSON, ORGANISATION = "PER", "ORG"
_TITLE_WORDS = "mr mrs ms miss mx dr prof sir dame rev herr frau mme mlle sr sra srta dra"
_KINDS = {
    PERSON: re.compile(r"pers?|name|(.*_)?person(_name)?", re.IGNORECASE),
    ORGANISATION: re.compile(r"org|organi[sz]ation|company|corporation", re.IGNORECASE),
}
#: These and `_SUFFIXES` are in lower case, and without their stops.
TITLES = frozenset(_TITLE_WORDS.split())
_SUFFIXES = frozenset({"jr", "sr", "ii", "iii", "iv", "phd", "md", "esq", "rn", "mba", "cpa"})
_WORD = re.compile(r"[^\s.,·・]+")


class _Mention(NamedTuple):
    spelling: str
    #: The same for all spellings that differ only in case or by a possessive.
    key: str
    name_of_term: str | None


def with_names(entities: Spans, characters: Characters, documents: np.ndarray) -> Spans:
    """`documents` has the number of each text's document."""
    texts = _as_read(entities, characters).to_pylist()
    kinds = [kind_of(label) for label in entities.label_names]
    its_kinds = [kinds[label] for label in entities.labels.tolist()]
    of_terms = [None] * len(texts) if entities.names is None else entities.names.to_pylist()
    mentions = list(map(_mention, texts, its_kinds, of_terms))

    homes = documents[entities.texts_in(characters)].tolist()
    groups = defaultdict(list)
    for row, group in enumerate(zip(homes, its_kinds, strict=True)):
        groups[group].append(row)

    names = [mention.name_of_term or mention.spelling for mention in mentions]
    for (_, kind), rows in groups.items():
        unnamed = [row for row in rows if not of_terms[row]]
        if unnamed and len(rows) > 1:
            name_of = _names_by_key([mentions[row] for row in rows], kind)
            for row in unnamed:
                names[row] = name_of[mentions[row].key]
    return replace(entities, names=pa.array(names, pa.string()))


def kind_of(label: str) -> str:
    """Models and term lists have several labels for people, and for organisations."""
    return next((kind for kind, labels in _KINDS.items() if labels.fullmatch(label)), label)


def _as_read(entities: Spans, characters: Characters) -> pa.Array:
    """Without markup, unless the entity lies inside it, as an address in a tag does."""
    view = without_markup(characters)
    starts, ends = view.from_stored(entities.starts), view.from_stored(entities.ends)
    stored = characters.slices(entities.starts, entities.ends)
    return pc.if_else(starts < ends, view.characters.slices(starts, ends), stored)


@lru_cache(maxsize=1 << 14)
def _mention(text: str, kind: str, name_of_term: str | None) -> _Mention:
    spelling = " ".join(text.replace("’", "'").split()) or text
    if kind == PERSON:
        spelling = _as_spoken(spelling)
    key = spelling.casefold().removesuffix("'s")
    return _Mention(spelling, key, name_of_term)


def _as_spoken(name: str) -> str:
    """Both "Byron, Ada" and "Dr Ada Byron" are "Ada Byron". "Mrs Byron" needs her title."""
    match [part.strip() for part in name.split(",")]:
        case [family, given, *suffixes] if given and _SUFFIXES.issuperset(map(_bare, suffixes)):
            if _bare(given) not in _SUFFIXES:
                name = ", ".join([f"{given} {family}", *suffixes])
    words = name.split()
    while len(words) > 2 and _bare(words[0]) in TITLES:
        del words[0]
    return " ".join(words) or name


def _bare(word: str) -> str:
    return word.replace(".", "").casefold()


def _names_by_key(mentions: Sequence[_Mention], kind: str) -> dict[str, str]:
    """Only people and organisations have short forms: "Sudan" is not "South Sudan"."""
    names: dict[str, str] = {}
    for mention in sorted(dict.fromkeys(mentions), key=_best_spelling_first):
        names.setdefault(mention.key, mention.name_of_term or mention.spelling)
    if kind not in _KINDS:
        return names

    # A mention that spells a term's name is counted with that term.
    named = [mention for mention in mentions if mention.name_of_term]
    of_terms = {key for each in named for key in (each.key, str(each.name_of_term).casefold())}
    words_of = {key: _WORD.findall(key) for key in names}
    titled = {key for key, words in words_of.items() if words[1:] and words[0] in TITLES}
    titled = titled if kind == PERSON else set()
    words_of |= {key: words_of[key][1:] for key in titled}
    full_forms: dict[str, list[str]] = defaultdict(list)
    for key in sorted(names, key=lambda key: (-len(words_of[key]), -len(key))):
        words = words_of[key]
        # An initial is no word of the full form.
        with_word = [full_forms[word] for word in words if len(word) > 1 or len(words) == 1]
        fuller = {
            names[full]
            for full in min(with_word, key=len, default=[])
            if _is_short_for(words, words_of[full], kind) and not {key, full} <= titled
        }
        if len(fuller) == 1 and key not in of_terms:
            names[key] = fuller.pop()
        elif not fuller:
            for word in words:
                full_forms[word].append(key)
    return names


def _best_spelling_first(mention: _Mention) -> tuple[bool, bool, int]:
    spelling = mention.spelling
    return not mention.name_of_term, spelling.isupper() or spelling.islower(), len(spelling)


def _is_short_for(short: Sequence[str], full: Sequence[str], kind: str) -> bool:
    """An organisation drops its last words. A person drops any, or leaves their initials."""
    if kind == ORGANISATION:
        return short == full[: len(short)]
    rest = iter(full)
    return all(any(word in (other, other[0]) for other in rest) for word in short)
