"""The plan of a run: the inputs, minus the parts that are already there."""

from collections.abc import Sequence
from dataclasses import dataclass

from batchner.corpus.discover import Listing, find_inputs
from batchner.errors import BatchnerError, UsageError
from batchner.job.planning.backlog import Backlog
from batchner.job.planning.fingerprints import Fingerprints
from batchner.job.planning.identity import Input, identify
from batchner.job.planning.layout import settle_layout
from batchner.job.planning.ledger import Entry, review
from batchner.job.planning.settings import read_options, wanted_settings
from batchner.job.planning.tasks import Task
from batchner.job.request import Job
from batchner.output.footer import Footer, Settings
from batchner.output.location import Output
from batchner.output.parts import Part, segments_of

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
    listing: Listing
    #: Whether `--limit` left rows out.
    is_cut_short: bool

    @property
    def done_rows(self) -> int:
        return sum(entry.segment.rows for entry in self.kept if entry.input is not None)


def list_inputs(job: Job, output: Output, may_be_empty: bool) -> Listing:
    return find_inputs(job.inputs, [str(output.path), str(output.state.path)], may_be_empty)


def make_plan(
    job: Job,
    output: Output,
    prints: Fingerprints,
    listing: Listing | None = None,
    agreed: Sequence[Settings] = (),
    as_recorded: bool = False,
) -> Plan:
    """`agreed` settings count as recorded. `as_recorded` puts those in place of the job's own."""
    parts = output.store.parts()
    segments = segments_of(parts)
    # An inbox that was emptied is a night without news, not a wrong call.
    listing = listing or list_inputs(job, output, may_be_empty=bool(parts))
    found = identify(
        listing.files, (s.source for s in segments), output.state.load("moved"), prints
    )
    # An --overwrite leaves its settings in the rows whose source is present, so those lead.
    present = {each.source.id for each in found.inputs}
    segments.sort(key=lambda segment: segment.source.id not in present)
    recorded = [*agreed, *dict.fromkeys(segment.settings for segment in segments)]
    settings = (
        recorded[0] if as_recorded and recorded else wanted_settings(job, recorded, output.state)
    )
    entries = review(parts, found.inputs, settings, prints)
    if not job.overwrite:
        _refuse_other_settings(entries, job)

    failures = listing.failures | found.failures
    backlog = Backlog(job, entries, failures)
    inputs = backlog.survey(found.inputs, prints, read_options(settings))
    prints.save()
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
        listing,
        backlog.is_cut_short,
    )


def _refuse_other_settings(entries: Sequence[Entry], job: Job) -> None:
    differing = [entry for entry in entries if entry.differences]
    # Rows whose source is gone keep their old settings through an --overwrite.
    if differing and (len(differing) == len(entries) or any(e.input for e in differing)):
        raise other_settings(job, differing[-1].differences)


def other_settings(job: Job, differences: Sequence[str]) -> UsageError:
    return UsageError(
        f"The output {job.output} was made with other settings: {'; '.join(differences)}. Repeat "
        "the earlier settings, add --overwrite to annotate again, or choose another output."
    )
