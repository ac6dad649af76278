"""`batchner redact`."""

import time
from typing import TYPE_CHECKING, Any

import click

from batchner.cli.help import Command
from batchner.cli.job_options import corpus_options, job_from
from batchner.cli.shared_options import finder_options
from batchner.cli.summary import run_and_report
from batchner.errors import UsageError
from batchner.options import KEY_VARIABLE, REDACTION_MODELS, REDACTION_STYLES
from batchner.printable import counted

if TYPE_CHECKING:
    from batchner.job.summary import Summary


@click.command(
    cls=Command,
    example="batchner redact tickets/ -o redacted --text-column body --keep-columns id,status",
)
@click.option(
    "--style",
    type=click.Choice(REDACTION_STYLES, case_sensitive=False),
    default=REDACTION_STYLES[0],
    show_default=True,
    help="tag writes the type, mask a * for each character, and pseudonym a stable token made "
    f"with the secret in {KEY_VARIABLE}.",
)
@corpus_options
@finder_options(REDACTION_MODELS, patterns="all")
def redact(style: str, as_json: bool, **arguments: Any) -> None:
    """Replace the personal data in a corpus.

    Writes the text columns as Parquet, and no other column unless --keep-columns names it. Some
    personal data will be missed, so the result is not anonymous. Running the same command again
    does only what is missing.
    """
    started = time.monotonic()
    from batchner.redaction.product import Redaction

    if "-" in (*arguments["inputs"], arguments["output"]):
        raise UsageError(
            "redact cannot be used in a pipe. Give files as the input, and a folder or a "
            ".parquet file as -o."
        )
    arguments["keep_columns"] = arguments["keep_columns"] or ()
    run_and_report(job_from(arguments, Redaction.in_style(style)), started, as_json, _describe)


def _describe(summary: "Summary") -> tuple[str, str, dict[str, Any]]:
    from batchner.redaction.product import HIDDEN

    counts = summary.counts.most_common()
    hidden = {name.removeprefix(HIDDEN): n for name, n in counts if name.startswith(HIDDEN)}
    by_type = ", ".join(f"{count:,} {label}" for label, count in hidden.items())
    found = f"{counted(summary.entities, 'span')} hidden" + (f" ({by_type})" if hidden else "")
    return "Redacted", found, {"hidden": hidden}
