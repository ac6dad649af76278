"""Telling the user what a job did."""

import logging
from collections import Counter
from collections.abc import Callable, Collection
from itertools import islice
from typing import TYPE_CHECKING, Any

from batchner.cli.terminal import say_json
from batchner.printable import counted

if TYPE_CHECKING:
    from batchner.job.request import Job
    from batchner.job.summary import Summary

log = logging.getLogger(__name__)

_NAMES_SHOWN = 10
#: Gives the summary's first words, such as "Annotated", what was found, and more keys for --json.
Describe = Callable[["Summary"], tuple[str, str, dict[str, Any]]]


def _entities(summary: "Summary") -> tuple[str, str, dict[str, Any]]:
    return "Annotated", counted(summary.entities, "entity", "entities"), {}


def run_and_report(
    job: "Job", started: float, as_json: bool, describe: Describe = _entities
) -> None:
    from batchner.job.run import run_job
    from batchner.job.summary import UnfinishedError

    try:
        summary = run_job(job, started)
    except UnfinishedError as error:
        report_work(job, error.summary, as_json, describe)
        raise
    report_work(job, summary, as_json, describe)
    if job.shard and not summary.complete:
        log.info("Shard %d/%d is done. The output is not complete yet.", *job.shard)
    elif not summary.complete:
        trial = "--sample" if job.sample else "--limit"
        log.info("The output is not complete, because of %s. Run without it for the rest.", trial)


def report_inputs(summary: "Summary", is_private: bool = False) -> None:
    """Name the files that need a second look. A private job only counts them: logs get mailed."""
    copies = [f"{name} (a copy of {first})" for name, first in summary.copies.items()]
    passed_over = [f"{name} ({why})" for name, why in summary.passed_over.items()]
    dropped = [f"{counted(rows, 'row')} of {path}" for path, rows in summary.dropped.items()]
    removed = summary.removed
    if is_private:
        reasons = Counter(summary.passed_over.values())
        passed_over = [f"{counted(count, 'file')} ({why})" for why, count in reasons.items()]
        removed = removed and [counted(len(removed), "file")]
        copies = copies and [counted(len(copies), "copy", "copies")]
        dropped = dropped and [counted(sum(summary.dropped.values()), "row")]
    _list("Removed from the input, with their rows kept", removed)
    _list("Not done again", copies)
    _list("Passed over", passed_over)
    _list("Dropped", dropped)


def report_work(
    job: "Job", summary: "Summary", as_json: bool, describe: Describe = _entities
) -> None:
    from batchner.job.summary import vocabulary_warning

    report_inputs(summary, job.product.is_private)
    verb, found, more = describe(summary)
    line = f"{verb} {counted(summary.documents, 'document')} in {summary.seconds:.1f} s"
    if summary.documents:
        line += f": {found}"
    if summary.tokens:
        rate = summary.tokens / (summary.seconds - summary.startup_seconds)
        line += f", {rate:,.0f} tokens/s after start-up"
    notes = {
        "already done": summary.skipped,
        "rejected": summary.rejected,
        "with null text": summary.null_text,
        "with a lone surrogate replaced": summary.repaired,
    }
    details = [f"{count:,} {what}" for what, count in notes.items() if count]
    if summary.documents or details or not summary.failed:
        log.info("%s.", "; ".join([line, *details]))
    if summary.agreement is not None:
        log.info(
            f"Agreement with the full model at its default precision: {summary.agreement:.1%}, "
            f"on a random sample with {counted(summary.agreement_spans, 'entity', 'entities')}."
        )
    if warning := vocabulary_warning(summary.counts):
        log.warning("%s", warning)
    if as_json:
        say_json(summary.as_json(job) | more)


def _list(heading: str, names: Collection[str]) -> None:
    if names:
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        log.warning("%s: %s%s.", heading, ", ".join(islice(names, _NAMES_SHOWN)), more)
