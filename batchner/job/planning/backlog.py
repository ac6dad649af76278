"""The rows that the output lacks or must replace, and the tasks that supply them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from batchner.corpus.records import ReadOptions
from batchner.errors import BatchnerError, UsageError
from batchner.job.planning.fingerprints import Fingerprints
from batchner.job.planning.identity import Input
from batchner.job.planning.ledger import Entry, gaps
from batchner.job.planning.tasks import Piece, Task, pack_pieces
from batchner.job.request import Job
from batchner.output.footer import Segment
from batchner.output.parts import part_name


class Backlog:
    def __init__(self, job: Job, entries: list[Entry], failures: dict[str, BatchnerError]) -> None:
        self._job, self._entries, self._failures = job, entries, failures
        #: By source id, all the wanted rows of each file that has work left.
        self.pieces: dict[str, Piece] = {}
        self.is_cut_short = False

    def kept(self) -> list[Entry]:
        return [entry for entry in self._entries if not self._is_replaced(entry)]

    def fail(self, piece: Piece, reason: str) -> None:
        self._failures[piece.file.path] = UsageError(f"{piece.file.path}: {reason}")
        del self.pieces[piece.source.id]

    def survey(
        self, inputs: Sequence[Input], prints: Fingerprints, options: ReadOptions
    ) -> list[Input]:
        """Scan the files that have work left. Returns the inputs with their rows counted."""
        entries_of = defaultdict(list)
        for entry in self._entries:
            entries_of[entry.segment.source.id].append(entry)
        counted, allowance = [], self._job.limit
        if allowance is None:
            unfinished = [e for e in inputs if _done(entries_of[e.source.id]) != e.source.rows]
            prints.survey_ahead([each.file for each in unfinished], options)
        for each in inputs:
            entries = entries_of[each.source.id]
            if not self._job.overwrite and any(entry.is_rewritten for entry in entries):
                self._failures[each.file.path] = UsageError(
                    f"{each.file.path}: It was rewritten after it was annotated, and its old "
                    "annotations stay. Add --overwrite to replace them."
                )
                continue
            done = _done(entries)
            if done != each.source.rows and allowance != 0:
                try:
                    survey = prints.survey(each.file, options)
                except BatchnerError as error:
                    self._failures[each.file.path] = error
                    continue
                each = replace(each, source=replace(each.source, rows=survey.rows))
                stop = survey.rows if allowance is None else min(survey.rows, allowance)
                self.pieces[each.source.id] = Piece(each.file, each.source, survey, 0, stop)
            rows = each.source.rows
            if allowance is not None:
                if done != rows and not 0 <= rows <= allowance:
                    _refuse_to_drop(entries, allowance)
                    self.is_cut_short = True
                allowance = max(allowance - max(rows, 0), 0)
            counted.append(each)
        return counted

    def tasks(self, taken_names: set[str], share_parts: bool) -> Iterator[Task]:
        """Stale rows are redone in the part that holds them, which keeps their place."""
        covered = defaultdict(list)
        for entry in self.kept():
            covered[entry.segment.source.id].append((entry.segment.start, entry.segment.stop))
        contents: dict[str, list[Piece | Segment]] = defaultdict(list)
        for entry in self._entries:
            segment, ranges = entry.segment, covered[entry.segment.source.id]
            if not self._is_replaced(entry):
                contents[entry.part.name].append(segment)
            elif whole := self.pieces.get(segment.source.id):
                redone = list(gaps([(0, segment.start), *ranges], min(segment.stop, whole.stop)))
                contents[entry.part.name] += [whole.between(*rows).trimmed() for rows in redone]
                ranges += redone
        for name, content in contents.items():
            if (task := Task(name, tuple(content))).pieces:
                yield task

        remaining = (
            whole.between(start, stop)
            for whole in self.pieces.values()
            for start, stop in gaps(covered[whole.source.id], whole.stop)
        )
        for pieces in pack_pieces(remaining, self._job.part_rows, share_parts):
            yield Task(part_name(pieces[0].source, pieces[0].start, taken_names), tuple(pieces))

    def _is_replaced(self, entry: Entry) -> bool:
        return (
            entry.is_stale
            and entry.input is not None
            and entry.input.file.path not in self._failures
        )


def _done(entries: Sequence[Entry]) -> int:
    return sum(each.segment.stop - each.segment.start for each in entries if not each.is_stale)


def _refuse_to_drop(entries: Sequence[Entry], allowance: int) -> None:
    if any(entry.is_stale and entry.segment.stop > allowance for entry in entries):
        raise UsageError(
            "With --limit, --overwrite would drop annotations beyond the limit and not replace "
            "them. Leave --limit out, or send the trial to another output."
        )
