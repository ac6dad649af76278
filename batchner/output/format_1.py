"""The migration from format 1, which batchner 0.1.0 wrote. No other module knows of it.

Its footers and its state are read as today's records. Format 1 numbered all the versions of a
growing file as one "lineage"; here each version is a source, whose id begins with that lineage.

Two things cannot be told from a footer, so `confirm` finds them out from the inputs before a run
writes: the content of a compressed file, of which format 1 hashed the compressed bytes, and
whether today's reader numbers a CSV file's records alike. Until then a source is *unconfirmed*.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from posixpath import dirname
from typing import Any

import pyarrow as pa
from msgspec import Struct, structs

from batchner.columns import SPANS, WORDS_COLUMN
from batchner.corpus.input_file import InputFile, format_of
from batchner.corpus.read import RowReader, errors_naming, survey
from batchner.corpus.records import ReadOptions, Survey, unpack_schema
from batchner.errors import BatchnerError, UsageError
from batchner.output.contents import Recogniser, wait_for_stamps
from batchner.output.footer import (
    ENTITIES,
    WORDS,
    Column,
    Content,
    Footer,
    Layout,
    Model,
    Part,
    Segment,
    Settings,
    Source,
    digest_of,
    name_digest_of,
)
from batchner.output.state import Manifest, State

#: The dialect of an unconfirmed source begins with this. No reader knows it.
_UNCONFIRMED = "format-1"
_HEAD_BYTES = 1024
_LINEAGE_LENGTH = 24
_AS_GIVEN = ("labels", "decode", "words", "types", "min_score")
_OF_THE_JOB = ("output_column", "keep_columns", "encoding")


class _Confirmations(Struct):
    """A note in the state folder. If it is lost, the inputs are compared again."""

    #: By the key that an unconfirmed source has, what it has become.
    sources: dict[str, Source] = {}
    #: By path, the stamps of the files that have been compared.
    compared: dict[str, tuple[int, int]] = {}


def footer(text: bytes) -> Footer:
    stored = json.loads(text)
    settings = [_settings(json.dumps(each)) for each in stored["settings"]]
    segments = tuple(_segment(each, settings[each["settings"]]) for each in stored["segments"])
    text_column = stored["settings"][0]["text_column"] if settings else "text"
    names = {ENTITIES: stored["output_column"], WORDS: stored["has_words"] and WORDS_COLUMN}
    added = tuple(Column(name, kind, text_column, SPANS) for kind, name in names.items() if name)
    return Footer(Layout(unpack_schema(stored["input_schema"]), added), segments)


def as_today(
    parts: list[Part], manifest: Manifest | None, state: State
) -> tuple[list[Part], Manifest]:
    """The stored parts and the manifest, with whatever stems from format 1 in today's terms."""
    sources = [segment.source for part in parts for segment in part.footer.segments]
    if not any(map(_is_old, sources)):
        return parts, manifest or _manifest(state, [])
    confirmed = _load_confirmations(state).sources
    # A part that was written since then has the confirmed source under the same id.
    by_id = {source.id: source for source in sources if not _is_unconfirmed(source)}
    confirmed |= {s.content.key: by_id[s.id] for s in sources if by_id.get(s.id, s) is not s}

    def today(source: Source) -> Source:
        if not (_is_unconfirmed(source) and (found := confirmed.get(source.content.key))):
            return source
        return structs.replace(
            source, content=found.content, rows=found.rows, dialect=found.dialect
        )

    chains = _chains(filter(_is_old, sources), today)

    def segments_of(part: Part) -> Iterator[Segment]:
        for segment in part.footer.segments:
            if _is_old(segment.source):
                yield from _split(segment, chains[_lineage(segment.source)])
            else:
                yield structs.replace(segment, source=today(segment.source))

    parts = [
        structs.replace(
            part, footer=structs.replace(part.footer, segments=tuple(segments_of(part)))
        )
        for part in parts
    ]
    if manifest is None:
        return parts, _manifest(state, [source for chain in chains.values() for source in chain])
    # A confirmed content was last seen where the unconfirmed one was.
    keys = {source.content.key: today(source).content.key for source in manifest.sources}
    places = manifest.places | {keys.get(key, key): paths for key, paths in manifest.places.items()}
    sources = list(map(today, manifest.sources))
    return parts, structs.replace(manifest, sources=sources, places=places)


def confirm(
    parts: Sequence[Part],
    read_part: Callable[[Part], pa.Table],
    state: State,
    files: Sequence[InputFile],
    overwrite: bool,
) -> bool:
    """Compare the unconfirmed sources with the files. Returns whether any has changed."""
    if not any(_is_unconfirmed(s.source) for part in parts for s in part.footer.segments):
        return False
    note, stored = _load_confirmations(state), _StoredRows(parts, read_part)
    found: dict[str, Source] = {}
    files = [file for file in files if note.compared.get(file.path) != (file.size, file.mtime_ns)]
    wait_for_stamps(files)
    for file in files:
        comparison = _Comparison(file, stored)
        try:
            sources, is_misread = comparison.confirmed()
        except BatchnerError:
            continue  # the scan meets the same fault, and reports it
        if not is_misread:
            found = sources | found
            note.compared[file.path] = file.size, file.mtime_ns
        elif comparison.is_all_stored():
            found = sources | found
        elif overwrite:
            # No file holds these contents, so --overwrite replaces their rows.
            found |= {key: _disowned(source) for key, source in sources.items()}
        else:
            raise UsageError(
                f"{file.path}: batchner 0.1.0 read this file into other rows than it holds, so "
                "there is no telling where to go on. Add --overwrite to annotate it again."
            )
    note.sources |= found
    state.save(_UNCONFIRMED, note)
    return bool(found)


class _StoredRows:
    """The rows of the unconfirmed sources."""

    def __init__(self, parts: Sequence[Part], read_part: Callable[[Part], pa.Table]) -> None:
        by_name = {part.name: part for part in parts}
        self._read_part = lru_cache(maxsize=1)(lambda name: read_part(by_name[name]))
        self._segments: dict[int, list[tuple[Part, Segment]]] = defaultdict(list)
        self.unconfirmed: dict[str, Source] = {}
        for part in parts:
            for segment in part.footer.segments:
                self._segments[segment.source.number].append((part, segment))
                if _is_unconfirmed(segment.source):
                    self.unconfirmed[segment.source.content.digest] = segment.source
        self.recogniser = Recogniser(source.content for source in self.unconfirmed.values())

    def segments_up_to(self, source: Source) -> list[tuple[Part, Segment]]:
        """Its own, and those of the earlier versions of its file."""
        segments = self._segments[source.number]
        own = (pair for pair in segments if pair[1].source.first_row <= source.first_row)
        return sorted(own, key=lambda pair: pair[1].start)

    def rows(self, part: Part, segment: Segment) -> pa.Table:
        return next(part.cut(self._read_part(part.name), [segment]))

    @cached_property
    def compressed_by_first_row(self) -> dict[str, list[Source]]:
        """The last version of each compressed file. This spares comparing it with every input."""
        found = defaultdict(list)
        for source in self.unconfirmed.values():
            segments = self.segments_up_to(source)
            if _was_compressed(source) and len(segments) == len(self._segments[source.number]):
                part, segment = segments[0]
                found[_spelt(self.rows(part, segment)[:1], part)].append(source)
        return found


class _Comparison:
    """Which unconfirmed sources one file begins with."""

    def __init__(self, file: InputFile, stored: _StoredRows) -> None:
        self._file, self._stored = file, stored
        self._content, lengths = stored.recogniser.read(file)
        contents = {each: stored.unconfirmed[each].content for each in lengths}
        if file.compression:
            with errors_naming(file), file.open_raw() as raw:
                _, sizes = stored.recogniser.read_stream(raw.get_stream(0, file.size), file)
            for digest, size in sizes.items():
                contents[digest] = Recogniser(()).read(structs.replace(file, size=size))[0]
        #: By the digest that was stored, what the source's content is today.
        self._contents = contents

    def confirmed(self) -> tuple[dict[str, Source], bool]:
        """Those sources by their old keys, and whether their rows differ from the file's."""
        if not self._contents and self._file.is_appendable:
            self._find_by_rows()
        old = [self._stored.unconfirmed[digest] for digest in self._contents]
        if not old or self._file.format not in ("csv", "tsv"):
            return {source.content.key: self._today(source, "") for source in old}, False
        latest = max(old, key=lambda source: source.rows)
        is_misread = not self._has_rows_of(latest)
        dialect = latest.dialect if is_misread else self._survey_as(latest).dialect
        return {source.content.key: self._today(source, dialect) for source in old}, is_misread

    def is_all_stored(self) -> bool:
        """Whether the file is just as it was when its last record was annotated."""
        for digest, content in self._contents.items():
            source = self._stored.unconfirmed[digest]
            records = sum(s.stop - s.start for _, s in self._stored.segments_up_to(source))
            if content.digest == self._content.digest and records == source.rows:
                return True
        return False

    def _today(self, source: Source, dialect: str) -> Source:
        content = self._contents[source.content.digest]
        rows = source.rows
        is_whole = content.digest == self._content.digest and self._file.is_appendable
        if is_whole and not dialect.startswith(_UNCONFIRMED):
            rows = self._survey_as(source).rows
        content = structs.replace(content, name_digest=source.content.name_digest)
        return structs.replace(source, content=content, rows=rows, dialect=dialect)

    def _find_by_rows(self) -> None:
        """A file that was decompressed becomes its source as it is now, however it has grown."""
        if not (candidates := self._stored.compressed_by_first_row):
            return
        # All sources of an output have the same columns.
        like = next(iter(candidates.values()))[0]
        part, _ = self._stored.segments_up_to(like)[0]
        with suppress(UsageError), self._reader_as(like) as reader:
            chunks = reader.read(0, self._survey_as(like).rows)
            first_row = next((_spelt(c.table[:1], part) for c in chunks if len(c.table)), "")
            alike = sorted(candidates.get(first_row, ()), key=lambda source: -source.rows)
            if source := next(filter(self._has_rows_of, alike), None):
                self._contents[source.content.digest] = self._content

    def _has_rows_of(self, source: Source) -> bool:
        with self._reader_as(source) as reader:
            for part, segment in self._stored.segments_up_to(source):
                stored = self._stored.rows(part, segment)
                if not (chunks := list(reader.read(segment.start, segment.stop))):
                    return False
                # A last record that was half written is whole by now.
                rows = pa.concat_tables(chunk.table for chunk in chunks)[: len(stored)]
                texts = (text for chunk in chunks for text in chunk.texts.to_pylist())
                entities = stored[part.footer.layout.added[0].name].to_pylist()
                if _spelt(rows, part) != _spelt(stored, part) or not all(
                    map(_has, texts, entities)
                ):
                    return False
            return set(self._survey_as(source).schema.names) <= set(rows.column_names)

    def _survey_as(self, source: Source) -> Survey:
        return _survey_once(self._file, self._options_of(source))

    def _reader_as(self, source: Source) -> RowReader:
        part, _ = self._stored.segments_up_to(source)[0]
        columns, options = part.footer.layout.inputs, self._options_of(source)
        return RowReader(self._file, self._survey_as(source), columns, options)

    def _options_of(self, source: Source) -> ReadOptions:
        return self._stored.segments_up_to(source)[0][1].settings.read_options()


_survey_once = lru_cache(maxsize=1)(survey)


def _spelt(rows: pa.Table, part: Part) -> str:
    """Rows are compared by their `repr`, in which NaN equals itself."""
    return repr(rows.select(part.footer.layout.inputs.names).to_pylist())


def _has(text: str | None, entities: Any) -> bool:
    """Where --keep-columns left the text out, its entities are all that is stored of it."""
    return all((text or "")[each["start"] : each["end"]] == each["text"] for each in entities or ())


def _disowned(source: Source) -> Source:
    content = structs.replace(source.content, digest=digest_of(source.content.digest))
    return structs.replace(source, content=content, dialect="")


def _load_confirmations(state: State) -> _Confirmations:
    return state.load(_UNCONFIRMED, _Confirmations) or _Confirmations()


def _is_old(source: Source) -> bool:
    """Today's ids are shorter."""
    return len(source.id) > _LINEAGE_LENGTH


def _lineage(source: Source) -> str:
    return source.id[:_LINEAGE_LENGTH]


def _file_named(name: str) -> InputFile:
    return InputFile(name, name, 0, 0, format_of(name) or "parquet")


def _was_compressed(source: Source) -> bool:
    return _is_old(source) and bool(_file_named(source.name).compression)


def _is_unconfirmed(source: Source) -> bool:
    if not source.dialect.startswith(_UNCONFIRMED):
        return False
    return _was_compressed(source) or _file_named(source.name).format in ("csv", "tsv")


def _chains(
    sources: Iterable[Source], today: Callable[[Source], Source]
) -> dict[str, list[Source]]:
    """By lineage, its versions. Each rests on the one before, and has the records that it added."""
    versions: dict[str, dict[str, Source]] = defaultdict(dict)
    # A part that has been rewritten since knows its sources' links, and so has the last word.
    for source in sorted(sources, key=lambda source: source.base is not None):
        versions[_lineage(source)][source.id] = source
    chains: dict[str, list[Source]] = {}
    for lineage, found in versions.items():
        chain = chains[lineage] = []
        for source in sorted(found.values(), key=lambda source: source.stamp):
            if chain and source.base is None:
                first_row = min(chain[-1].rows, source.rows)
                source = structs.replace(source, base=chain[-1].id, first_row=first_row)
            chain.append(today(source))
    return chains


def _split(segment: Segment, chain: list[Source]) -> Iterator[Segment]:
    starts = [0, *(source.first_row for source in chain[1:])]
    for source, start, stop in zip(chain, starts, [*starts[1:], segment.stop], strict=True):
        start, stop = max(start, segment.start), min(stop, segment.stop)
        if start < stop:
            yield structs.replace(segment.between(start, stop), source=source)


def _manifest(state: State, sources: Sequence[Source]) -> Manifest:
    """From the notes of format 1, if there are any."""
    accepted = {key.replace("-", ""): row for key, row in _note(state, "accepted").items()}
    last_run = _note(state, "inputs")
    listed = {key.replace("-", ""): rows for key, rows in last_run.get("rows", {}).items()}
    awaited = list(_awaited(sources, listed))
    return Manifest(
        awaited,
        [source.id for source in awaited],
        _places(state, sources, last_run, set(listed)),
        {source.id: accepted.get(_lineage(source), 0) for source in sources},
    )


def _awaited(sources: Sequence[Source], listed: dict[str, int]) -> Iterator[Source]:
    """Sources for the records that the last run counted, and did not begin."""
    latest = {_lineage(source): source for source in sources}
    # Identical files that arrived together share the second half of their lineage's name.
    by_half = {source.id[12:_LINEAGE_LENGTH]: source for source in sources if not source.base}
    first_free = max((source.number for source in sources), default=0) + 1
    for number, (lineage, rows) in enumerate(listed.items(), first_free):
        # No file holds this content, so it serves `status` and the next run forgets it.
        counted = Source(lineage, number, "", "", (0, 0), Content(lineage, 0, "", 0), rows)
        if begun := latest.get(lineage):
            if begun.rows < rows:
                yield structs.replace(counted, base=begun.id, first_row=begun.rows)
        elif twin := by_half.get(lineage[12:]):
            yield structs.replace(twin, id=lineage, number=number)
        else:
            yield counted


def _places(
    state: State, sources: Sequence[Source], last_run: dict[str, Any], listed: set[str]
) -> dict[str, list[str]]:
    """For the contents that had moved or gone by the last run, where they were then."""
    moved = _note(state, "moved")
    seen = {*_note(state, "files"), *last_run.get("failed", ())}
    folders = set(map(dirname, seen))
    last_at = {s.path: _lineage(s) for s in sorted(sources, key=lambda source: source.number)}
    places: dict[str, list[str]] = defaultdict(list)
    changed = set()
    for source in sources:
        path, key = moved.get(source.id[:12], source.path), source.content.key
        # That run may have been given another folder.
        was_looked_for = dirname(path) in folders if listed else bool(last_run)
        is_gone = was_looked_for and path not in seen and _lineage(source) not in listed
        is_gone |= path == source.path and last_at[path] != _lineage(source)
        places[key] += [] if is_gone else [path]
        if is_gone or path != source.path:
            changed.add(key)
    return {key: paths for key, paths in places.items() if key in changed}


@lru_cache(maxsize=256)
def _settings(text: str) -> Settings:
    """Only the values in force were recorded. One that was the default counts as not given."""
    old = json.loads(text)
    defaults = {
        "aggregation": ("first", "auto"),
        "scheme": (old["default_scheme"], "auto"),
        "window": (old["default_window"], None),
        "overlap": (old["window"] // 8, None),
    }
    asked = {name: old[name] for name in (*_AS_GIVEN, *_OF_THE_JOB)}
    for name, (default, not_given) in defaults.items():
        asked[name] = not_given if old[name] == default else old[name]
    asked |= {
        "precision": old["asked_precision"] or "auto",
        "draft": old["draft_digest"],
        "text_column": [old["text_column"]],
    }
    settled = {name: old[name] for name in (*defaults, "precision", "device")}
    settled |= {"reading": "words", "clean": False}
    model = Model(old["model"], old["revision"], old["asked_revision"], settled=settled)
    return Settings(asked, (model,), release="0.1.0")


def _segment(stored: dict[str, Any], settings: Settings) -> Segment:
    old, start, stop = stored["source"], stored["start"], stored["stop"]
    file = _file_named(old["name"])
    content = Content(
        old["digest"],
        old["size"],
        old["head"],
        min(old["size"], _HEAD_BYTES),
        name_digest_of(old["partition"], file.name if file.is_document else ""),
    )
    source = Source(
        old["id"] + old["lineage"] + old["digest"][:8],
        old["number"],
        file.name,
        old["path"],
        (old["size"], old["mtime_ns"]),
        content,
        old["rows"],
        dialect=_UNCONFIRMED,
    )
    rejected = tuple(stored["rejected"])
    reject_file = f"{old['id']}-{old['digest'][:8]}-{start}-{stop}" if rejected else ""
    is_seekable = not (start and file.compression)
    size = stored.get("size", 0)
    return Segment(source, start, stop, settings, rejected, reject_file, size, is_seekable)


def _note(state: State, name: str) -> dict[str, Any]:
    with suppress(ValueError, LookupError, TypeError):
        return dict(json.loads(state.folder.read(f"{name}.json") or b"")[name])
    return {}
