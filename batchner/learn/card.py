"""The model card: a checkpoint's README."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from batchner.learn.scores import SCORE_HEADINGS, Score, score_cells
from batchner.model.locate import is_local


def model_card(
    base: str, summary: str, scores: Mapping[str, Score], facts: Mapping[str, Any]
) -> str:
    """`summary` says how the model was made and what the `scores`, by row name, were taken on."""
    base_name = Path(base).resolve().name if is_local(base) else base
    score_rows = [[name, *score_cells(score)] for name, score in scores.items()]
    lines = [
        "---",
        "library_name: transformers",
        "pipeline_tag: token-classification",
        # A local path means nothing to others, and may give away a user's name.
        *([] if is_local(base) else [f"base_model: {json.dumps(base)}"]),
        "tags: [named-entity-recognition, batchner]",
        "---",
        "",
        f"# Named-entity tagger from {_escaped(base_name)}",
        "",
        summary,
        "",
        *([*_table(["", *SCORE_HEADINGS], score_rows), ""] if scores else []),
        *_table(["setting", "value"], [[name, str(value)] for name, value in facts.items()]),
        "",
        "Run it with `batchner annotate INPUT -o OUT --model THIS_FOLDER`, or with",
        '`pipeline("token-classification", THIS_FOLDER, aggregation_strategy="first")`.',
    ]
    return "\n".join(lines) + "\n"


def _table(headings: list[str], rows: list[list[str]]) -> list[str]:
    rule = ["---"] * len(headings)
    return [f"| {' | '.join(map(_escaped, row))} |" for row in [headings, rule, *rows]]


def _escaped(text: str) -> str:
    return re.sub(r"[\\|<>\[\]*`]", r"\\\g<0>", " ".join(text.split()))
