"""The plan of a run: the inputs, minus the parts that are already there."""

from collections.abc import Sequence
from dataclasses import dataclass

from batchner.corpus.discover import find_inputs
from batchner.corpus.output.footer import Footer, Settings
from batchner.corpus.output.location import Output
from batchner.corpus.output.parts import Part
from batchner.errors import BatchnerError, UsageError
from batchner.job.backlog import Backlog
from batchner.job.fingerprints import Fingerprints
from batchner.job.identity import Input, identify
from batchner.job.layout import settle_layout
from batchner.job.ledger import Entry, review
from batchner.job.request import Job
from batchner.job.settings import read_options, wanted_settings
from batchner.job.tasks import Task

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
    # An inbox that was emptied is a night without news, not a wrong call.
    listing = find_inputs(job.inputs, [str(output.path), str(output.state.path)], bool(parts))
    found = identify(
        listing.files, (s.source for s in segments), output.state.load("moved"), prints
    )
    # An --overwrite leaves its settings in the rows whose source is present, so those lead.
    present = {each.source.id for each in found.inputs}
    segments.sort(key=lambda segment: segment.source.id not in present)
    settings = wanted_settings(job, list(dict.fromkeys(s.settings for s in segments)), prints)
    entries = review(parts, found.inputs, settings, prints)
    if not job.overwrite:
        _refuse_other_settings(entries, job)

    failures = listing.failures | found.failures
    backlog = Backlog(job, entries, failures)
    inputs = backlog.survey(found.inputs, prints, read_options(settings))
    layout = settle_layout(backlog, settings)
    tasks = backlog.tasks({part.name for part in parts}, len(listing.files) > _FEW_FILES)
    return Plan(
        settings,
        layout,
        parts,
        backlog.kept(),
        list(tasks),
        inputs,
        failures,
        found.copies,
        listing.passed_over,
        backlog.is_cut_short,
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
