"""`batchner status`."""

import click

from batchner.cli.shared_options import json_option, state_dir_option
from batchner.cli.terminal import say, say_json


@click.command()
@click.argument("output", metavar="OUT")
@state_dir_option
@json_option
def status(output: str, state_dir: str | None, as_json: bool) -> None:
    """Show how far a job is, its rejects, and its model and options."""
    from batchner.job.status import read_status

    found = read_status(output, state_dir)
    if as_json:
        say_json(vars(found))
        return
    uncounted = f", and {found.uncounted_files:,} files not yet read" * bool(found.uncounted_files)
    say(f"state      {'complete' if found.complete else 'not complete'}")
    say(f"done       {found.done:,} rows in {found.parts:,} parts")
    say(f"remaining  {found.remaining:,} rows{uncounted}")
    say(f"rejected   {found.rejected:,} rows")
    for reason, count in found.reject_reasons.items():
        say(f"  {count:>7,}  {reason}")
    for reject in found.reject_examples:
        say(f"           {reject['file']}, line {reject['line']}: {reject['reason']}")
    for message in found.failed.values():
        say(f"failed     {message}")
    for settings in found.settings:
        say()
        for name, value in settings.items():
            if value is not None and not name.startswith(("default_", "asked_")):
                shown = ",".join(value) if isinstance(value, tuple) else value
                say(f"{name.replace('_', '-'):<14} {shown}")
