"""Everything that a caller says about one job."""

import re
from dataclasses import dataclass, field

from batchner.columns import WORDS_COLUMN
from batchner.corpus.columns import fold
from batchner.corpus.records import ReadOptions
from batchner.errors import UsageError
from batchner.options import DEFAULT_PART_ROWS, Options


@dataclass(frozen=True)
class Job:
    inputs: tuple[str, ...]
    output: str
    options: Options = field(default_factory=Options)
    text_column: str | None = None
    output_column: str = "entities"
    keep_columns: tuple[str, ...] | None = None
    encoding: str = "utf-8"
    part_rows: int = DEFAULT_PART_ROWS
    max_rejects: str = "0"
    overwrite: bool = False
    limit: int | None = None
    state_dir: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\d+|\d*\.?\d+%", self.max_rejects):
            raise UsageError(
                f"--max-rejects is {self.max_rejects!r}. Give a count or a percentage: 10, 0.5%."
            )
        ReadOptions(encoding=self.encoding)  # refuses an unknown one
        name = fold(self.output_column)
        if not name or (self.options.words and name == WORDS_COLUMN):
            raise UsageError(f"--output-column cannot be {self.output_column!r}. Choose another.")

    def allows(self, rejects: int, records: int) -> bool:
        if self.max_rejects.endswith("%"):
            return 100 * rejects <= float(self.max_rejects[:-1]) * records
        return rejects <= int(self.max_rejects)
