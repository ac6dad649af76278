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
    digits: int = 0
    gap: str = "{gap}"
    check: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    cue: list[Cue]
    shapes: dict[str, str] = {}


class Search:
    """A cue, ready to search with."""

    def __init__(self, cue: Cue, shapes: dict[str, str]) -> None:
        self.cue = cue
        self.forms = {form for word in (*cue.after, *cue.near) for form in forms_of(word)}
        self._checks = [import_module(f"stdnum.{name}").is_valid for name in cue.check]
        value = f"(?:{cue.value})" if "(?P<value>" in cue.value else f"(?P<value>{cue.value})"
        shapes = shapes | {name: f"{fill}++" for name, fill in _FILLS.items()}
        self._regex = re.compile(_expanded(f"(?:{cue.gap}){value}" if cue.after else value, shapes))

    def find(self, text: str, stretches: Sequence[_Stretch]) -> Spans:
        """With `after`, each stretch runs from the end of a cue to the end of its text."""
        if self.cue.after:
            matches = self._matches_after(text, stretches)
        else:
            matches = (match for each in stretches for match in self._regex.finditer(text, *each))
        edges = [match.span("value") for match in matches if self._accepts(match["value"])]
        return Spans.labelled(self.cue.type, *np.array(edges, int).reshape(-1, 2).T)

    def _matches_after(self, text: str, stretches: Sequence[_Stretch]) -> Iterator[re.Match[str]]:
        reached = 0
        for start, end in sorted(stretches):
            match = start >= reached and self._regex.match(text, start, min(start + _REACH, end))
            # A long key is followed to its end, and only once.
            if match and match.end() > start + _REACH // 2:
                match = self._regex.match(text, start, end) or match
                reached = match.end()
            if match:
                yield match

    def grown(self, hidden: Spans, characters: Characters) -> Spans:
        """The values of a row that goes by the hidden spans, which must not overlap."""
        fills = np.array([ord(_FILLS.get(name, _OTHER_FILL)) for name in hidden.label_names], int)
        lengths, code_points = hidden.ends - hidden.starts, characters.code_points.astype("<u4")
        code_points[ranges(hidden.starts, lengths)] = np.repeat(fills[hidden.labels], lengths)
        own = hidden.picked(hidden.has_label(self.cue.grows))
        stretches = np.transpose(_around(own.starts, own.ends, characters))
        return self.find(str(code_points.data, "utf-32-le"), stretches.tolist())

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

    def __init__(self, searches: Sequence[Search]) -> None:
        self.searches = searches
        self.types = tuple(
            {search.cue.type: None for search in searches if search.cue.type != NO_ENTITY}
        )
        self._searches_by_form: dict[str, list[Search]] = defaultdict(list)
        for search in searches:
            for form in search.forms:
                self._searches_by_form[form].append(search)

    def find(self, characters: Characters) -> Spans:
        forms, hits = list(self._searches_by_form), defaultdict(list)
        numbers, starts, ends = places_of(forms, characters.code_points)
        text_ends = characters.text_offsets[characters.text_at(starts) + 1] - 1
        for hit, number in enumerate(numbers.tolist()):
            for search in self._searches_by_form[forms[number]]:
                hits[search].append(hit)

        text, sieve, found = characters.text.replace("\xa0", " "), Sieve(characters.code_points), []
        for search in self.searches:
            cue, own = search.cue, hits[search]
            if cue.after:
                stretches = ends[own], text_ends[own]
            elif cue.near:
                stretches = _around(starts[own], ends[own], characters)
            elif cue.digits:
                stretches = sieve.stretches(["9"], cue.digits)
            elif not cue.grows:
                stretches = characters.text_offsets[:-1], characters.text_offsets[1:] - 1
            else:
                continue
            found.append(search.find(text, np.transpose(stretches).tolist()))
        return Spans.joined(found)


@lru_cache(maxsize=8)
def cues_of(tables: tuple[tuple[str, bytes], ...]) -> Cues:
    """The rows of the user's tables, each given by its name and content, and then our own."""
    own = _parsed(files(__package__).joinpath("cues.toml").read_bytes())
    searches = [
        search for path, content in tables for search in _searches_of(path, content, own.shapes)
    ]
    return Cues(searches + [Search(cue, own.shapes) for cue in own.cue])


def _expanded(regex: str, shapes: dict[str, str]) -> str:
    return _SHAPE.sub(lambda name: f"(?:{_expanded(shapes[name[1]], shapes)})", regex)


def _around(
    starts: np.ndarray, ends: np.ndarray, characters: Characters
) -> tuple[np.ndarray, np.ndarray]:
    """All that is within reach of these stretches, and in the same text."""
    order = np.argsort(starts)
    texts, offsets = characters.text_at(starts[order]), characters.text_offsets
    starts = np.maximum(starts[order] - _REACH, offsets[texts])
    ends = np.maximum.accumulate(np.minimum(ends[order] + _REACH, offsets[texts + 1] - 1))
    is_first = starts >= np.append(0, ends[:-1])
    return starts[is_first], ends[np.roll(is_first, -1)]


def _parsed(content: bytes) -> _Table:
    return msgspec.convert(tomllib.loads(content.decode("utf-8-sig")), _Table)


def _searches_of(path: str, content: bytes, shapes: dict[str, str]) -> Iterator[Search]:
    try:
        table = _parsed(content)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(
            f"--cues {path} cannot be read: {error}. It must be TOML in UTF-8, with a [[cue]] for "
            "each row."
        ) from None
    for number, cue in enumerate(table.cue, 1):
        try:
            yield _checked_search(cue, shapes | table.shapes)
        except ValueError as error:
            raise UsageError(f"--cues {path}, cue number {number}: {error}.") from None


def _checked_search(cue: Cue, shapes: dict[str, str]) -> Search:
    if not re.fullmatch(r"\w+", cue.type):
        raise ValueError("Its type must be one word, such as ACCOUNT")
    if sum(map(bool, (cue.after, cue.near, cue.grows))) > 1:
        raise ValueError("Give only one of after, near and grows")
    if set(cue.grows) - set(_FILLS):
        raise ValueError(f"Only these types grow: {', '.join(_FILLS)}")
    try:
        search = Search(cue, shapes)
    except KeyError as error:
        raise ValueError(f"There is no shape {error}. Choose from {', '.join(shapes)}") from None
    except (ImportError, AttributeError):
        raise ValueError("Its check must name modules of python-stdnum, such as nl.bsn") from None
    except (re.error, RecursionError) as error:
        raise ValueError(
            f"Its value or gap is no regular expression: {getattr(error, 'msg', error)}"
        ) from None
    if "" in search.forms:
        raise ValueError("Each cue needs a letter or a digit. Put mere signs in the gap")
    if failed := next(search.failed_examples(), None):
        raise ValueError(
            f"In example number {cue.examples.index(failed) + 1}, it does not find just what "
            "stands between « and ». Mend the one or the other"
        )
    return search
