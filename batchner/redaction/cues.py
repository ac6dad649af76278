"""Values that are known by the words near them. All that is known is data: see cues.toml."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib import import_module
from importlib.resources import files

import msgspec
import numpy as np
import pyarrow as pa

from batchner.errors import UsageError
from batchner.finders.finder import NO_ENTITY
from batchner.finders.patterns.pattern import Sieve
from batchner.ragged import ranges
from batchner.redaction.recurrence import forms_of, places_of
from batchner.text.characters import Characters
from batchner.text.spans import Spans

#: How far from its cue a value is looked for, which also bounds what a slow expression costs.
_REACH = 200
_SHAPE = re.compile(r"\{([A-Za-z_]+)\}")
_MARKED = re.compile("«(.*?)»", re.DOTALL)
#: What each character of a hidden span reads as, to the rows that grow such spans.
_FILLS = {"PER": "\ue001", "LOC": "\ue002", "ADDRESS": "\ue003", "ACCOUNT": "\ue004"}
_OTHER_FILL = "\ue000"
_HIDDEN_IN_EXAMPLE = re.compile(rf"\[({'|'.join(_FILLS)})\]")

_Stretch = tuple[int, int]


class Cue(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A row of the table. The head of cues.toml explains the fields."""

    type: str
    value: str
    after: tuple[str, ...] = ()
    near: tuple[str, ...] = ()
    grows: tuple[str, ...] = ()
    digits: int = 1
    gap: str = "{gap}"
    check: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    cue: list[Cue]
    shapes: dict[str, str] = {}


class Row:
    """A cue, ready to search with."""

    def __init__(self, cue: Cue, shapes: dict[str, str]) -> None:
        self.cue = cue
        self.forms = {form for word in (*cue.after, *cue.near) for form in forms_of(word)}
        self._checks = [import_module(f"stdnum.{name}").is_valid for name in cue.check]
        value = f"(?:{cue.value})" if "(?P<value>" in cue.value else f"(?P<value>{cue.value})"
        shapes = shapes | {name: f"{fill}++" for name, fill in _FILLS.items()}
        self._regex = re.compile(_expanded(f"(?:{cue.gap}){value}" if cue.after else value, shapes))

    def find(self, text: str, places: Sequence[_Stretch]) -> Spans:
        """`places` are those of its cues if it has `after`, and else the stretches to search."""
        if self.cue.after:
            matches = self._matches_after(text, sorted(end for _, end in places))
        else:
            matches = (match for each in places for match in self._regex.finditer(text, *each))
        edges = [match.span("value") for match in matches if self._accepts(match["value"])]
        return Spans.labelled(self.cue.type, *np.array(edges, int).reshape(-1, 2).T)

    def _matches_after(self, text: str, positions: list[int]) -> Iterator[re.Match[str]]:
        reached = 0
        for position in positions:
            match = position >= reached and self._regex.match(text, position, position + _REACH)
            # A long key is followed to its end, and only once.
            if match and match.end() > position + _REACH // 2:
                match = self._regex.match(text, position) or match
                reached = match.end()
            if match:
                yield match

    def grown(self, hidden: Spans, characters: Characters) -> Spans:
        """The values of a row that goes by the hidden spans, which must not overlap."""
        fills = np.array([ord(_FILLS.get(name, _OTHER_FILL)) for name in hidden.label_names], int)
        lengths, code_points = hidden.ends - hidden.starts, characters.code_points.astype("<u4")
        code_points[ranges(hidden.starts, lengths)] = np.repeat(fills[hidden.labels], lengths)
        places = np.transpose([hidden.starts, hidden.ends])[hidden.has_label(self.cue.grows)]
        return self.find(str(code_points.data, "utf-32-le"), _around(places.tolist(), characters))

    def _accepts(self, value: str | None) -> bool:
        return bool(value) and (not self._checks or any(check(value) for check in self._checks))

    def failed_examples(self) -> Iterator[str]:
        for example in self.cue.examples:
            plain = example.replace("«", "").replace("»", "")
            characters = Characters.of(pa.array([plain]))
            hidden = [
                Spans.labelled(match[1], *np.array([match.span()]).T)
                for match in _HIDDEN_IN_EXAMPLE.finditer(plain)
            ]
            found = Spans.joined(
                [Cues([self]).find(characters), self.grown(Spans.joined(hidden), characters)]
            )
            edges = sorted(set(zip(found.starts.tolist(), found.ends.tolist(), strict=True)))
            if [plain[start:end] for start, end in edges] != _MARKED.findall(example):
                yield example


class Cues:
    """Safe to share between threads."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.types = tuple({row.cue.type: None for row in rows if row.cue.type != NO_ENTITY})
        self._rows_by_form: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            for form in row.forms:
                self._rows_by_form[form].append(row)

    def find(self, characters: Characters) -> Spans:
        forms, places = list(self._rows_by_form), defaultdict(list)
        for number, start, end in places_of(forms, characters.code_points).T.tolist():
            for row in self._rows_by_form[forms[number]]:
                places[row].append((start, end))
        text, sieve, found = characters.text, Sieve(characters.code_points), []
        for row in self.rows:
            if row.cue.after:
                found.append(row.find(text, places[row]))
            elif row.cue.near:
                found.append(row.find(text, _around(places[row], characters)))
            elif not row.cue.grows:
                stretches = np.transpose(sieve.stretches(["9"], row.cue.digits))
                found.append(row.find(text, stretches.tolist()))
        return Spans.joined(found)


@lru_cache(maxsize=8)
def cues_of(tables: tuple[tuple[str, bytes], ...]) -> Cues:
    """The rows of the user's tables, each given by its name and content, and then our own."""
    own = _parsed(files(__package__).joinpath("cues.toml").read_bytes())
    rows = [row for path, content in tables for row in _rows_of(path, content, own.shapes)]
    return Cues(rows + [Row(cue, own.shapes) for cue in own.cue])


def _expanded(regex: str, shapes: dict[str, str]) -> str:
    return _SHAPE.sub(lambda name: f"(?:{_expanded(shapes[name[1]], shapes)})", regex)


def _around(places: Sequence[_Stretch], characters: Characters) -> list[_Stretch]:
    """All that is within reach of the places, and in the same text."""
    starts, ends = np.array(sorted(places), int).reshape(-1, 2).T
    texts, offsets = characters.text_at(starts), characters.text_offsets
    starts = np.maximum(starts - _REACH, offsets[texts])
    ends = np.maximum.accumulate(np.minimum(ends + _REACH, offsets[texts + 1]))
    is_first = starts >= np.append(0, ends[:-1])
    return list(zip(starts[is_first].tolist(), ends[np.roll(is_first, -1)].tolist(), strict=True))


def _parsed(content: bytes) -> _Table:
    return msgspec.convert(tomllib.loads(content.decode("utf-8-sig")), _Table)


def _rows_of(path: str, content: bytes, shapes: dict[str, str]) -> Iterator[Row]:
    try:
        table = _parsed(content)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(
            f"--cues {path} cannot be read: {error}. It must be TOML in UTF-8, with a [[cue]] for "
            "each row."
        ) from None
    for number, cue in enumerate(table.cue, 1):
        try:
            yield _checked_row(cue, shapes | table.shapes)
        except ValueError as error:
            raise UsageError(f"--cues {path}, cue number {number}: {error}.") from None


def _checked_row(cue: Cue, shapes: dict[str, str]) -> Row:
    if not re.fullmatch(r"\w+", cue.type):
        raise ValueError("Its type must be one word, such as ACCOUNT")
    if sum(map(bool, (cue.after, cue.near, cue.grows))) > 1:
        raise ValueError("Give only one of after, near and grows")
    try:
        row = Row(cue, shapes)
    except KeyError as error:
        raise ValueError(f"There is no shape {error}. Choose from {', '.join(shapes)}") from None
    except (ImportError, AttributeError):
        raise ValueError("Its check must name modules of python-stdnum, such as nl.bsn") from None
    except (re.error, RecursionError) as error:
        raise ValueError(f"Its value or gap is no regular expression: {error}") from None
    if "" in row.forms:
        raise ValueError("Each cue needs a letter or a digit. Put mere signs in the gap")
    if failed := next(row.failed_examples(), None):
        raise ValueError(
            f"In example number {cue.examples.index(failed) + 1}, it does not find just what "
            "stands between « and ». Mend the one or the other"
        )
    return row
