"""Which column of a table holds the labels, and in which format."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple

from batchner.corpus.columns import DEFAULT_TEXT_COLUMN, fold
from batchner.learn.gold.brackets import has_brackets
from batchner.learn.gold.examples import GoldOptions, Span
from batchner.learn.gold.offsets import (
    SPAN_COLUMNS,
    TEXT_COLUMNS,
    has_spans,
    is_span_list,
    parse_span,
)
from batchner.learn.gold.rivals import (
    ambiguity,
    are_rivals,
    likeliest_gold,
    says_gold,
    share_a_type,
)
from batchner.learn.gold.rows import Row, column_names, find_column
from batchner.learn.gold.tagged_words import are_tags, runs_of_types
from batchner.learn.gold.token_lists import TAG_COLUMNS, WORD_COLUMNS, has_tags


class Labelling(NamedTuple):
    column: str
    format: Literal["tags", "offsets", "brackets"]


def find_labelling(rows: Sequence[Row], options: GoldOptions, path: str) -> Labelling | None:
    """None where no row has a label, so that the file cannot tell."""
    if chosen := find_column(rows, options.label_column, ()):
        return _labelling_of(rows, chosen)
    names = column_names(rows)
    found = [Labelling(name, "tags") for name in _tag_columns(rows, names)]
    found += [Labelling(name, "offsets") for name in _span_columns(rows, names, options)]
    found += [Labelling(name, "brackets") for name in _bracket_columns(rows, names, options, found)]
    # The gold of one file among several may have no entity, while its predictions have.
    empty = [name for name in names if says_gold(name) and _has_only_empty_lists(rows, name)]
    preferred = likeliest_gold([*(each.column for each in found), *empty])
    if not (found := [each for each in dict.fromkeys(found) if each.column in preferred]):
        return None
    main, *others = found
    if rivals := [other for other in others if _is_rival(rows, main, other)]:
        raise ambiguity(path, [repr(each.column) for each in (main, *rivals)])
    return main


def _has_only_empty_lists(rows: Sequence[Row], column: str) -> bool:
    cells = list(_cells(rows, column))
    return [] in cells and not any(cells)


def _labelling_of(rows: Sequence[Row], column: str) -> Labelling | None:
    if _count(has_tags, rows, column):
        return Labelling(column, "tags")
    if _count(has_spans, rows, column):
        return Labelling(column, "offsets")
    return Labelling(column, "brackets") if _count(has_brackets, rows, column) else None


def _tag_columns(rows: Sequence[Row], names: Sequence[str]) -> list[str]:
    """The one with the most usual name comes first."""
    if not any(name in names for name in WORD_COLUMNS):
        return []
    usual = [name for name in TAG_COLUMNS if name in names][:1]
    named = [name for name in (*usual, *filter(says_gold, names)) if _count(has_tags, rows, name)]
    return named and named + [name for name in names if are_tags(Counter(_tags(rows, name)))]


def _span_columns(rows: Sequence[Row], names: Sequence[str], options: GoldOptions) -> list[str]:
    """Those with usual names come first."""
    usual = [*SPAN_COLUMNS, *filter(says_gold, names)]
    found = [name for name in usual if _count(has_spans, rows, name)]
    found += [name for name in names if _count(is_span_list, rows, name)]
    # An output may have tagged words, and entities for other text columns than this one.
    own = fold(options.text_column or DEFAULT_TEXT_COLUMN).replace(".", "_") + "_entities"
    kinds = ("words", "entities") if own in names else ("words",)
    results = {f"{name.replace('.', '_')}_{kind}" for name in names for kind in kinds}
    return [name for name in found if name == own or name not in {"words", *results}]


def _bracket_columns(
    rows: Sequence[Row], names: Sequence[str], options: GoldOptions, others: Sequence[Labelling]
) -> list[str]:
    """A stray "[sic: ...]" does not make a column of plain text a rival."""
    counts = {name: _count(has_brackets, rows, name) for name in names}
    most = max([0, *counts.values(), *(_count(bool, rows, each.column) for each in others)])
    found = [name for name, n in counts.items() if 2 * n > most or (n and says_gold(name))]
    if others and (text := find_column(rows, options.text_column, TEXT_COLUMNS)):
        return [name for name in found if _cells(rows, name) != _cells(rows, text)]
    return found


def _is_rival(rows: Sequence[Row], main: Labelling, other: Labelling) -> bool:
    """Whether `other` might be the gold just as well, and says something else."""
    items = _items(rows, main.column)
    is_predicted = any(isinstance(item, dict) and "score" in item for item in items)
    if main.format != other.format:
        # Data sets often give the same labels in two formats.
        return is_predicted
    if main.format == "tags":
        return are_rivals(*(runs_of_types(_tags(rows, each.column)) for each in (main, other)))
    if main.format == "brackets":
        return _cells(rows, main.column) != _cells(rows, other.column)
    these, those = _spans(rows, main.column), _spans(rows, other.column)
    if main.column in SPAN_COLUMNS and other.column not in SPAN_COLUMNS and not is_predicted:
        # Spans of wholly other types are another layer, such as noun phrases.
        return these != those and share_a_type(chain(*these), chain(*those))
    return these != those


def _count(shows: Callable[[Any], bool], rows: Sequence[Row], column: str) -> int:
    return sum(map(shows, _cells(rows, column)))


def _cells(rows: Sequence[Row], column: str) -> list[Any]:
    return [row.values.get(column) for row in rows]


def _items(rows: Sequence[Row], column: str) -> list[Any]:
    return [item for cell in _cells(rows, column) if isinstance(cell, list) for item in cell]


def _tags(rows: Sequence[Row], column: str) -> list[str]:
    return [item for item in _items(rows, column) if isinstance(item, str)]


def _spans(rows: Sequence[Row], column: str) -> list[set[Span]]:
    return [set(filter(None, map(parse_span, _items([row], column)))) for row in rows]
