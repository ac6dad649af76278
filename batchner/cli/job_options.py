"""The options that describe a job, which `annotate` and `plan` share."""

from typing import TYPE_CHECKING, Any

import click

from batchner.cli.config import config_option
from batchner.cli.shared_options import (
    annotator_options,
    comma_separated,
    encoding_option,
    json_option,
    stacked,
    state_dir_option,
    take_options,
    text_column_option,
)
from batchner.options import DEFAULT_PART_ROWS

if TYPE_CHECKING:
    from batchner.job.request import Job

job_options = stacked(
    click.argument("inputs", nargs=-1, required=True, metavar="INPUT..."),
    click.option(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="A folder or s3:// prefix for Parquet parts, or one file ending in .parquet.",
    ),
    annotator_options,
    click.option("--words/--no-words", help="Also write each word with its tag."),
    text_column_option,
    click.option(
        "--output-column",
        metavar="NAME",
        default="entities",
        show_default=True,
        help="Where the entities go.",
    ),
    click.option(
        "--keep-columns",
        metavar="A,B",
        callback=comma_separated,
        help="Pass only these input columns through.",
    ),
    encoding_option,
    click.option(
        "--part-rows",
        type=click.IntRange(min=1),
        metavar="N",
        default=DEFAULT_PART_ROWS,
        show_default=True,
        help="The most rows in a part.",
    ),
    click.option(
        "--max-rejects",
        metavar="N|N%",
        default="0",
        show_default=True,
        help="Bad rows to accept before exiting 3.",
    ),
    click.option(
        "--overwrite/--no-overwrite", help="Redo the parts whose input or settings differ."
    ),
    click.option(
        "--limit", type=click.IntRange(min=1), metavar="N", help="Try only the first N rows."
    ),
    click.option(
        "--shard", metavar="I/N", help="Do only share I (from 0) of N, as in a job array."
    ),
    click.option("--ray", metavar="ADDRESS|local", help="Run the model on a Ray cluster."),
    state_dir_option,
    config_option,
    json_option,
)


def job_from(arguments: dict[str, Any]) -> "Job":
    from batchner.job.request import Job, Shard

    devices, shard = arguments.pop("device"), arguments.pop("shard")
    shard = None if shard is None else Shard.parse(shard)
    return Job(options=take_options(arguments), shard=shard, **arguments).on_devices(devices)
