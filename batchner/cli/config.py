"""`--config JOB.toml`: a command's options in a file. Flags win."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

import click

from batchner.errors import UsageError
from batchner.startup import expanded

_PATHS = ("inputs", "output", "labels", "draft", "terms", "state_dir")
_FOLDERS_OR_NAMES = ("model",)
_ALIASES = {"input": "inputs", "json": "as_json", "text_column": "text_columns"}


def _load(context: click.Context, option: click.Parameter, path: str | None) -> None:
    if path is None:
        return
    try:
        content = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"--config {path} is not a readable TOML file: {error}.") from None
    parameters = {p.name: p for p in context.command.params if p.name and p is not option}
    # A job's file serves `status` too, which has no use for most of it.
    commands = getattr(context.find_root().command, "commands", {}).values()
    known = {p.name for command in commands for p in command.params}
    unused = known - set(parameters) if context.command.name == "status" else set()
    context.default_map = {}
    for key, value in content.items():
        name = key.replace("-", "_")
        name = _ALIASES.get(name, name)
        if name in unused:
            continue
        if name not in parameters:
            flags = [max(each.opts, key=len).lstrip("-") for each in parameters.values()]
            close = difflib.get_close_matches(key, flags, 1)
            hint = f"Did you mean {close[0]}?" if close else "See --help for the names."
            raise UsageError(f"{path}: {key} is not an option. {hint}")
        if isinstance(value, dict):
            raise UsageError(f"{path}: {key} is a table. Give it a value, as on the command line.")
        items = _as_arguments(name, value, Path(path).parent)
        is_repeated = parameters[name].multiple or parameters[name].nargs != 1
        context.default_map[name] = items if is_repeated else ",".join(items)


def _as_arguments(name: str, value: Any, folder: Path) -> list[str]:
    items = [str(item) for item in (value if isinstance(value, list) else [value])]
    # Paths count from the file, because a scheduler's working folder is anyone's guess.
    for index, item in enumerate(items):
        beside = folder / expanded(item)
        if (
            "://" not in item
            and item != "-"
            and (name in _PATHS or (name in _FOLDERS_OR_NAMES and beside.is_dir()))
        ):
            items[index] = str(beside)
    return items


config_option = click.option(
    "--config",
    metavar="JOB.toml",
    callback=_load,
    is_eager=True,
    expose_value=False,
    help="Read options from this file, by the same names. Those on the command line win.",
)
