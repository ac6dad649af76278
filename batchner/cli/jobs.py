"""`batchner annotate`, `plan` and `status`, and telling the user what a job did."""

import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from batchner.cli.job_options import config_option, job_from, job_options
from batchner.cli.shared_options import json_option, state_dir_option
from batchner.cli.terminal import Command, say, say_json
from batchner.errors import BatchnerError, UsageError
from batchner.options import CHOICES, NO_MODEL
from batchner.printable import counted

if TYPE_CHECKING:
    from batchner.job.request import Job
    from batchner.job.summary import Summary

log = logging.getLogger(__name__)
_FOR_MODELS = (*CHOICES, "words")
_NAMES_SHOWN = 10
#: Gives the summary's first words, such as "Annotated", what was found, and more keys for --json.
Describe = Callable[["Summary"], tuple[str, str, dict[str, Any]]]


@click.command(
    cls=Command,
    example="batchner annotate articles/ -o annotated --text-column title --text-column body",
)
@job_options
def annotate(as_json: bool, **arguments: Any) -> None:
    """Find entities, and write them as Parquet.

    INPUT is files, folders, globs or s3:// URLs of Parquet, Arrow, Delta, JSONL, JSON, CSV, TSV,
    text, Markdown, HTML, mail, PDF or Word. Running the same command again does only what is
    missing.

    `annotate - -o -` reads JSONL from stdin, and writes each line to stdout with its entities.
    """
    started = time.monotonic()
    run_and_report(job_from(arguments), started, as_json)


@click.command(cls=Command, example="batchner plan articles/ -o annotated --estimate")
@job_options
@click.option(
    "--estimate",
    is_flag=True,
    help="Time a short random sample here, and give the tokens, hours and output size.",
)
def plan(as_json: bool, estimate: bool, **arguments: Any) -> None:
    """Say what a run would do, and what it would cost.

    Takes the options of annotate. It also stores the list of files, so that the shards of a job
    array all work on the same ones. With --estimate it loads the model, and stores no list.
    """
    from batchner.job.estimate import estimate_of
    from batchner.job.pipe import is_pipe
    from batchner.job.run import fix_plan, preview_plan

    job = job_from(arguments)
    if is_pipe(job):
        raise UsageError("A pipe cannot be planned. Give files, and an output.")
    planned, summary = preview_plan(job) if estimate else fix_plan(job)
    _report_inputs(job, summary)
    for message in summary.failed.values():
        log.warning("%s", message)
    segments = [todo.segment for task in planned.tasks for todo in task.todo]
    files, done, parts = len(planned.scan.inputs), planned.done_rows(), len(planned.tasks)
    rows, size = sum(s.stop - s.start for s in segments), sum(s.size for s in segments)
    columns = {field.name: str(field.type) for field in planned.layout.inputs}
    cost = estimate_of(job, planned) if estimate else None
    if as_json:
        counts = {"files": files, "done": done, "rows": rows, "bytes": size, "parts": parts}
        say_json(
            counts | (asdict(cost) if cost else {}) | {"columns": columns, "failed": summary.failed}
        )
        return
    say(f"files      {files:,}")
    say(f"done       {counted(done, 'row')}")
    say(f"remaining  {counted(rows, 'row')}, {size / 1e6:,.1f} MB, in {counted(parts, 'part')}")
    say(f"columns    {', '.join(f'{name}: {kind}' for name, kind in columns.items())}")
    if cost:
        say(f"tokens     about {_rounded(cost.tokens)}")
        say(f"time       about {_duration(cost.hours)} on this machine")
        say(f"output     about {_rounded(cost.output_bytes / 1e6)} MB")


def _rounded(number: float) -> str:
    """To three digits, which is more than an estimate can promise."""
    return f"{float(f'{number:.3g}'):,.12g}"


def _duration(hours: float) -> str:
    if hours >= 1:
        return f"{hours:,.1f} hours"
    return f"{60 * hours:.1f} minutes" if 60 * hours >= 1 else f"{3600 * hours:.1f} s"


@click.command(cls=Command, example="batchner status annotated --verify")
@click.argument("output", metavar="OUT")
@click.option("--verify", is_flag=True, help="Read every part, and name those that are damaged.")
@state_dir_option
@config_option
@json_option
def status(output: str, verify: bool, state_dir: str | None, as_json: bool) -> None:
    """Say how far a job is.

    Also shows its rejects, model and options. With the job's --config, OUT may be left out.
    """
    from batchner.job.status import read_status
    from batchner.output.state import RejectEntry

    found = read_status(output, state_dir, verify)
    if as_json:
        say_json(vars(found))
        return
    uncounted = f", and {counted(found.uncounted_files, 'file')} not yet read"
    say(f"state      {'complete' if found.complete else 'not complete'}")
    say(f"done       {counted(found.done, 'row')} in {counted(found.parts, 'part')}")
    say(f"remaining  {counted(found.remaining, 'row')}{uncounted if found.uncounted_files else ''}")
    say(f"rejected   {counted(found.rejected, 'row')}")
    for reason, count in found.reject_reasons.items():
        say(f"  {count:>7,}  {reason}")
    for reject in found.reject_examples:
        say(f"           {RejectEntry(**reject).place}: {reject['reason']}")
    for message in found.failed.values():
        say(f"failed     {message}")
    for name, why in islice(found.passed_over.items(), _NAMES_SHOWN):
        say(f"passed over {name} ({why})")
    if (more := len(found.passed_over) - _NAMES_SHOWN) > 0:
        say(f"passed over {counted(more, 'more file')}, which --json lists")
    if found.unread_warning:
        say(f"unread     {found.unread_warning}")
    if found.partly_read:
        say(f"unread     {_partly_read_warning(found.partly_read)}")
    if verify:
        say("verified   every part is whole")
    for settings in found.settings:
        say()
        for name, value in settings.items():
            is_unused = settings["model"] == NO_MODEL and name in _FOR_MODELS
            if value not in (None, []) and not is_unused and name != "languages":
                shown = ",".join(value) if isinstance(value, list) else value
                say(f"{name.replace('_', '-'):<14} {shown}")


def _entities(summary: "Summary") -> tuple[str, str, dict[str, Any]]:
    return "Annotated", counted(summary.entities, "entity", "entities"), {}


def run_and_report(
    job: "Job", started: float, as_json: bool, describe: Describe = _entities
) -> None:
    """Run a job, on files or as a pipe."""
    from batchner.job.pipe import is_pipe, run_pipe
    from batchner.job.run import run_job
    from batchner.job.summary import UnfinishedError

    if (in_pipe := is_pipe(job)) and as_json:
        raise UsageError("--json cannot be used in a pipe, whose stdout holds the rows. Drop it.")
    try:
        if in_pipe:
            summary = run_pipe(job, sys.stdin.fileno(), sys.stdout.buffer, started)
        else:
            summary = run_job(job, started)
    except BatchnerError as error:
        if isinstance(error, UnfinishedError):
            _report_work(job, error.summary, as_json, describe)
        error.args = (job.privacy.shown(error),)
        raise
    _report_work(job, summary, as_json, describe)
    if job.shard and not summary.complete:
        log.info("Shard %d/%d is done. The output is not complete yet.", *job.shard)
    elif not (summary.complete or in_pipe):
        trial = "--sample" if job.sample else "--limit"
        log.info("The output is not complete, because of %s. Run without it for the rest.", trial)


def _report_inputs(job: "Job", summary: "Summary") -> None:
    """Name the files that need a second look, or count them where their names are private."""
    listed, dropped = job.privacy.listed, summary.dropped
    removed = listed(summary.removed, [counted(len(summary.removed), "file")])
    _list("Removed from the input, with their rows kept", removed)
    copies = [f"{name} (a copy of {first})" for name, first in summary.copies.items()]
    _list("Not done again", listed(copies, [counted(len(copies), "copy", "copies")]))
    passed_over = [f"{name} ({why})" for name, why in summary.passed_over.items()]
    reasons = Counter(summary.passed_over.values())
    by_reason = [f"{counted(count, 'file')} ({why})" for why, count in reasons.items()]
    _list("Passed over", listed(passed_over, by_reason))
    rows = [f"{counted(count, 'row')} of {path}" for path, count in dropped.items()]
    _list("Dropped", listed(rows, [counted(sum(dropped.values()), "row")]))


def _report_work(job: "Job", summary: "Summary", as_json: bool, describe: Describe) -> None:
    from batchner.corpus.column_paths import EVERY_STRING
    from batchner.text.language import unread_warning

    _report_inputs(job, summary)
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
        "with null text": 0 if EVERY_STRING in job.text_columns else summary.null_text,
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
    if warning := unread_warning(summary.counts):
        log.warning("%s", warning)
    if summary.partly_read:
        log.warning("%s", _partly_read_warning(summary.partly_read))
    if summary.device_warning:
        log.warning("%s", summary.device_warning)
    if as_json:
        say_json(summary.as_json(job) | more)


def _partly_read_warning(documents: int) -> str:
    return (
        f"Pages or attachments of {counted(documents, 'document')} were not read. The column "
        "not_read lists them, if it is kept."
    )


def _list(heading: str, names: Collection[str]) -> None:
    if names:
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        log.warning("%s: %s%s.", heading, ", ".join(islice(names, _NAMES_SHOWN)), more)
