"""What a run did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from batchner.errors import BatchnerError
from batchner.finders.finder import agreement_of
from batchner.job.plan import Plan
from batchner.job.request import Job
from batchner.text.language import unread_of


@dataclass
class Summary:
    #: Rows annotated by this run, and rows that were done already.
    documents: int = 0
    skipped: int = 0
    #: Bad rows that no earlier run accepted, and all the bad rows of the output.
    rejected: int = 0
    rejected_total: int = 0
    entities: int = 0
    null_text: int = 0
    #: Rows in which a lone surrogate became U+FFFD.
    repaired: int = 0
    #: Documents with a page or an attachment that could not be read.
    partly_read: int = 0
    tokens: int = 0
    source_tokens: int = 0
    #: By language, the rows that no model of the job is known to read.
    unread: dict[str, int] = field(default_factory=dict)
    #: With a draft or 8-bit products: span F1 against the exact way, and the spans it rests on.
    agreement: float | None = None
    agreement_spans: int = 0
    seconds: float = 0.0
    startup_seconds: float = 0.0
    complete: bool = False
    #: Why it ran on the CPU, on a machine that has a GPU.
    device_warning: str | None = None
    #: File names. Where there is more to say, they map to the original or to the reason.
    removed: list[str] = field(default_factory=list)
    copies: dict[str, str] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    #: By path, the stored rows that `--overwrite` dropped.
    dropped: dict[str, int] = field(default_factory=dict)
    #: Whatever else the job's product has counted.
    counts: Counter[str] = field(default_factory=Counter)

    def note_inputs(self, plan: Plan) -> None:
        sources, holders = plan.verdict.sources, plan.verdict.holders
        gone = (each for each in sources.leaves() if not plan.verdict.places[each.content.key])
        # A name that is in use again, as a log's is, would be reported for ever.
        present = {each.path for each in plan.scan.inputs} | plan.failures.keys()
        self.removed = list({s.path: s.name for s in gone if s.path not in present}.values())
        names = {key: {source.name for source in found} for key, found in sources.by_key.items()}
        self.copies = {
            each.name: sources.by_key[key][0].name
            for each in plan.scan.inputs
            if (key := each.content.key) in names
            and each.name not in names[key]
            and len(holders[key]) > len(sources.by_key[key])
        }
        self.passed_over = dict(plan.scan.listing.passed_over)

    def note_counts(self, counts: Counter[str]) -> None:
        vars(self).update({name: count for name, count in counts.items() if hasattr(self, name)})
        self.agreement, self.agreement_spans = agreement_of(counts), counts["checked_expected"]
        self.unread, self.counts = unread_of(counts), counts

    def as_json(self, job: Job) -> dict[str, Any]:
        found = {name: value for name, value in vars(self).items() if name != "counts"}
        for name in ("copies", "passed_over", "failed"):
            found[name] = job.privacy.by_file(found[name], with_notes=name == "passed_over")
        return found

    def note_failures(self, failures: dict[str, BatchnerError]) -> None:
        self.failed = {path: str(error) for path, error in failures.items()}


class UnfinishedError(BatchnerError):
    """The run did all it could, and `summary` says what; the output is not complete."""

    def __init__(self, cause: BatchnerError, summary: Summary) -> None:
        super().__init__(str(cause), cause.sealed)
        self.exit_code = cause.exit_code
        self.summary = summary
