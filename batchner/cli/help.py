"""Help pages that open with an example, and list the options in groups."""

import re
from typing import Any

import click

#: By heading, the names of the options. Those in no group come first.
_GROUPS = {
    "Columns": ("text-column", "output-column", "keep-columns", "encoding", "words", "names"),
    "What to find": ("model", "terms", "patterns", "pattern", "types", "min-score"),
    "How a model reads": (
        *("revision", "labels", "reading", "clean"),
        *("aggregation", "decode", "scheme", "window", "overlap"),
    ),
    "Reruns and rejects": ("overwrite", "append", "accept-missing", "max-rejects", "state-dir"),
    "Trials": ("limit", "sample", "estimate"),
    "Speed and scale": ("device", "precision", "threads", "draft", "part-rows", "shard", "ray"),
}
_HEADINGS = {f"--{name}": heading for heading, names in _GROUPS.items() for name in names}
_FEW_OPTIONS = 12
# Click adds the range of a number, as in [x>=1]. A value outside it gets its own message.
_RANGE = re.compile(r"; [\d.<=]*x[<>]=?[\d.]+(?=\]$)|  \[[\d.<=]*x[<>]=?[\d.]+\]$")


class Command(click.Command):
    """Use as `@click.command(cls=Command, example="batchner ...")`."""

    def __init__(self, *arguments: Any, example: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._example = example

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            for line in self._example.splitlines():
                formatter.write(f"{'':>{formatter.current_indent}}{line}\n")
        options = [each for each in self.get_params(context) if isinstance(each, click.Option)]
        groups: dict[str, list[tuple[str, str]]] = {name: [] for name in ("Options", *_GROUPS)}
        for option in options:
            if record := option.get_help_record(context):
                heading = _HEADINGS.get(option.opts[-1]) if len(options) > _FEW_OPTIONS else None
                groups[heading or "Options"].append((record[0], _RANGE.sub("", record[1])))
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
