"""Options that several commands take."""

import json
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click

from batchner.options import CHOICES, DEFAULT_MODEL, PATTERNS, Options

Callback = TypeVar("Callback", bound=Callable[..., Any])

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object on stdout."
)
state_dir_option = click.option(
    "--state-dir", metavar="DIR", help="The job's --state-dir, if it had one."
)
text_column_option = click.option(
    "--text-column",
    metavar="NAME",
    help="Where the text is; a.b for a nested field.  [default: text]",
)
text_columns_option = click.option(
    "--text-column",
    "text_columns",
    multiple=True,
    metavar="NAME",
    help="Where the text is: a.b in a struct, a[].b in a list. May be repeated.  [default: text]",
)
encoding_option = click.option(
    "--encoding",
    metavar="NAME",
    default="utf-8",
    show_default=True,
    help="The encoding of JSON, CSV and text files.",
)


def stacked(*options: Callable[[Any], Any]) -> Callable[[Callback], Callback]:
    """Several options as one decorator. The help lists them in this order."""

    def decorate(command: Callback) -> Callback:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _comma_separated(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...] | None:
    # A job's file may give an empty list.
    if not values and option.name not in (context.default_map or {}):
        return None
    return tuple(name.strip() for name in ",".join(values).split(",") if name.strip())


def list_option(name: str, metavar: str, help: str) -> Callable[[Callback], Callback]:
    """It takes names with commas between them, and all count if it is repeated."""
    return click.option(name, metavar=metavar, multiple=True, callback=_comma_separated, help=help)


def _read_labels(context: click.Context, option: click.Parameter, path: str | None) -> Any:
    if path is None:
        return None
    try:
        return json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise click.BadParameter(f"{path} is not a readable JSON file: {error}") from None


def _choice(name: str, text: str) -> Callable[[Callback], Callback]:
    kind = click.Choice(CHOICES[name], case_sensitive=False)
    return click.option(
        f"--{name}", type=kind, default=CHOICES[name][0], show_default=True, help=text
    )


types_option = list_option("--types", "PER,ORG", "Only entities of these types.")
min_score_option = click.option(
    "--min-score",
    type=float,
    default=0.0,
    metavar="X",
    help="Keep only entities with at least this score.",
)
threads_option = click.option(
    "--threads",
    type=click.IntRange(min=1),
    metavar="N",
    help="CPU threads for the model.  [default: the cores that this process may use]",
)
#: How a model is loaded, read and decoded.
tuning_options = stacked(
    click.option("--revision", metavar="REV", help="A branch, tag or commit of a hub model."),
    click.option(
        "--labels",
        metavar="MAP.json",
        callback=_read_labels,
        help='Names for the labels, as in {"0": "O", "1": "B-PER"}.',
    ),
    _choice("reading", "raw gives the model the text as it is; words splits it into words first."),
    click.option(
        "--clean/--no-clean",
        default=None,
        help="Hide markup and links from the model, and repair quotes and letter case.  "
        "[default: clean]",
    ),
    _choice("aggregation", "How a word gets its tag from its tokens. auto chooses first or token."),
    _choice("decode", "viterbi finds the likeliest legal sequence of tags; argmax each best tag."),
    _choice("scheme", "The tag scheme of the model."),
    list_option(
        "--types", "PER,ORG", "Only these types. A GLiNER model is asked for them by name."
    ),
    click.option(
        "--min-score",
        type=float,
        metavar="X",
        help="Keep only entities with at least this score.  [default: 0; for GLiNER 0.5]",
    ),
    click.option(
        "--window",
        type=click.IntRange(min=1),
        metavar="N",
        help="Tokens that the model reads at once.  [default: by the model, mostly 128]",
    ),
    click.option(
        "--overlap",
        type=int,
        metavar="N",
        help="Tokens shared by neighbouring windows.  [default: whole sentences, no overlap]",
    ),
    click.option(
        "--device",
        default="auto",
        show_default=True,
        metavar="auto|cpu|cuda|cuda:N",
        help="Where the model runs. annotate takes a list too: cuda:0,cuda:1.",
    ),
    _choice("precision", "auto is fp16 on a GPU, bf16 on a CPU that has it, else fp32."),
    threads_option,
)
draft_option = click.option(
    "--draft",
    metavar="DIR",
    help="A small model from batchner distill. It does most of the work, and asks the full model "
    "where it is unsure.",
)
#: For a command that works on exactly one model.
model_options = stacked(
    click.option(
        "--model",
        metavar="NAME_OR_DIR",
        default=DEFAULT_MODEL,
        show_default=True,
        help="A token-classification checkpoint.",
    ),
    tuning_options,
)


def finder_options(models: Sequence[str], patterns: str) -> Callable[[Callback], Callback]:
    """What to find with, and the command's defaults for that."""
    return stacked(
        click.option(
            "--model",
            multiple=True,
            metavar="[LANGUAGE=]NAME_OR_DIR|none",
            default=models,
            show_default=True,
            help="A token-classification or GLiNER checkpoint. de=NAME reads only German rows, and "
            "other=NAME those of no named language. May be repeated: --revision, --labels, "
            "--scheme and --draft then belong to the first.",
        ),
        click.option(
            "--terms",
            multiple=True,
            metavar="TERMS.csv",
            help="Find these too. The columns are term, label and, if wanted, name.",
        ),
        click.option(
            "--patterns",
            multiple=True,
            metavar="NAMES|all|none",
            default=[patterns],
            show_default=True,
            help=f"Find these too: any of {','.join(PATTERNS)}.",
        ),
        click.option(
            "--pattern",
            multiple=True,
            metavar="LABEL=REGEX",
            help="Find your own pattern too, in RE2's syntax. May be repeated.",
        ),
        tuning_options,
        draft_option,
    )


#: The fields of `Options`, but for `--words`, which each command explains for itself.
annotator_options = stacked(
    finder_options([DEFAULT_MODEL], patterns="none"),
    click.option("--names/--no-names", help="Give each entity a name to group it by."),
)


def take_fields(kind: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Remove the fields of a dataclass from a command's arguments."""
    return {each.name: arguments.pop(each.name) for each in fields(kind) if each.name in arguments}


def take_options(arguments: dict[str, Any]) -> Options:
    return Options(**take_fields(Options, arguments))
