"""How far a job is, from its footers and the note that its last run left."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from batchner.errors import BatchnerError, UsageError
from batchner.job.planning.plan import Plan
from batchner.job.planning.settings import differences
from batchner.output.location import Output
from batchner.output.parts import segments_of

_EXAMPLES = 10


@dataclass(frozen=True)
class Status:
    complete: bool
    parts: int
    #: Rows in the output, and records that the inputs held beyond them at the last run.
    done: int
    remaining: int
    #: Files that the last run did not get to count.
    uncounted_files: int
    rejected: int
    reject_reasons: dict[str, int]
    reject_examples: list[dict[str, Any]]
    failed: dict[str, str]
    #: More than one only during an --overwrite, or where it met sources that were gone.
    settings: list[dict[str, Any]]


def note_inputs(plan: Plan, output: Output) -> None:
    """Keep what the footers cannot say: the files not yet begun, and those that have moved."""
    recorded = {s.source.id: s.source.path for s in segments_of(plan.parts)}
    moved = {
        each.source.id: each.file.path
        for each in plan.inputs
        if recorded.get(each.source.id, each.file.path) != each.file.path
    }
    known = output.state.load("moved")
    present = {each.source.id for each in plan.inputs}
    if (moved := {id: path for id, path in known.items() if id not in present} | moved) != known:
        output.state.save("moved", moved)
    rows = {each.source.key: each.source.rows for each in plan.inputs}
    settings = dict.fromkeys(s.settings for s in segments_of(plan.parts))
    note = {
        "rows": rows,
        "stale": [repr(each) for each in settings if differences(plan.settings, each)],
        "failed": {path: str(error) for path, error in plan.failures.items()},
    }
    if note != output.state.load("inputs"):
        output.state.save("inputs", note)


def read_status(path: str, state_dir: str | None = None) -> Status:
    try:
        return _status_of(Output(path, state_dir), path)
    except OSError as error:
        raise BatchnerError(f"Cannot read the output {path}: {error}. Check access.") from error


def _status_of(output: Output, path: str) -> Status:
    parts, note = output.store.parts(), output.state.load("inputs")
    if not parts and not note and not output.store.is_complete():
        raise UsageError(f"{path} holds no batchner output. Give the path that followed -o.")
    segments = segments_of(parts)

    totals: dict[str, int] = defaultdict(int)
    covered: Counter[str] = Counter()
    for segment in segments:
        key = segment.source.key
        totals[key] = max(totals[key], segment.source.rows)
        if not note.get("stale") or repr(segment.settings) not in note["stale"]:
            covered[key] += segment.stop - segment.start
    expected = note.get("rows", totals)
    complete = output.store.is_complete()

    reasons: Counter[str] = Counter()
    examples: list[dict[str, Any]] = []
    for segment in segments:
        rejects = output.rejects.index(segment) if segment.rejected else []
        # Without their places, reasons fall into a few kinds.
        reasons.update(
            re.sub(r" (starting )?at column \d+", "", reject["reason"]) for reject in rejects
        )
        examples += rejects[: _EXAMPLES - len(examples)]
    return Status(
        complete=complete,
        parts=len(parts),
        done=sum(segment.rows for segment in segments),
        remaining=0
        if complete
        else sum(max(rows - covered[key], 0) for key, rows in expected.items()),
        uncounted_files=sum(rows < 0 for rows in expected.values()),
        rejected=sum(len(segment.rejected) for segment in segments),
        reject_reasons=dict(reasons.most_common()),
        reject_examples=examples,
        failed=note.get("failed", {}),
        settings=[vars(each) for each in dict.fromkeys(s.settings for s in segments)],
    )
