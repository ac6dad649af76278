"""What is written in place of a hidden value."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.finders.names import PERSON, TITLES, with_names
from batchner.ragged import mask_of
from batchner.redaction.content import Content, Role, covered_by
from batchner.redaction.hiding import replaced_pieces
from batchner.redaction.options import token_of
from batchner.redaction.recurrence import forms_of, is_person
from batchner.text.characters import MARK, UNSPACED, Characters
from batchner.text.spans import Spans

#: For these, spaces and punctuation are only layout.
_NUMBERS = frozenset({"CARD", "IBAN", "PHONE", "SSN", "ACCOUNT", "MAC"})
#: +44 (0)20 and 0044 20 are +44 20.
_DIALLING_PREFIXES = re.compile(r"^00|\(0\)")


@dataclass(frozen=True)
class Hidden:
    """The values to hide in some texts."""

    content: Content
    values: Spans
    #: The row of each text of the content.
    rows: np.ndarray

    @cached_property
    def stored(self) -> Spans:
        """The stored stretches that are replaced."""
        return self.content.as_stored(self._pieces[0])

    def written(self, style: str, key: bytes | None, is_null: pa.Array) -> pa.Array:
        """The stored texts in this style."""
        pieces, owners = self._pieces
        if style == "mask":
            new = pc.binary_repeat("*", self.stored.ends - self.stored.starts)
        elif style == "tag":
            tags = [f"[{name}]" for name in pieces.label_names]
            new = pa.array(tags, pa.string()).take(pieces.labels)
            # Of two keys that were the same, a reader of JSON would keep only one.
            if (is_key := self.content.roles[pieces.starts] == Role.KEY).any():
                new = pc.if_else(is_key, pa.array(self._numbered()).take(owners), new)
        elif style == "numbered":
            new = pa.array(self._numbered(), pa.string()).take(owners)
        elif style == "pseudonym":
            assert key is not None
            values = zip(self._labels, self._identities(), strict=True)
            tokens = [f"[{label}_{token_of(value, key)}]" for label, value in values]
            new = pa.array(tokens, pa.string()).take(owners)
        else:
            pieces, owners = replaced_pieces(
                self.values, self.content, self._between_words_of_names()
            )
            new = pa.array(self._surrogates(pieces, owners, key), pa.string())
        new = self._with_numbers_quoted(pieces, new, keeps_length=style == "mask")
        return _replaced(self.content.stored, self.content.as_stored(pieces), new, is_null)

    @cached_property
    def _pieces(self) -> tuple[Spans, np.ndarray]:
        return replaced_pieces(self.values, self.content)

    @cached_property
    def _labels(self) -> list[str]:
        return [self.values.label_names[label] for label in self.values.labels.tolist()]

    @cached_property
    def _value_rows(self) -> list[int]:
        return self.rows[self.values.texts_in(self.content.characters)].tolist()

    def _identities(self) -> list[str]:
        texts = self.content.characters.slices(self.values.starts, self.values.ends)
        return list(map(_identity, texts.to_pylist(), self._labels))

    def _numbered(self) -> list[str]:
        """A short form of a person's name has the number of the full one."""
        identities = self._identities()
        people = np.flatnonzero(is_person(self.values))
        names = with_names(self.values.picked(people), self.content.characters, self.rows).names
        for number, name in zip(people.tolist(), names.to_pylist() if names else (), strict=True):
            identities[number] = forms_of(name)[0]

        tags, seen = [""] * len(identities), defaultdict[tuple[int, str], dict[str, int]](dict)
        for number in np.argsort(self.content.starts[self.values.starts]).tolist():
            label = self._labels[number]
            numbers = seen[self._value_rows[number], label]
            tags[number] = f"[{label}_{numbers.setdefault(identities[number], len(numbers) + 1)}]"
        return tags

    def _between_words_of_names(self) -> np.ndarray:
        characters, names = self.content.characters, self.values.picked(is_person(self.values))
        positions = covered_by(names)[0]
        classes = characters.classes[positions]
        in_word = (classes >= UNSPACED) | (classes == MARK) | characters.is_one_of(positions, "'’")
        return mask_of(positions[~in_word], len(characters.code_points))

    def _surrogates(self, pieces: Spans, owners: np.ndarray, key: bytes | None) -> list[str]:
        from batchner.redaction.stand_ins import StandIns

        text, numbered = self.content.characters.text, self._numbered()
        kinds = np.where(is_person(self.values), PERSON, self._labels).tolist()
        stand_ins, seeds = StandIns(key), self._seeds()
        places = zip(owners.tolist(), pieces.starts.tolist(), pieces.ends.tolist(), strict=True)
        new: list[str | None] = []
        for row, group in groupby(places, lambda place: self._value_rows[place[0]]):
            values = [(kinds[owner], text[start:end]) for owner, start, end in group]
            new += stand_ins.for_row(values, seeds[row])
        # A title stays, unless it ends the name and so may be a surname.
        for number in np.flatnonzero(owners[:-1] == owners[1:]).tolist():
            word = text[pieces.starts[number] : pieces.ends[number]]
            if kinds[owners[number]] == PERSON and word.casefold() in TITLES:
                new[number] = word
        return [each or numbered[owner] for each, owner in zip(new, owners.tolist(), strict=True)]

    def _seeds(self) -> dict[int, bytes]:
        """For each row, a digest of its number and what stays of it, which is no clue."""
        rows = self.rows[self.content.first_texts].tolist()
        tagged = self.written("tag", None, None).cast(pa.large_binary()).to_pylist()
        seeds: dict[int, bytes] = defaultdict(bytes)
        for row, text in zip(rows, tagged, strict=True):
            seeds[row] = hashlib.sha256(b"%d%b%b" % (row, seeds[row], text)).digest()
        return seeds

    def _with_numbers_quoted(self, pieces: Spans, new: pa.Array, keeps_length: bool) -> pa.Array:
        """What replaces a number of JSON must be a string."""
        is_number = self.content.roles[pieces.starts] == Role.NUMBER
        quoted = []
        for start, text in zip(
            pieces.starts[is_number], new.filter(is_number).to_pylist(), strict=True
        ):
            quote = self.content.quote_for(start)
            if not keeps_length:
                quoted.append(quote + text + quote)
            elif len(text) > 2 * len(quote):
                quoted.append(quote + text[2 * len(quote) :] + quote)
            else:
                quoted.append("0".ljust(len(text)))
        return pc.replace_with_mask(new, is_number, pa.array(quoted, new.type))


def _identity(value: str, label: str) -> str:
    words = unicodedata.normalize("NFKC", value).casefold().replace("’", "'").split()
    if label == "PHONE":
        words = [_DIALLING_PREFIXES.sub("", "".join(words))]
    return re.sub(r"\W", "", "".join(words)) if label in _NUMBERS else " ".join(words)


def _replaced(characters: Characters, hidden: Spans, new: pa.Array, is_null: pa.Array) -> pa.Array:
    """The texts, with `new` for the hidden spans. None of the old bytes stay in its buffers."""
    offsets = characters.text_offsets
    starts = np.sort(np.append(offsets[:-1], hidden.ends))
    kept = characters.slices(starts, np.sort(np.append(hidden.starts, offsets[1:] - 1)))
    # A text with n spans is n + 1 kept stretches, each but the last followed by a replacement.
    firsts = np.searchsorted(hidden.starts, offsets) + np.arange(len(offsets))
    following = np.full(len(kept), len(new))
    following[np.arange(len(new)) + hidden.texts_in(characters)] = np.arange(len(new))
    nothing = pa.scalar("", pa.large_string())
    new = pa.concat_arrays([new.cast(nothing.type), pa.repeat(nothing, 1)])
    stretches = pc.binary_join_element_wise(kept, new.take(following), nothing)
    return pc.binary_join(pa.LargeListArray.from_arrays(firsts, stretches, mask=is_null), nothing)
