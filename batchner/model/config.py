"""Checking what a checkpoint's config.json says about its labels and its own choices."""

import re
from collections.abc import Mapping
from typing import Any

from batchner.errors import UsageError
from batchner.text.words import DEFAULT_WORD_RULE, WORD_RULES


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
    if not (
        isinstance(record, Mapping)
        and isinstance(record.get("window", 0), int)
        and record.get("word_rule", DEFAULT_WORD_RULE) in list(WORD_RULES)
    ):
        raise UsageError(
            f"The model {model} records {record!r} for batchner in its config.json. A window must "
            f"be a whole number and a word_rule one of {', '.join(WORD_RULES)}. Correct the entry."
        )
    return record
