"""`--config JOB.toml`: a command's options in a file. Flags win."""

import difflib
import tomllib
from pathlib import Path
from typing import Any

import click

from batchner.errors import UsageError

_PATHS = ("inputs", "output", "labels", "draft", "state_dir")
_FOLDERS_OR_NAMES = ("model",)
_ALIASES = {"input": "inputs", "json": "as_json"}


def _load(context: click.Context, option: click.Parameter, path: str | None) -> None:
    if path is None:
        return
    try:
        content = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"--config {path} is not a readable TOML file: {error}.") from None
    parameters = {p.name: p for p in context.command.params if p.name and p is not option}
    context.default_map = {}
    for key, value in content.items():
        name = _ALIASES.get(key, key.replace("-", "_"))
        if name not in parameters:
            close = difflib.get_close_matches(name, parameters, 1)
            hint = (
                f"Did you mean {close[0].replace('_', '-')}?"
                if close
                else "See --help for the names."
            )
            raise UsageError(f"{path}: {key} is not an option. {hint}")
        if isinstance(value, dict):
            raise UsageError(f"{path}: {key} is a table. Give it a value, as on the command line.")
        context.default_map[name] = _as_argument(name, value, Path(path).parent)


def _as_argument(name: str, value: Any, folder: Path) -> str | list[str]:
    items = [str(item) for item in (value if isinstance(value, list) else [value])]
    # Paths count from the file, because a scheduler's working folder is anyone's guess.
    for index, item in enumerate(items):
        beside = folder / Path(item).expanduser()
        if "://" not in item and (
            name in _PATHS or (name in _FOLDERS_OR_NAMES and beside.is_dir())
        ):
            items[index] = str(beside)
    return items if name == "inputs" else ",".join(items)


config_option = click.option(
    "--config",
    metavar="JOB.toml",
    callback=_load,
    is_eager=True,
    expose_value=False,
    help="Read options from this file, by the same names. Flags win.",
)
