"""Checking what a checkpoint's config.json says about its labels and its own choices."""

import re
from collections.abc import Mapping
from typing import Any

from batchner.errors import UsageError
from batchner.options import CHOICES
from batchner.text.view import CLEANING
from batchner.text.words import WORD_RULES

_RECORDED_CHOICES = {
    "word_rule": tuple(WORD_RULES),
    "reading": CHOICES["reading"][1:],
    "aggregation": ("first", "average", "max", "token"),
}


def name_labels(
    model: str, id2label: Mapping[int, str], names: Mapping[str, str] | None
) -> tuple[str, ...]:
    if sorted(id2label) != list(range(len(id2label))):
        raise UsageError(
            f"The model {model} does not number its labels from 0 to {len(id2label) - 1}. "
            "Correct id2label in its config.json."
        )
    own = [str(id2label[index]) for index in range(len(id2label))]
    names = names or {}
    if unknown := set(names) - {*own, *map(str, range(len(own)))}:
        raise UsageError(
            f"--labels names {', '.join(sorted(unknown))}, but the model {model} has ids 0 to "
            f"{len(own) - 1}, called {', '.join(own)}. Use those as its keys."
        )
    labels = tuple(names.get(str(index), names.get(name, name)) for index, name in enumerate(own))
    if unnamed := [label for label in labels if re.fullmatch(r"LABEL_\d+", label)]:
        raise UsageError(
            f"The model {model} does not say what {', '.join(unnamed)} mean. Name all "
            f'{len(own)} labels with --labels MAP.json, as in {{"0": "O", "1": "B-PER"}}.'
        )
    return labels


def checked_record(model: str, record: Any) -> Mapping[str, Any]:
    if need := _unmet_need(record):
        raise UsageError(
            f"The model {model} records {record!r} for batchner in its config.json, but {need}. "
            "Correct the entry."
        )
    return dict(record)


def _unmet_need(record: Any) -> str | None:
    if not isinstance(record, Mapping):
        return "that must be an object"
    if not isinstance(record.get("window", 0), int):
        return "a window must be a whole number"
    for name, choices in _RECORDED_CHOICES.items():
        if record.get(name, choices[0]) not in choices:
            return f"a {name} must be one of {', '.join(choices)}"
    steps = record.get("cleaning", [])
    if not (isinstance(steps, list) and all(step in CLEANING for step in steps)):
        return f"cleaning must list some of {', '.join(CLEANING)}"
    return None
