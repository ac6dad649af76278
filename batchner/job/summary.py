"""What a run did."""

import time
from collections import Counter
from dataclasses import dataclass, field

from batchner.annotator.agreement import agreement_of
from batchner.errors import BatchnerError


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
    tokens: int = 0
    source_tokens: int = 0
    #: With a draft or 8-bit products: span F1 against the exact way, and the spans it rests on.
    agreement: float | None = None
    agreement_spans: int = 0
    seconds: float = 0.0
    startup_seconds: float = 0.0
    complete: bool = False
    #: File names. Where there is more to say, they map to the original or to the reason.
    removed: list[str] = field(default_factory=list)
    copies: dict[str, str] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def note_counts(self, counts: Counter[str]) -> None:
        vars(self).update({name: count for name, count in counts.items() if hasattr(self, name)})
        self.agreement, self.agreement_spans = agreement_of(counts), counts["audit_expected"]

    def note_failures(self, failures: dict[str, BatchnerError]) -> None:
        self.failed = {path: str(error) for path, error in failures.items()}

    def note_startup(self, started: float) -> None:
        self.startup_seconds = time.monotonic() - started


class UnfinishedError(BatchnerError):
    """The run did all it could, and `summary` says what; the output is not complete."""

    def __init__(self, cause: BatchnerError, summary: Summary) -> None:
        super().__init__(str(cause))
        self.exit_code = cause.exit_code
        self.summary = summary
