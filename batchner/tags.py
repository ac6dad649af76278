"""Tag schemes: what each label means, and which label may follow which."""

import re
from collections.abc import Sequence

import numpy as np

from batchner.errors import UsageError

_PREFIXED = re.compile(r"(?P<role>[BIESLU]|(?i:[BIESLUM])(?=[-_]))(?:[-_](?P<type>.+))?")
_SUFFIXED = re.compile(r"(?P<type>.+)[-_](?P<role>(?i:[BIESLUM]))")
# Some checkpoints also name their padding and special tokens as classes.
_OUTSIDE = re.compile(r"[Oo0_]?|\[\w+\]|<\w+>|PAD")
_OTHER_NAMES_FOR_O = ("OTHER", "OUT", "OUTSIDE", "NONE")
# BILOU and BMES are BIOES in other letters.
_BIOES_ROLES = {"L": "E", "U": "S", "M": "I"}
_NAMELESS_TYPE = "ENTITY"
_POSTAL_TYPE = re.compile(r"(?<!mail.)(?<!ip.)addr|street", re.IGNORECASE)


def parse_labels(labels: Sequence[str]) -> list[tuple[str, str | None]]:
    """Each label's prefix letter ("" for none) and entity type (None outside an entity)."""
    outside = {label for label in labels if _OUTSIDE.fullmatch(label)}
    if outside.isdisjoint("Oo0"):
        outside |= {label for label in labels if label.upper() in _OTHER_NAMES_FOR_O}
    # Among tags with prefixes or suffixes, X is that of a word's later tokens.
    named = set(labels) - outside - {"X"}
    is_suffixed = all(map(_SUFFIXED.fullmatch, named)) and not all(map(_PREFIXED.fullmatch, named))
    matches = [(_SUFFIXED if is_suffixed else _PREFIXED).fullmatch(label) for label in labels]
    # Among labels such as PERSON and E-MAIL, the E is no prefix.
    has_prefixes = any(match and match["role"] in "BIbi" for match in matches)
    parsed: list[tuple[str, str | None]] = []
    for label, match in zip(labels, matches, strict=True):
        if label in outside or (has_prefixes and label == "X"):
            parsed.append(("", None))
        elif match and has_prefixes:
            parsed.append((match["role"].upper(), match["type"] or _NAMELESS_TYPE))
        else:
            parsed.append(("", label))
    return parsed


def possible_schemes(labels: Sequence[str]) -> tuple[str, ...]:
    """The schemes that these labels could belong to, likeliest first."""
    prefixes = {prefix for prefix, _ in parse_labels(labels)}
    if prefixes & {"L", "U"}:
        return ("bilou", "bioes")
    if prefixes & {"E", "S"}:
        return ("bioes", "bilou")
    return ("iob2", "iob1", "mixed", "io") if "B" in prefixes else ("io", "iob1")


class TagSet:
    """A model's labels under one scheme, as arrays indexed by label id."""

    def __init__(self, labels: Sequence[str], scheme: str, iob1_types: Sequence[str] = ()) -> None:
        """Under the scheme "mixed", `iob1_types` open with I- and the other types with B-."""
        if scheme not in (possible := possible_schemes(labels)):
            raise UsageError(
                f"--scheme {scheme} does not fit the model's labels ({', '.join(labels)}). "
                f"Use {' or '.join(possible)}, or leave the option out."
            )
        parsed = parse_labels(labels)
        self.labels = tuple(labels)
        self.scheme = scheme
        self.types = tuple(sorted({name for _, name in parsed if name is not None}))
        self.type_of = np.array([-1 if n is None else self.types.index(n) for _, n in parsed])
        self.is_entity = self.type_of >= 0
        #: Whether the label is for an address, which may run over several lines.
        self.is_postal = np.array([bool(_POSTAL_TYPE.search(name or "")) for _, name in parsed])
        #: Whether it is for CoNLL's MISC, which takes in all of an adjective such as "Paris-based".
        self.is_miscellaneous = np.array([name == "MISC" for _, name in parsed])
        #: That type is the mark of CoNLL's corpora: split into words, and full of tables of names.
        self.is_conll = bool(self.is_miscellaneous.any())

        roles = [_role(prefix, name, scheme) for prefix, name in parsed]
        #: Whether the label can extend the span before it, and whether it can be extended.
        self.continues = np.isin(roles, ["I", "E"])
        self.stays_open = np.isin(roles, ["B", "I"])

        ids = {key: index for index, key in enumerate(zip(roles, self.type_of, strict=True))}

        #: By label and type, the label in the same role for that type, as far as there is one.
        #: The last column, for the type -1, is O.
        self.with_type = np.array(
            [
                [ids.get((role, kind), i) for kind in range(len(self.types))]
                + [ids.get(("O", -1), i)]
                for i, role in enumerate(roles)
            ]
        )

        def recast(new_roles: dict[str, str]) -> np.ndarray:
            pairs = enumerate(zip(roles, self.type_of, strict=True))
            return np.array([ids.get((new_roles.get(r, ""), kind), i) for i, (r, kind) in pairs])

        self.marks_ends = scheme in ("bioes", "bilou")
        #: The label that would be needed instead at the start, or at the end, of a span.
        #: IO and IOB1 need none, so they rule nothing out.
        self.as_first = recast({"I": "B", "E": "S"})
        for index, (_, name) in enumerate(parsed):
            if scheme in ("io", "iob1") or (scheme == "mixed" and name in iob1_types):
                self.as_first[index] = index
        self.as_last = recast({"B": "S", "I": "E"})
        #: The label that would be needed instead if the span began earlier, or ended later.
        self.as_not_first = recast({"B": "I", "S": "E"})
        self.as_not_last = recast({"S": "B", "E": "I"})
        #: The two labels that each continuing label can extend.
        self.extends = (recast({"I": "B", "E": "B"}), recast({"E": "I"}))

    def is_well_formed(self, first_tags: np.ndarray, last_tags: np.ndarray) -> np.ndarray:
        """Whether each span opens and closes as the scheme requires."""
        return (self.as_first[first_tags] == first_tags) & (self.as_last[last_tags] == last_tags)

    def span_starts(self, tags: np.ndarray, starts_text: np.ndarray) -> np.ndarray:
        """Where a new span or a new gap begins. An illegal tag opens a span, as in conlleval."""
        kinds = self.type_of[tags]
        starts = starts_text.copy()
        starts[1:] |= ~(
            self.continues[tags[1:]] & self.stays_open[tags[:-1]] & (kinds[1:] == kinds[:-1])
        )
        return starts


def _role(prefix: str, name: str | None, scheme: str) -> str:
    if name is None:
        return "O"
    if not prefix or scheme == "io":
        return "I"
    return _BIOES_ROLES.get(prefix, prefix)
