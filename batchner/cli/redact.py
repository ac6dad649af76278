"""`batchner redact`."""

import logging
import time
from typing import TYPE_CHECKING, Any

import click

from batchner.cli.job_options import corpus_options, job_from
from batchner.cli.jobs import run_and_report
from batchner.cli.shared_options import finder_options, stacked
from batchner.cli.terminal import Command
from batchner.printable import counted
from batchner.redaction.options import (
    DEFAULT_CAUTION,
    DEFAULT_MODELS,
    KEY_VARIABLE,
    MOST_CAUTION,
    STYLES,
)

if TYPE_CHECKING:
    from batchner.job.summary import Summary

log = logging.getLogger(__name__)

hiding_options = stacked(
    click.option(
        "--caution",
        type=click.IntRange(0, MOST_CAUTION),
        metavar="N",
        help=f"How far the models lean towards hiding.  [default: {DEFAULT_CAUTION}]",
    ),
    click.option(
        "--cues",
        multiple=True,
        metavar="CUES.toml",
        help="Further rows for the table of values that are hidden after a cue, such as MRN.",
    ),
)


@click.command(
    cls=Command,
    example="batchner redact tickets/ -o redacted --text-column body --keep-columns id,status",
)
@click.option(
    "--style",
    type=click.Choice(STYLES, case_sensitive=False),
    default=STYLES[0],
    show_default=True,
    help="tag writes [PER], mask a * for each character, numbered [PER_1], pseudonym a token "
    f"made with the secret in {KEY_VARIABLE}, and surrogate a natural stand-in.",
)
@click.option(
    "--audit",
    metavar="DIR",
    help="Also store the original texts with what was hidden, for show, report and export. It is "
    "as private as the inputs.",
)
@hiding_options
@corpus_options
@finder_options(DEFAULT_MODELS, patterns="all")
def redact(style: str, as_json: bool, **arguments: Any) -> None:
    """Replace the personal data in a corpus.

    Writes the text columns as Parquet, and no other column unless --keep-columns names it. Some
    personal data will be missed, so the result is not anonymous. Running the same command again
    does only what is missing.

    `redact - -o -` reads JSONL from stdin, and writes each line to stdout with its texts redacted.
    """
    started = time.monotonic()
    from batchner.redaction.product import Redaction
    from batchner.redaction.redactor import split_options

    caution, cues = arguments.pop("caution"), arguments.pop("cues")
    chosen = {name: arguments[name] for name in ("model", "revision", "types")}
    finding, redacting = split_options(style, caution, cues, patterns="all", **chosen)
    arguments["types"] = finding.types
    if arguments["output"] != "-":
        arguments["keep_columns"] = arguments["keep_columns"] or ()
    run_and_report(job_from(arguments, Redaction.of(redacting)), started, as_json, _describe)


def _describe(summary: "Summary") -> tuple[str, str, dict[str, Any]]:
    from batchner.redaction.redactor import HIDDEN, ROWS_WITH_UNREAD

    counts = summary.counts.most_common()
    hidden = {name.removeprefix(HIDDEN): n for name, n in counts if name.startswith(HIDDEN)}
    by_type = ", ".join(f"{count:,} {label}" for label, count in hidden.items())
    found = f"{counted(summary.entities, 'span')} hidden" + (f" ({by_type})" if hidden else "")
    if unread := summary.counts[ROWS_WITH_UNREAD]:
        log.warning(
            "In %s, words that no model of the job reads were hidden whole, as UNREAD. A model "
            "for their language lifts this.",
            counted(unread, "row"),
        )
    return "Redacted", found, {"hidden": hidden, ROWS_WITH_UNREAD: unread}
