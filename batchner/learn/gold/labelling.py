"""Which column of a table holds the labels, and in which format."""

from collections import Counter
from collections.abc import Sequence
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
        return next(iter(_labelled_columns(rows, [chosen], chosen)), None)
    names = _without_other_results(column_names(rows), options)
    found = _labelled_columns(rows, names, None)
    # The gold of one file among several may have no entity, while its predictions have.
    empty = [name for name in names if says_gold(name) and [] in _cells(rows, name)]
    preferred = likeliest_gold([*(each.column for each in found), *empty])
    if not (found := [each for each in found if each.column in preferred]):
        return None
    main, *others = found
    if rivals := [other for other in others if _is_rival(rows, main, other, options)]:
        raise ambiguity(path, [repr(each.column) for each in (main, *rivals)])
    return main


def _without_other_results(names: Sequence[str], options: GoldOptions) -> list[str]:
    """An output has entities for each text column and may have tagged words. Only one fits."""
    own = fold(options.text_column or DEFAULT_TEXT_COLUMN).replace(".", "_") + "_entities"
    results = ("_words", "_entities") if own in names else ("_words",)
    return [
        name for name in names if name == own or says_gold(name) or not f"_{name}".endswith(results)
    ]


def _labelled_columns(
    rows: Sequence[Row], names: Sequence[str], chosen: str | None
) -> list[Labelling]:
    """The likeliest first: by format, and then by how usual the name is."""
    named = [name for name in names if name == chosen or says_gold(name)]
    tag_names = []
    if chosen or find_column(rows, None, WORD_COLUMNS):
        tag_names = [*named, *[name for name in TAG_COLUMNS if name in names][:1]]
    if tags := [name for name in tag_names if any(map(has_tags, _cells(rows, name)))]:
        tags += [name for name in names if are_tags(Counter(_tags(rows, name)))]

    span_names = [*named, *(name for name in SPAN_COLUMNS if name in names)]
    spans = [name for name in span_names if any(map(has_spans, _cells(rows, name)))]
    spans += [name for name in names if any(map(is_span_list, _cells(rows, name)))]

    counts = {name: sum(map(has_brackets, _cells(rows, name))) for name in names}
    # A stray "[sic: ...]" does not make a column of plain text a rival.
    brackets = [name for name in names if 2 * counts[name] > max(counts.values())]

    found = [Labelling(name, "tags") for name in tags]
    found += [Labelling(name, "offsets") for name in spans]
    found += [Labelling(name, "brackets") for name in brackets]
    return list(dict.fromkeys(found))


def _is_rival(rows: Sequence[Row], main: Labelling, other: Labelling, options: GoldOptions) -> bool:
    """Whether `other` might be the gold just as well, and says something else."""
    if main.format == other.format == "tags":
        return are_rivals(*(runs_of_types(_tags(rows, each.column)) for each in (main, other)))
    if main.format == other.format == "brackets":
        return _cells(rows, main.column) != _cells(rows, other.column)
    if main.format != "offsets":
        return False
    is_predicted = any(
        isinstance(item, dict) and "score" in item for item in _items(rows, main.column)
    )
    if other.format == "brackets":
        # Brackets in the text that the model read are no labels.
        text = find_column(rows, options.text_column, TEXT_COLUMNS) or other.column
        return is_predicted and _cells(rows, other.column) != _cells(rows, text)
    these, those = _spans(rows, main.column), _spans(rows, other.column)
    # Beside a usual name, spans of other types are another layer, such as noun phrases.
    is_layer = main.column in SPAN_COLUMNS and other.column not in SPAN_COLUMNS
    is_layer = is_layer and not share_a_type(set().union(*these), set().union(*those))
    return these != those and (is_predicted or not is_layer)


def _cells(rows: Sequence[Row], column: str) -> list[Any]:
    return [row.values.get(column) for row in rows]


def _items(rows: Sequence[Row], column: str) -> list[Any]:
    return [item for cell in _cells(rows, column) if isinstance(cell, list) for item in cell]


def _tags(rows: Sequence[Row], column: str) -> list[str]:
    return [item for item in _items(rows, column) if isinstance(item, str)]


def _spans(rows: Sequence[Row], column: str) -> list[set[Span]]:
    return [set(filter(None, map(parse_span, _items([row], column)))) for row in rows]
