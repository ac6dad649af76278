"""The options that describe a job, on the command line or in a `--config` file."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from batchner.cli.shared_options import (
    annotator_options,
    encoding_option,
    json_option,
    list_option,
    stacked,
    take_options,
    text_columns_option,
)
from batchner.errors import UsageError
from batchner.options import DEFAULT_PART_ROWS
from batchner.startup import expanded

if TYPE_CHECKING:
    from batchner.job.product import Product
    from batchner.job.request import Job

_PATHS = ("inputs", "output", "labels", "draft", "terms", "state_dir", "audit", "cues")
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
        language = "".join(re.findall(r"^[a-z,]+=", item)) if name == "model" else ""
        beside = folder / expanded(item.removeprefix(language))
        if (
            "://" not in item
            and item != "-"
            and (name in _PATHS or (name in _FOLDERS_OR_NAMES and beside.is_dir()))
        ):
            items[index] = f"{language}{beside}"
    return items


config_option = click.option(
    "--config",
    metavar="JOB.toml",
    callback=_load,
    is_eager=True,
    expose_value=False,
    help="Read options from this file, by the same names. Those on the command line win.",
)


def _share(context: click.Context, option: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    if not re.fullmatch(r"\d*\.?\d+%", value) or not 0 < float(value[:-1]) <= 100:
        raise click.BadParameter(
            f"{value!r} is not a percentage above 0% and up to 100%, as 1% is."
        )
    share = float(value[:-1]) / 100
    return share if share < 1 else None


#: Those of any job, whatever it writes for the rows.
corpus_options = stacked(
    click.argument("inputs", nargs=-1, required=True, metavar="INPUT..."),
    click.option(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="A folder or s3:// prefix for Parquet parts, or one file ending in .parquet.",
    ),
    text_columns_option,
    list_option("--keep-columns", "A,B", "Pass only these input columns through."),
    encoding_option,
    click.option(
        "--overwrite/--no-overwrite",
        help="Replace the rows of an input file that was rewritten, and rows made with another "
        "model or options.",
    ),
    click.option("--append/--no-append", help="Keep the earlier rows of a rewritten file."),
    click.option(
        "--accept-missing",
        is_flag=True,
        help="Mark the output complete although rows are missing whose input file is gone.",
    ),
    click.option(
        "--max-rejects",
        metavar="N|N%",
        default="0",
        show_default=True,
        help="Bad rows to accept before exiting 3.",
    ),
    click.option(
        "--state-dir",
        metavar="DIR",
        help="Keep rejects and temporary files here, not beside the output.",
    ),
    click.option(
        "--limit", type=click.IntRange(min=1), metavar="N", help="Try only the first N rows."
    ),
    click.option(
        "--sample", metavar="N%", callback=_share, help="Try only a random share of the rows."
    ),
    click.option(
        "--part-rows",
        type=click.IntRange(min=1),
        metavar="N",
        default=DEFAULT_PART_ROWS,
        show_default=True,
        help="The most rows in each Parquet file of the output.",
    ),
    click.option(
        "--shard", metavar="I/N", help="Do only share I (from 0) of N, as in a job array."
    ),
    click.option("--ray", metavar="ADDRESS|local", help="Run the model on a Ray cluster."),
    config_option,
    json_option,
)
#: Those of `annotate` and `plan`.
job_options = stacked(
    corpus_options,
    click.option(
        "--output-column",
        metavar="NAME",
        default="entities",
        show_default=True,
        help="Where the entities go. With several text columns, each gets its own, as in "
        "title_entities.",
    ),
    click.option("--words/--no-words", help="Also write each word with the first model's tag."),
    annotator_options,
)


def job_from(arguments: dict[str, Any], product: "Product | None" = None) -> "Job":
    """Without a `product`, the job writes entities."""
    from batchner.job.product import Entities
    from batchner.job.request import Job, Shard

    product = product or Entities(arguments.pop("output_column"))
    devices, shard = arguments.pop("device"), arguments.pop("shard")
    shard = None if shard is None else Shard.parse(shard)
    job = Job(options=take_options(arguments), product=product, shard=shard, **arguments)
    return job.on_devices(devices)
