"""The plan of a run: the inputs, minus the parts that are already there."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from batchner.columns import WORDS_COLUMN
from batchner.corpus.columns import spellings
from batchner.corpus.discover import find_inputs
from batchner.corpus.output.footer import Footer, Segment, Settings
from batchner.corpus.output.location import Output
from batchner.corpus.output.parts import Part, part_name
from batchner.corpus.schema import settle
from batchner.errors import BatchnerError, UsageError
from batchner.job.fingerprints import Fingerprints
from batchner.job.identity import Input, identify
from batchner.job.ledger import Entry, gaps, review
from batchner.job.request import Job
from batchner.job.settings import read_options, wanted_settings
from batchner.job.tasks import Piece, Task, pack_pieces

# Up to this many files get parts of their own; more would make a crowd of tiny parts.
_FEW_FILES = 100


@dataclass(frozen=True)
class Plan:
    settings: Settings
    #: The columns of every part, as a footer without segments.
    layout: Footer
    parts: list[Part]
    #: The stored segments that stay.
    kept: list[Entry]
    tasks: list[Task]
    inputs: list[Input]
    #: By path, the files that cannot be annotated.
    failures: dict[str, BatchnerError]
    copies: dict[str, str]
    passed_over: list[tuple[str, str]]
    #: Whether `--limit` left rows out.
    is_cut_short: bool


def make_plan(job: Job, output: Output, prints: Fingerprints) -> Plan:
    parts = output.store.parts()
    segments = [segment for part in parts for segment in part.footer.segments]
    listing = find_inputs(job.inputs, [str(output.path), str(output.state.path)])
    settings = wanted_settings(job, list(dict.fromkeys(s.settings for s in segments)), prints)
    found = identify(
        listing.files, (s.source for s in segments), output.state.load("moved"), prints
    )
    entries = review(parts, found.inputs, settings)
    if not job.overwrite:
        _refuse_other_settings(entries, job)

    planner = _Planner(job, settings, entries, found.failures, prints)
    inputs = planner.survey(found.inputs)
    layout = planner.settle_layout()
    return Plan(
        settings,
        layout,
        parts,
        [entry for entry in entries if not planner.is_replaced(entry)],
        list(planner.tasks(parts, share_parts=len(listing.files) > _FEW_FILES)),
        inputs,
        found.failures,
        found.copies,
        listing.passed_over,
        planner.is_cut_short,
    )


def _refuse_other_settings(entries: Sequence[Entry], job: Job) -> None:
    differing = [entry for entry in entries if entry.differences]
    # Rows whose source is gone keep their old settings through an --overwrite.
    if differing and (len(differing) == len(entries) or any(e.input for e in differing)):
        raise UsageError(
            f"The output {job.output} was made with other settings: "
            f"{'; '.join(differing[-1].differences)}. Repeat the earlier settings, add "
            "--overwrite to annotate again, or choose another output."
        )


class _Planner:
    def __init__(
        self,
        job: Job,
        settings: Settings,
        entries: list[Entry],
        failures: dict[str, BatchnerError],
        prints: Fingerprints,
    ) -> None:
        self._job, self._settings, self._entries = job, settings, entries
        self._failures, self._prints = failures, prints
        self._entries_of: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            self._entries_of[entry.segment.source.id].append(entry)
        #: By source id, all the wanted rows of each file that has work left.
        self._open: dict[str, Piece] = {}
        self.is_cut_short = False

    def is_replaced(self, entry: Entry) -> bool:
        return (
            entry.is_stale
            and entry.input is not None
            and entry.input.file.path not in self._failures
        )

    def survey(self, inputs: Sequence[Input]) -> list[Input]:
        """Scan the files that have work left. Returns the inputs with their rows counted."""
        counted, allowance = [], self._job.limit
        for each in inputs:
            entries = self._entries_of[each.source.id]
            if not self._job.overwrite and any(entry.is_rewritten for entry in entries):
                self._failures[each.file.path] = UsageError(
                    f"{each.file.path}: It was rewritten after it was annotated, and its old "
                    "annotations stay. Add --overwrite to replace them."
                )
                continue
            done = sum(e.segment.stop - e.segment.start for e in entries if not e.is_stale)
            if done != each.source.rows and allowance != 0:
                try:
                    survey = self._prints.survey(each.file, read_options(self._settings))
                except BatchnerError as error:
                    self._failures[each.file.path] = error
                    continue
                each = replace(each, source=replace(each.source, rows=survey.rows))
                stop = survey.rows if allowance is None else min(survey.rows, allowance)
                self._open[each.source.id] = Piece(each.file, each.source, survey, 0, stop)
            if allowance is not None:
                self.is_cut_short |= (
                    done != each.source.rows and not 0 <= each.source.rows <= allowance
                )
                allowance = max(allowance - max(each.source.rows, 0), 0)
            counted.append(each)
        return counted

    def settle_layout(self) -> Footer:
        """Find the columns, and fail the files that do not fit them."""
        settings = self._settings
        while True:
            kept = [entry for entry in self._entries if not self.is_replaced(entry)]
            footers = {entry.part.name: entry.part.footer for entry in kept}.values()
            # Parts differ only where a widening was interrupted.
            stored, _ = settle(None, [footer.input_schema for footer in footers])
            pieces = list(self._open.values())
            schemas = [piece.survey.schema for piece in pieces]
            schema, conflicts = settle(stored, schemas)
            has_words = settings.words or any(entry.segment.settings.words for entry in kept)
            for index, own in enumerate(schemas):
                if clash := _clash(own, settings.output_column, has_words):
                    conflicts[index] = clash
            if not conflicts:
                break
            # A failed file keeps its old rows, whose columns may change the answer.
            for index, reason in conflicts.items():
                path = pieces[index].file.path
                self._failures[path] = UsageError(f"{path}: {reason}")
                del self._open[pieces[index].source.id]
        if clash := _clash(schema, settings.output_column, has_words):
            raise UsageError(f"The output {self._job.output}: {clash}")
        absent = [name for name in settings.keep_columns or () if not spellings(schema.names, name)]
        if absent and any(piece.stop for piece in pieces):
            raise UsageError(
                f"--keep-columns names {', '.join(absent)}, which no input has. Check the spelling."
            )
        return Footer(schema, settings.output_column, has_words, ())

    def tasks(self, parts: Sequence[Part], share_parts: bool) -> Iterator[Task]:
        """Stale rows are redone in the part that holds them, which keeps their place."""
        contents: dict[str, list[Piece | Segment]] = defaultdict(list)
        covered = defaultdict(list)
        for entry in self._entries:
            if not self.is_replaced(entry):
                covered[entry.segment.source.id].append((entry.segment.start, entry.segment.stop))
        for entry in self._entries:
            segment, ranges = entry.segment, covered[entry.segment.source.id]
            if not self.is_replaced(entry):
                contents[entry.part.name].append(segment)
            elif whole := self._open.get(segment.source.id):
                for start, stop in list(
                    gaps([(0, segment.start), *ranges], min(segment.stop, whole.stop))
                ):
                    contents[entry.part.name].append(whole.between(start, stop))
                    ranges.append((start, stop))
        for name, content in contents.items():
            if (task := Task(name, tuple(content))).pieces:
                yield task

        remaining = (
            whole.between(start, stop)
            for whole in self._open.values()
            for start, stop in gaps(covered[whole.source.id], whole.stop)
        )
        taken = {part.name for part in parts}
        for pieces in pack_pieces(remaining, self._job.part_rows, share_parts):
            yield Task(part_name(pieces[0].source, pieces[0].start, taken), tuple(pieces))


def _clash(schema: pa.Schema, output_column: str, has_words: bool) -> str | None:
    if found := spellings(schema.names, output_column):
        return f"It already has a column {found[0]!r}. Name the new one with --output-column."
    if has_words and (found := spellings(schema.names, WORDS_COLUMN)):
        return (
            f"It already has a column {found[0]!r}, which --words would add. "
            "Leave that column out with --keep-columns, or drop --words."
        )
    return None
