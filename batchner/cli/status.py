"""`batchner status`."""

import click

from batchner.cli.config import config_option
from batchner.cli.help import Command
from batchner.cli.shared_options import json_option, state_dir_option
from batchner.cli.terminal import say, say_json
from batchner.options import CHOICES, NO_MODEL
from batchner.printable import counted

_FOR_MODELS = (*CHOICES, "words")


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
        say(f"           {reject['file']}, line {reject['line']}: {reject['reason']}")
    for message in found.failed.values():
        say(f"failed     {message}")
    if verify:
        say("verified   every part is whole")
    for settings in found.settings:
        say()
        for name, value in settings.items():
            is_unused = settings["model"] == NO_MODEL and name in _FOR_MODELS
            if value not in (None, []) and not is_unused:
                shown = ",".join(value) if isinstance(value, list) else value
                say(f"{name.replace('_', '-'):<14} {shown}")
