"""Which languages a model is known to read, and which texts go to which models."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import yaml

from batchner.options import OTHER_LANGUAGES
from batchner.text.characters import Characters
from batchner.text.language import (
    LANGUAGES,
    UNDETERMINED,
    UNREAD_IN,
    WITHOUT_MODEL,
    guess_languages,
    is_foreign_letter,
    languages_of_words,
    told_as,
)
from batchner.text.tokens import Tokenizer

_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)
_SAMPLED_TOKENS = 4000
_SHORTEST_WORD_BYTES = 3
# A language has about half the words of its own vocabulary. English has nearly a quarter of
# privacy-filter's, which reads little else, and no language an eighth of mBERT's or XLM-R's.
_OWN_LANGUAGE_SHARE = 1 / 6
# A model that knows more says nothing about which to expect in the corpus.
_FEW_LANGUAGES = 20


@dataclass(frozen=True)
class Reach:
    """What one model reads."""

    #: The languages that it was given for, `OTHER_LANGUAGES` among them; none for every row.
    given: tuple[str, ...]
    #: Those that it is known to read, each as it is told.
    known: frozenset[str]

    @classmethod
    def of(cls, given: tuple[str, ...], folder: Path, tokenizer: Tokenizer) -> "Reach":
        known = _languages_on_card(folder) or _languages_of_vocabulary(tokenizer)
        return cls(given, frozenset(known | set(map(told_as, given)) - {OTHER_LANGUAGES}))

    @property
    def expected(self) -> list[str]:
        """The languages that it was probably chosen for, where the user has not named them."""
        takes_any = not self.given or OTHER_LANGUAGES in self.given
        return sorted(self.known) if takes_any and len(self.known) <= _FEW_LANGUAGES else []

    def knows(self, language: str) -> bool:
        if language == UNDETERMINED:
            return not self.known <= LANGUAGES
        return told_as(language) in self.known


def _languages_on_card(folder: Path) -> set[str]:
    """A card that is missing or faulty names none."""
    with suppress(OSError, UnicodeError, yaml.YAMLError):
        if header := _FRONT_MATTER.match((folder / "README.md").read_text("utf-8-sig")):
            # This loader gives only strings. Any other would read Norwegian's code as false.
            facts = yaml.load(header[1], yaml.BaseLoader)
            named = facts.get("language", []) if isinstance(facts, dict) else []
            codes = {told_as(str(each)) for each in (named if isinstance(named, list) else [named])}
            # A longer code may be that of a language that is told by its two letters.
            return {code for code in codes if len(code) == 2}
    return set()


def _languages_of_vocabulary(tokenizer: Tokenizer) -> set[str]:
    """Those that it was made for or, if none stands out, all that it has words of."""
    pieces = tokenizer.spread_of_pieces(_SAMPLED_TOKENS)
    words = [each for each in pieces if len(each.encode()) >= _SHORTEST_WORD_BYTES]
    counts = Counter(languages_of_words(each for each in words if each[0].isalpha()))
    least = _OWN_LANGUAGE_SHARE * counts.total()
    return {language for language, count in counts.items() if count >= least} or set(counts)


@dataclass(frozen=True)
class Routes:
    """Where some texts go. All the texts of a row go the same way."""

    reaches: Sequence[Reach]
    #: Each text's language, or null where its row is too short to tell.
    languages: pa.Array
    #: By text and model, whether that model reads it.
    readers: np.ndarray
    #: The rows that are `UNREAD_IN`, by language, and those `WITHOUT_MODEL`.
    counts: Counter[str]

    @classmethod
    def of(cls, reaches: Sequence[Reach], texts: pa.Array, rows: np.ndarray | None) -> "Routes":
        if not reaches:
            return cls(
                (), pa.nulls(len(texts), pa.string()), np.zeros((len(texts), 0), bool), Counter()
            )
        given = [code for each in reaches for code in each.given if code != OTHER_LANGUAGES]
        guesses = guess_languages(texts, rows, chain(given, *(each.expected for each in reaches)))
        opens_row = np.ones(len(texts), bool) if rows is None else np.diff(rows, prepend=-1) != 0

        readers, counts = np.zeros((len(texts), len(reaches)), bool), Counter[str]()
        for language in np.unique(guesses.languages).tolist():
            is_in_it = guesses.languages == language
            goes_as = language if language in given else OTHER_LANGUAGES
            reads = [not each.given or goes_as in each.given for each in reaches]
            readers[is_in_it] = reads
            told_rows = int((is_in_it & guesses.is_told & opens_row).sum())
            if not any(each.knows(language) for each in compress(reaches, reads)):
                counts[UNREAD_IN + language] = told_rows
            if not any(reads):
                counts[WITHOUT_MODEL] += told_rows
                readers[is_in_it & ~guesses.is_told, 0] = True
        return cls(reaches, guesses.told, readers, +counts)

    @property
    def has_model(self) -> np.ndarray:
        """True all through where terms and patterns work alone."""
        return (self.readers.sum(axis=1) > 0) | (not self.reaches)

    def picked(self, texts: np.ndarray) -> "Routes":
        """For texts that are made from these, and so go the same ways. They add no counts."""
        languages = self.languages.take(texts)
        return replace(self, languages=languages, readers=self.readers[texts], counts=Counter())

    def unread(self, characters: Characters) -> np.ndarray:
        """Whether each character has no model, or is a letter of a script that its models lack."""
        lengths = np.diff(characters.text_offsets)
        is_unread = np.full(len(characters.code_points), bool(self.reaches))
        for reach, reads in zip(self.reaches, self.readers.T, strict=True):
            is_foreign = is_foreign_letter(characters.code_points, reach.known)
            is_unread &= is_foreign | np.repeat(~reads, lengths)
        return is_unread
