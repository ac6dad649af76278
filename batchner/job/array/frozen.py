"""A plan kept in the state folder, so that the shards of an array need not each make it."""

import uuid
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from batchner.corpus.discover import Listing
from batchner.corpus.s3 import is_url
from batchner.errors import BatchnerError, UsageError
from batchner.job.array.sharding import shares_of
from batchner.job.array.task_table import Assignment, file_from_json, read_assignment, write_tasks
from batchner.job.planning.fingerprints import digest_of
from batchner.job.planning.plan import Plan
from batchner.job.planning.settings import read_options
from batchner.job.request import Job, Shard
from batchner.output.footer import Footer, Settings
from batchner.output.parts import segments_of
from batchner.output.state import State

_FAILED = b"failed"


@dataclass(frozen=True)
class FrozenPlan:
    id: str
    inputs: list[str]
    #: The digest of the file list, or None where `batchner plan` has fixed the list.
    listed: str | None
    #: The options that shaped the tasks.
    shape: str
    layout: Footer
    #: The settings planned for, and those that the output held by then.
    settings: Settings
    recorded: list[Settings]
    failures: dict[str, BatchnerError]
    needs_repairs: bool
    #: The size of the array that finished it.
    closed_by: int | None = None


def absolute_inputs(job: Job) -> list[str]:
    return [
        name if is_url(name) else str(Path(name).expanduser().absolute()) for name in job.inputs
    ]


def listing_digest(listing: Listing) -> str:
    return digest_of(ascii((listing.files, sorted(listing.failures))).encode())


def shape_of(job: Job, settings: Settings, has_parts: bool) -> str:
    columns = read_options(settings), settings.output_column, settings.words
    return repr((columns, job.part_rows, job.limit, job.overwrite and has_parts))


class PlanStore:
    """Whoever changes the plan or the agreed settings must hold the turn."""

    def __init__(self, state: State) -> None:
        self._state, self._files = state, state.folder.subfolder("plans")

    def freeze(self, job: Job, plan: Plan, is_fixed: bool, needs_repairs: bool) -> FrozenPlan:
        recorded = dict.fromkeys(s.settings for s in segments_of(plan.parts))
        frozen = FrozenPlan(
            uuid.uuid4().hex,
            absolute_inputs(job),
            None if is_fixed else listing_digest(plan.listing),
            shape_of(job, plan.settings, bool(recorded)),
            plan.layout,
            plan.settings,
            list(recorded),
            plan.failures,
            needs_repairs,
        )
        # A shard that is just starting may be about to open the last plan's tasks.
        last = self.load()
        for name in self._files.names():
            if not (last and name.startswith(last.id)):
                self._files.delete(name)
        self._files.publish([(f"{frozen.id}.parquet", partial(write_tasks, shares_of(plan)))])
        listing = {
            "files": [vars(file) for file in plan.listing.files],
            "passed_over": plan.listing.passed_over,
            "failures": _errors_to_json(plan.listing.failures),
        }
        self._state.save("listing", listing)
        self._save(frozen)
        return frozen

    def load(self) -> FrozenPlan | None:
        if not (note := self._state.load("plan")):
            return None
        decoded: dict[str, Any] = {
            "layout": Footer.decode(note["layout"].encode(), "The plan"),
            "settings": Settings.from_json(note["settings"]),
            "recorded": [Settings.from_json(each) for each in note["recorded"]],
            "failures": _errors_from_json(note["failures"]),
        }
        return FrozenPlan(**note | decoded)

    def listing(self) -> Listing | None:
        if not (note := self._state.load("listing")):
            return None
        return Listing(
            [file_from_json(file) for file in note["files"]],
            [(name, why) for name, why in note["passed_over"]],
            _errors_from_json(note["failures"]),
        )

    def assignment(self, frozen: FrozenPlan, shard: Shard) -> Assignment:
        with self._files.open(f"{frozen.id}.parquet") as stream:
            return read_assignment(stream, shard)

    def note_finish(self, frozen: FrozenPlan, shard: Shard, has_failed: bool) -> None:
        self._files.write(_report_name(frozen, shard), _FAILED * has_failed)

    def is_spent(self, frozen: FrozenPlan, shard: Shard) -> bool:
        """A fixed list outlasts the job's end for those of its shards that have yet to start."""
        report = self._files.read(_report_name(frozen, shard))
        if frozen.closed_by is None:
            return report == _FAILED
        return frozen.listed is not None or report is not None or frozen.closed_by != shard.of

    def close(self, frozen: FrozenPlan, shard: Shard) -> None:
        self._save(replace(frozen, closed_by=shard.of))
        self._state.folder.delete("agreed.json")

    def discard(self) -> None:
        for name in ("plan.json", "agreed.json"):
            if self._state.folder.exists(name):
                self._state.folder.delete(name)

    def agreed(self) -> list[Settings]:
        """The settings of the first shard that loaded the model, if one has."""
        note = self._state.load("agreed")
        return [Settings.from_json(note)] if note else []

    def agree(self, settings: Settings) -> None:
        self._state.save("agreed", vars(settings))

    def _save(self, frozen: FrozenPlan) -> None:
        encoded = {
            "layout": frozen.layout.encode(),
            "settings": vars(frozen.settings),
            "recorded": [vars(each) for each in frozen.recorded],
            "failures": _errors_to_json(frozen.failures),
        }
        self._state.save("plan", vars(frozen) | encoded)


def _report_name(frozen: FrozenPlan, shard: Shard) -> str:
    return f"{frozen.id}-{shard.number}-of-{shard.of}"


def _errors_to_json(errors: dict[str, BatchnerError]) -> dict[str, tuple[bool, str]]:
    return {path: (isinstance(error, UsageError), str(error)) for path, error in errors.items()}


def _errors_from_json(notes: dict[str, tuple[bool, str]]) -> dict[str, BatchnerError]:
    return {
        path: (UsageError if is_final else BatchnerError)(message)
        for path, (is_final, message) in notes.items()
    }
