"""What a part says about itself. The footers alone are enough to resume a job."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import zip_longest
from typing import Any, TypeVar

import msgspec
import pyarrow as pa
from msgspec import Struct, field, structs

from batchner.corpus.column_paths import DEFAULT_TEXT_COLUMN
from batchner.corpus.records import ReadOptions, pack_schema, unpack_schema
from batchner.corpus.schema import conform, fold
from batchner.errors import BatchnerError, UsageError
from batchner.options import ModelDefaults

ENTITIES, WORDS, LANGUAGE = "entities", "words", "language"
T = TypeVar("T")
FORMAT_VERSION = 2
FOOTER_KEY = b"batchner"
DIGEST_LENGTH = 32


class Column(Struct, frozen=True):
    """An added column, which holds one `kind` of result for one text column, or for the row."""

    name: str
    kind: str
    text_column: str
    type: pa.DataType


class Layout(Struct, frozen=True):
    """A part's columns: those that come through from the input, then those that are added."""

    #: As they were settled, which Parquet's own schema does not keep exactly.
    inputs: pa.Schema
    added: tuple[Column, ...]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.inputs, *(pa.field(each.name, each.type) for each in self.added)])

    def table(self, inputs: pa.Table, added: Mapping[str, pa.Array]) -> pa.Table:
        """An added column that is not given is null."""
        results = [
            added[each.name].cast(each.type)
            if each.name in added
            else pa.nulls(len(inputs), each.type)
            for each in self.added
        ]
        return pa.Table.from_arrays(
            [*conform(inputs, self.inputs).columns, *results], schema=self.schema
        )

    def adopt(self, rows: pa.Table, old: "Layout") -> pa.Table:
        """The rows of a part that was stored in another layout."""
        inputs = conform(rows.select(old.inputs.names), self.inputs)
        added = {new.name: rows[each.name] for each in old.added if (new := self.successor(each))}
        return self.table(inputs, added)

    def successor(self, old: Column) -> Column | None:
        """The column that takes over the results in `old`, though it may have a new name."""
        alike = [each for each in self.added if each.kind == old.kind]
        exact = (each for each in alike if each.text_column == old.text_column)
        same_text = (each for each in alike if fold(each.text_column) == fold(old.text_column))
        same_name = (each for each in alike if each.name == old.name)
        return next(exact, None) or next(same_text, None) or next(same_name, None)


class FileContent(Struct, frozen=True, omit_defaults=True):
    """What a file held, after decompression."""

    digest: str
    length: int
    #: The digest of its first bytes, by which a longer file is found to begin with it.
    head: str
    head_length: int
    #: Stands for what counts of the file's name and folders.
    name_digest: str = field(default="", name="columns")

    @property
    def key(self) -> str:
        return self.digest + self.name_digest


class Source(Struct, frozen=True, omit_defaults=True):
    """An input file as one run found it. It answers for its records from `first_row` on."""

    id: str
    #: Its place in the output's order.
    number: int
    name: str
    path: str
    #: The file's stored size and its time, which spare later runs from reading it.
    stamp: tuple[int, int]
    content: FileContent
    rows: int
    #: The id of the source that it was found to begin with, which has the earlier records.
    base: str | None = None
    first_row: int = 0
    #: How the reader told its records apart.
    dialect: str = ""
    #: The id of the Delta table that it was a file of.
    table: str = ""


class Model(Struct, frozen=True):
    name: str
    #: The hub commit, or "sha256:" and the digest of a folder's files. None until it is known.
    revision: str | None
    asked_revision: str | None
    #: What "auto" means for it. None where that is still to be probed.
    defaults: ModelDefaults | None = None
    #: What the options that were left open came to.
    settled: dict[str, Any] = {}


class Settings(Struct, frozen=True, eq=False):
    """Everything that affects results."""

    #: By the options' names, with "auto" and None as they were given.
    asked: dict[str, Any]
    models: tuple[Model, ...]
    #: Whether they are those of a job that stores nothing of its input but the rows it makes.
    is_private: bool = False
    #: For such a job, it tells whether a run has the salt that the hashes were made with.
    salt_check: str = ""
    #: Once they have been used: the release of batchner, and the labels that its finders had.
    release: str | None = None
    types: tuple[str, ...] | None = field(default=None, name="known_types")

    def read_options(self) -> ReadOptions:
        named = (
            () if self.asked["text_column"] == [DEFAULT_TEXT_COLUMN] else self.asked["text_column"]
        )
        kept = None if self.asked["keep_columns"] is None else tuple(self.asked["keep_columns"])
        # A job that writes its texts anew needs them, whether they are kept or not.
        return ReadOptions(tuple(named), kept, self.asked["encoding"], keeps_texts=self.is_private)

    def model_names(self) -> list[str]:
        """As `--model` takes them, with their languages."""
        pairs = zip_longest(self.asked.get("languages") or (), self.models)
        return [f"{codes}={model.name}" if codes else model.name for codes, model in pairs]

    def in_force(self) -> dict[str, Any]:
        """For people: one flat record, in which the first model speaks for all."""
        if not self.models:
            return {"model": "none", **self.asked, "release": self.release}
        return {
            "model": ", ".join(self.model_names()),
            "revision": ", ".join(model.revision or "" for model in self.models),
            **self.asked,
            **self.models[0].settled,
            "release": self.release,
        }


class Segment(Struct, frozen=True, omit_defaults=True):
    """Records [start, stop) of a source: a part holds all of them but the `rejected`."""

    source: Source
    start: int
    stop: int
    settings: Settings
    rejected: tuple[int, ...] = ()
    #: The name of its rejects' files in the state folder, if that is not the usual one.
    reject_file: str = ""
    #: The decoded bytes of the records, by which shards are balanced.
    size: int = 0
    #: Whether they can be read without decoding those of the part before.
    is_seekable: bool = True
    #: In a trial, the share of the records that was drawn, and how many good ones were not.
    sample: float | None = None
    left_out: int = 0
    #: The counts of its rows in languages that no model read.
    unread: dict[str, int] = {}
    #: How many of its documents have a page or an attachment that could not be read.
    partly_read: int = 0

    @property
    def rows(self) -> int:
        return self.stop - self.start - len(self.rejected) - self.left_out

    @property
    def position(self) -> tuple[int, int]:
        """Sorts in the output's order."""
        return self.source.number, self.start

    def contains(self, other: "Segment") -> bool:
        is_same_file = self.source.number == other.source.number
        return is_same_file and self.start <= other.start and other.stop <= self.stop

    def between(self, start: int, stop: int) -> "Segment":
        rejected = tuple(row for row in self.rejected if start <= row < stop)
        reject_file = self.reject_file if rejected == self.rejected else ""
        return structs.replace(
            self, start=start, stop=stop, rejected=rejected, reject_file=reject_file
        )


class Fates(Struct, frozen=True, omit_defaults=True):
    """What has become of sources since they were annotated. Both hold ids, in order."""

    #: Those that a run has seen gone from their path.
    departed: tuple[str, ...] = ()
    #: Those whose missing rows the user has accepted.
    written_off: tuple[str, ...] = ()


class Footer(Struct, frozen=True):
    layout: Layout
    segments: tuple[Segment, ...] = ()
    #: The `source_tokens` of its rows.
    counts: dict[str, int] = {}
    #: Only in the part that has no rows.
    fates: Fates = Fates()

    @property
    def rows(self) -> int:
        return sum(segment.rows for segment in self.segments)

    def encode(self) -> bytes:
        """Thousands of segments may share their settings, so those stand apart."""
        indices: dict[bytes, int] = {}
        settings: list[dict[str, Any]] = []
        segments = []
        for segment in self.segments:
            index = indices.setdefault(encode(segment.settings), len(indices))
            if index == len(settings):
                settings.append(segment.settings.in_force() | msgspec.to_builtins(segment.settings))
            segments.append(structs.replace(segment, settings=index))
        written = {"format_version": FORMAT_VERSION, "release": release(), "settings": settings}
        stored = {"layout": self.layout, "segments": segments, "counts": self.counts}
        return encode(written | stored | {"notes": self.fates})

    @staticmethod
    def decode(text: bytes) -> "Footer":
        stored = decode(text, _StoredFooter)
        settings = [_decode_settings(bytes(each)) for each in stored.settings]
        segments = []
        for each in stored.segments:
            fields = structs.asdict(each)
            fields["settings"] = settings[each.settings]
            segments.append(Segment(**fields))
        return Footer(stored.layout, tuple(segments), stored.counts, stored.notes)


class Part(Struct, frozen=True):
    name: str
    footer: Footer
    #: Of the footer as it is stored, to notice that the part has been replaced.
    checksum: int = 0

    def cut(self, table: pa.Table, segments: Iterable[Segment]) -> Iterator[pa.Table]:
        """From this part's `table`, the rows of segments that lie within its own, in order."""
        stored, offset = deque(self.footer.segments), 0
        for segment in segments:
            while stored and not stored[0].contains(segment):
                offset += stored.popleft().rows
            if not stored:
                raise BatchnerError(f"Another run changed the part {self.name}. Run again.")
            rejected = sum(row < segment.start for row in stored[0].rejected)
            yield table.slice(offset + segment.start - stored[0].start - rejected, segment.rows)


class _StoredSegment(Segment, frozen=True):
    settings: int  # type: ignore[assignment]


class _StoredFooter(Struct):
    layout: Layout
    settings: list[msgspec.Raw]
    segments: list[_StoredSegment]
    counts: dict[str, int]
    notes: Fates


class _Versioned(Struct):
    format_version: int


def format_version(text: bytes, where: str) -> int:
    version = decode(text, _Versioned).format_version
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{where} has format version {version}, and this batchner knows only "
            f"{FORMAT_VERSION}. Upgrade batchner."
        )
    return version


@cache
def release() -> str:
    from importlib.metadata import version

    return version("batchner")


def digest_of(text: str) -> str:
    # A folder that is looked through may have names that are not UTF-8.
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:DIGEST_LENGTH]


def name_digest_of(partition: str, name: str, salt: str = "") -> str:
    """For `FileContent.name_digest`."""
    return digest_of(f"{salt}{partition} {name}")[:16] if partition or name else ""


def encode(record: Any) -> bytes:
    """JSON for any stored record, with Arrow's types and our errors in it."""
    return msgspec.json.encode(record, enc_hook=_to_json)


def decode(text: bytes | str, kind: type[T]) -> T:
    return msgspec.json.decode(text, type=kind, dec_hook=_from_json)


@lru_cache(maxsize=256)
def _decode_settings(text: bytes) -> Settings:
    """Parts share one object, so that it is compared with a run's settings only once."""
    return decode(text, Settings)


def _to_json(value: Any) -> Any:
    if isinstance(value, BatchnerError):
        return [isinstance(value, UsageError), str(value)]
    return pack_schema(pa.schema({"": value}) if isinstance(value, pa.DataType) else value)


def _from_json(kind: type, value: Any) -> Any:
    if kind is BatchnerError:
        is_final, message = value
        return UsageError(message) if is_final else BatchnerError(message)
    return unpack_schema(value).types[0] if kind is pa.DataType else unpack_schema(value)
