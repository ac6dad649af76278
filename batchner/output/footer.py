"""What a part says about itself. The footers alone are enough to resume a job."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from batchner.corpus.records import pack_schema, unpack_schema
from batchner.errors import UsageError

FORMAT_VERSION = 1
FOOTER_KEY = b"batchner"


@dataclass(frozen=True)
class Source:
    """An input file, as it was when some of its rows were annotated."""

    #: Stays with the file through renames, appends and rewrites.
    id: str
    #: Its place in the output's order.
    number: int
    name: str
    path: str
    #: Its key=value folders, which are part of its rows.
    partition: str
    size: int
    mtime_ns: int
    digest: str
    #: The digest of the first bytes, by which a file that was renamed and grew is found.
    head: str
    #: Shared by the versions of a file that differ only by appended rows.
    lineage: str
    rows: int
    #: How many files with this same content arrived together.
    twins: int = 1

    @property
    def key(self) -> str:
        """Under one key, a row number always means the same record."""
        return f"{self.id}-{self.lineage}"


@dataclass(frozen=True)
class Settings:
    """The model's identity and every option that affects results."""

    model: str
    #: The hub commit, or "sha256:" and the digest of a folder's files.
    revision: str | None
    labels: Mapping[str, str] | None = field(hash=False)
    aggregation: str
    decode: str
    scheme: str | None
    words: bool
    types: tuple[str, ...] | None
    min_score: float
    window: int | None
    overlap: int | None
    precision: str | None
    text_column: str
    output_column: str
    keep_columns: tuple[str, ...] | None
    encoding: str
    #: The digest of the draft's files, if one is used.
    draft_digest: str | None = None
    # Recorded so that a rerun can plan without the model, and never compared.
    device: str | None = field(default=None, compare=False)
    draft: str | None = field(default=None, compare=False)
    asked_revision: str | None = field(default=None, compare=False)
    asked_precision: str | None = field(default=None, compare=False)
    default_scheme: str | None = field(default=None, compare=False)
    default_window: int | None = field(default=None, compare=False)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Settings":
        return cls(**_with_tuples(data))


@dataclass(frozen=True)
class Segment:
    """Records [start, stop) of a source: the part holds all of them but the `rejected`."""

    source: Source
    start: int
    stop: int
    rejected: tuple[int, ...]
    settings: Settings
    #: The decompressed bytes of these records, by which shards are balanced.
    size: int = field(default=0, compare=False)

    @property
    def rows(self) -> int:
        return self.stop - self.start - len(self.rejected)

    @property
    def key(self) -> str:
        """Names these records, whichever part holds them."""
        return f"{self.source.id}-{self.source.digest[:8]}-{self.start}-{self.stop}"

    def until(self, stop: int) -> "Segment":
        return replace(self, stop=stop, rejected=tuple(r for r in self.rejected if r < stop))


@dataclass(frozen=True)
class Footer:
    #: The input columns as they were settled, which Parquet's own schema does not keep exactly.
    input_schema: pa.Schema
    output_column: str
    has_words: bool
    segments: tuple[Segment, ...]

    @cached_property
    def rows(self) -> int:
        return sum(segment.rows for segment in self.segments)

    def encode(self) -> str:
        settings = {s: index for index, s in enumerate({s.settings: 0 for s in self.segments})}
        segments = [
            vars(segment) | {"source": vars(segment.source), "settings": settings[segment.settings]}
            for segment in self.segments
        ]
        return json.dumps(
            {
                "format_version": FORMAT_VERSION,
                "settings": [vars(each) for each in settings],
                "segments": segments,
                "output_column": self.output_column,
                "has_words": self.has_words,
                "input_schema": pack_schema(self.input_schema),
            },
            separators=(",", ":"),
        )

    @classmethod
    def decode(cls, text: bytes, where: str) -> "Footer":
        data = read_versioned(text, where)
        settings = [Settings.from_json(each) for each in data["settings"]]
        segments = tuple(
            Segment(
                Source(**each["source"]),
                each["start"],
                each["stop"],
                tuple(each["rejected"]),
                settings[each["settings"]],
                each.get("size", 0),
            )
            for each in data["segments"]
        )
        schema = unpack_schema(data["input_schema"])
        return cls(schema, data["output_column"], data["has_words"], segments)


def read_versioned(text: bytes, where: str) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(text)
    if data["format_version"] > FORMAT_VERSION:
        raise UsageError(
            f"{where} has format version {data['format_version']}, and this batchner knows only "
            f"{FORMAT_VERSION}. Upgrade batchner."
        )
    return data


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
