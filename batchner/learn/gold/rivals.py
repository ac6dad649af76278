"""Telling the gold from a model's predictions, where a file has several columns of labels."""

import re
from collections.abc import Iterable, Sequence

from batchner.errors import UsageError
from batchner.learn.gold.examples import Span

_GOLD_WORDS = frozenset({"gold", "golden", "true", "truth"})
# What else the gold's name may say. `gold_pos` is the gold of something else.
_LABEL_WORD = re.compile(
    r"(tag|label|span|ent|annotation)s?|entity|entities|ner?|bio|iob|y|ground|standard"
)
_PREDICTION_WORD = re.compile(r"preds?|predict(ed|ions?)?|guess(ed|es)?")


def says_gold(name: str) -> bool:
    words = {word for word in _words_of(name) if not _LABEL_WORD.fullmatch(word)}
    return bool(words) and words <= _GOLD_WORDS


def likeliest_gold(names: Sequence[str]) -> list[str]:
    """Those that say they are the gold, or else those that do not say they are predictions."""
    others = [name for name in names if not any(map(_PREDICTION_WORD.fullmatch, _words_of(name)))]
    return [name for name in names if says_gold(name)] or others or list(names)


def share_a_type(these: Iterable[Span], those: Iterable[Span]) -> bool:
    return not {span.label for span in these}.isdisjoint(span.label for span in those)


def are_rivals(main: set[Span], other: set[Span]) -> bool:
    """Whether two columns of tags disagree, and are not layers: finer types or nested entities."""
    if main == other or not share_a_type(main, other):
        return False
    covered = {position for span in main for position in range(span.start, span.end)}
    inside = [span for span in other - main if span.start in covered and span.end - 1 in covered]
    # The same entity, cut shorter, is no nested one.
    openings = {(span.start, span.label) for span in main}
    nested = [span for span in inside if (span.start, span.label) not in openings]
    return 2 * len(nested) <= len(other)


def ambiguity(path: str, columns: Iterable[str]) -> UsageError:
    return UsageError(
        f"{path}: the labels could be in {' or '.join(columns)}, which differ. One may hold a "
        "model's predictions. Choose the gold with --label-column."
    )


def _words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name)
