"""How far a job is, from its footers and the manifest that its last run left."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import msgspec

from batchner.errors import BatchnerError, UsageError
from batchner.job.history import History
from batchner.output.location import Output
from batchner.text.language import unread_of, unread_warning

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
    #: By name, why the last run did not take a file for an input.
    passed_over: dict[str, str]
    #: By language, the rows that no model is known to read, and a sentence that says so.
    unread: dict[str, int]
    unread_warning: str | None
    #: Documents with a page or an attachment that could not be read.
    partly_read: int
    #: More than one where earlier rows have kept the settings that they were made with.
    settings: list[dict[str, Any]]


def read_status(path: str, state_dir: str | None = None, verify: bool = False) -> Status:
    """With `verify`, every part is read, and the damaged ones are named in an error."""
    try:
        output = Output(path, state_dir)
        if verify and (damaged := output.store.damaged()):
            raise UsageError("\n".join(damaged))
        history = History.of(output)
        last_run = history.last_run
        if not (history.parts or history.is_complete or last_run.settings or last_run.sources):
            raise UsageError(f"{path} holds no batchner output. Give the path that followed -o.")
        return status_of(output, history)
    except OSError as error:
        raise BatchnerError(f"Cannot read the output {path}: {error}. Check access.") from error


def status_of(output: Output, history: History) -> Status:
    segments, remaining, manifest = history.segments, history.remaining(), history.last_run

    reasons: Counter[str] = Counter()
    examples: list[dict[str, Any]] = []
    unread: Counter[str] = Counter()
    for segment in segments:
        unread.update(segment.unread)
        rejects = output.rejects.index(segment)
        # Without their places, reasons fall into a few kinds.
        reasons.update(re.sub(r" (starting )?at column \d+", "", each.reason) for each in rejects)
        examples += msgspec.to_builtins(rejects[: _EXAMPLES - len(examples)])
    return Status(
        complete=history.is_complete and not remaining,
        parts=sum(bool(part.footer.segments) for part in history.parts),
        done=sum(segment.rows for segment in segments),
        remaining=remaining,
        uncounted_files=manifest.uncounted_files,
        rejected=sum(len(segment.rejected) for segment in segments),
        reject_reasons=dict(reasons.most_common()),
        reject_examples=examples,
        failed=manifest.failed,
        passed_over=manifest.passed_over,
        unread=unread_of(unread),
        unread_warning=unread_warning(unread),
        partly_read=sum(segment.partly_read for segment in segments),
        settings=[each.in_force() for each in dict.fromkeys(s.settings for s in segments)],
    )
