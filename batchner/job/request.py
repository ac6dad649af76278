"""Everything that a caller says about one job."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from batchner.corpus.column_paths import or_default
from batchner.corpus.records import ReadOptions
from batchner.errors import UsageError
from batchner.job.privacy import Privacy, privacy_for
from batchner.job.product import Entities, Product
from batchner.options import DEFAULT_PART_ROWS, Options
from batchner.output.location import Output


class Shard(NamedTuple):
    number: int
    of: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d+)/(\d+)", text)
        if not match or int(match[1]) >= int(match[2]):
            raise UsageError(f"--shard is {text!r}. Give I/N with I from 0 to N-1, such as 0/4.")
        return cls(int(match[1]), int(match[2]))


@dataclass(frozen=True)
class Job:
    inputs: tuple[str, ...]
    output: str
    options: Options = field(default_factory=Options)
    product: Product = field(default_factory=Entities)
    #: With none, those of the output's earlier rows, or "text".
    text_columns: tuple[str, ...] = ()
    keep_columns: tuple[str, ...] | None = None
    encoding: str = "utf-8"
    part_rows: int = DEFAULT_PART_ROWS
    max_rejects: str = "0"
    overwrite: bool = False
    append: bool = False
    accept_missing: bool = False
    limit: int | None = None
    #: The share of the rows that a trial draws.
    sample: float | None = None
    state_dir: str | None = None
    #: A second output, for the original texts with the spans that were hidden.
    audit: str | None = None
    shard: Shard | None = None
    #: The address of a Ray cluster, or "local".
    ray: str | None = None
    #: A worker's device each, where there are several. `options.device` is then their kind.
    devices: tuple[str, ...] = ()
    #: For a private product, the output's own secret, which goes into every digest.
    salt: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\d+|\d*\.?\d+%", self.max_rejects):
            raise UsageError(
                f"--max-rejects is {self.max_rejects!r}. Give a count or a percentage: 10, 0.5%."
            )
        if self.overwrite and self.append:
            raise UsageError(
                "--overwrite replaces the rows of a rewritten file, and --append keeps them. "
                "Give only one. If a job's file gives the other, add --no-overwrite or --no-append."
            )
        # These refuse what they cannot use.
        ReadOptions(self.text_columns, encoding=self.encoding)
        self.product.columns(self.options, or_default(self.text_columns))

    @property
    def privacy(self) -> Privacy:
        return privacy_for(self.product.is_private, self.salt)

    def open_output(self) -> Output:
        """A run opens it once, since it remembers who may read a single file that is to come."""
        return Output(self.output, self.state_dir, self.audit)

    def on_devices(self, names: str) -> "Job":
        """`names` is one device, or several with commas between."""
        if self.ray is not None and names not in ("auto", "cpu", "cuda"):
            raise UsageError(f"--device is {names!r}, but Ray picks them. Use auto, cpu or cuda.")
        if "," not in names:
            return replace(self, options=replace(self.options, device=names))
        devices = tuple(name.strip() for name in names.split(","))
        are_gpus = all(re.fullmatch(r"cuda:\d+", name) for name in devices)
        if not are_gpus and set(devices) != {"cpu"}:
            raise UsageError(
                f"--device is {names!r}. List GPUs, as in cuda:0,cuda:1, or CPU workers: cpu,cpu."
            )
        options = replace(self.options, device="cuda" if are_gpus else "cpu")
        return replace(self, options=options, devices=devices)

    def allows(self, rejects: int, records: int) -> bool:
        if self.max_rejects.endswith("%"):
            return 100 * rejects <= float(self.max_rejects[:-1]) * records
        return rejects <= int(self.max_rejects)
