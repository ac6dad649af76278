"""The migration from format 1, which batchner 0.1.0 wrote. No other module knows of it.

Its footers and its state are read as today's records. Format 1 numbered all the versions of a
growing file as one "lineage"; here each version is a source, whose id begins with that lineage.

Two things cannot be told from a footer, so `confirm` finds them out from the inputs before a run
writes: the content of a compressed file, of which format 1 hashed the compressed bytes, and
whether today's reader numbers a CSV file's records alike. Until then a source is *unconfirmed*.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import starmap
from posixpath import dirname
from typing import Any

import pyarrow as pa
from msgspec import Struct, structs

from batchner.columns import SPANS, WORDS_COLUMN
from batchner.corpus.input_file import InputFile, format_of
from batchner.corpus.read import RowReader, errors_naming, survey, whole_records
from batchner.corpus.records import ReadOptions, Survey, unpack_schema
from batchner.corpus.schema import spellings
from batchner.errors import BatchnerError, UsageError
from batchner.output.contents import Recogniser, wait_for_stamps
from batchner.output.footer import (
    ENTITIES,
    WORDS,
    Column,
    FileContent,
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
#: After this it has the number of identical files that arrived together.
_TWINS = " of "
_HEAD_BYTES = 1024
_LINEAGE_LENGTH = 24
_AS_GIVEN = ("labels", "decode", "words", "types", "min_score")
_OF_THE_JOB = ("output_column", "keep_columns", "encoding")


class _Confirmations(Struct):
    """A note in the state folder. If it is lost, the inputs are compared again."""

    #: By the digest that an unconfirmed source has, what it has become.
    sources: dict[str, Source] = {}
    #: Today's digests of those whose stored rows the user has agreed to replace.
    misread: list[str] = []
    #: By path, the stamps of the files that have been compared.
    compared: dict[str, tuple[int, int]] = {}
    #: A digest of each source's first row, which spares reading its part on every run.
    first_rows: dict[str, str] = {}

    @classmethod
    def load(cls, state: State) -> "_Confirmations":
        return state.load(_UNCONFIRMED, cls) or cls()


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
    if not any(_is_old(source) or _is_unconfirmed(source) for source in sources):
        return parts, manifest or _manifest(state, [], [])
    note = _Confirmations.load(state)
    # A part that was written since then has the confirmed source under the same id.
    by_id = {source.id: source for source in sources if not _is_unconfirmed(source)}
    confirmed = note.sources | {s.content.digest: by_id[s.id] for s in sources if s.id in by_id}

    def today(source: Source) -> Source:
        if not (_is_unconfirmed(source) and (found := confirmed.get(source.content.digest))):
            return source
        content = structs.replace(found.content, name_digest=source.content.name_digest)
        return structs.replace(source, content=content, rows=found.rows, dialect=found.dialect)

    chains = _chains(filter(_is_old, sources), today)

    def segments_of(part: Part) -> Iterator[Segment]:
        for segment in part.footer.segments:
            source = today(segment.source)
            if _is_unconfirmed(segment.source) and source.content.digest in note.misread:
                # Like those of a trial, its rows stay until a run has made them anew.
                segment = structs.replace(segment, sample=1.0)
            if _is_old(source):
                yield from _split(segment, chains[_lineage(source)])
            else:
                yield structs.replace(segment, source=source)

    footers = (structs.replace(part.footer, segments=tuple(segments_of(part))) for part in parts)
    parts = [structs.replace(part, footer=new) for part, new in zip(parts, footers, strict=True)]
    if manifest is None:
        versions = [source for chain in chains.values() for source in chain]
        return parts, _manifest(state, versions, list(map(today, _missing_twins(sources))))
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
    note = _Confirmations.load(state)
    stored = _StoredRows(parts, read_part, note.first_rows)
    found: dict[str, Source] = {}
    files = [file for file in files if note.compared.get(file.path) != file.stamp]
    wait_for_stamps(files)
    for file in files:
        try:
            comparison = _Comparison(file, stored)
            sources, is_misread = comparison.sources(), comparison.is_misread()
        except BatchnerError:
            continue  # the scan meets the same fault, and reports it
        if not is_misread:
            note.compared[file.path] = file.stamp
            found = sources | found
        elif comparison.is_all_stored():
            # Its rows may stay as they are for as long as the file does.
            for digest, source in sources.items():
                old = stored.by_digest[digest][0]
                found.setdefault(digest, structs.replace(old, content=source.content))
        elif overwrite:
            note.misread = sorted({*note.misread, *(s.content.digest for s in sources.values())})
            found |= sources
        else:
            raise UsageError(
                f"{file.path}: batchner 0.1.0 read this file into other rows than it holds, so "
                "there is no telling where to go on. Add --overwrite to annotate it again."
            )
    # A compressed CSV file may be confirmed in two steps: its content, and later its records.
    note.sources = {old: found.get(s.content.digest, s) for old, s in note.sources.items()} | found
    state.save(_UNCONFIRMED, note)
    return bool(found)


class _StoredRows:
    """The rows of the unconfirmed sources."""

    def __init__(
        self,
        parts: Sequence[Part],
        read_part: Callable[[Part], pa.Table],
        first_rows: dict[str, str],
    ) -> None:
        by_name = {part.name: part for part in parts}
        self._read_part = lru_cache(maxsize=1)(lambda name: read_part(by_name[name]))
        self._first_rows = first_rows
        self._segments: dict[int, list[tuple[Part, Segment]]] = defaultdict(list)
        for part in parts:
            for segment in part.footer.segments:
                self._segments[segment.source.number].append((part, segment))
        sources = {s.source.id: s.source for part in parts for s in part.footer.segments}
        self._unconfirmed = list(filter(_is_unconfirmed, sources.values()))
        self.recogniser = Recogniser(source.content for source in self._unconfirmed)
        #: Identical files are a source each.
        self.by_digest: dict[str, list[Source]] = defaultdict(list)
        for source in self._unconfirmed:
            self.by_digest[source.content.digest].append(source)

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
        for source in filter(_was_compressed, self._unconfirmed):
            segments = self.segments_up_to(source)
            if len(segments) == len(self._segments[source.number]):
                part, _ = segments[0]
                if (key := f"{source.id} {part.checksum}") not in self._first_rows:
                    self._first_rows[key] = _first_row(starmap(self.rows, segments), part)
                found[self._first_rows[key]].append(source)
        return found


class _Comparison:
    """Which unconfirmed sources one file begins with."""

    def __init__(self, file: InputFile, stored: _StoredRows) -> None:
        self._file, self._stored = file, stored
        self._is_csv = file.format in ("csv", "tsv")
        self._content, lengths = stored.recogniser.read(file)
        #: By the digest that was stored, what that content is today.
        self._contents = {digest: stored.by_digest[digest][0].content for digest in lengths}
        if file.compression:
            with errors_naming(file), file.open_raw() as raw:
                _, sizes = stored.recogniser.read_stream(raw.get_stream(0, file.size), file)
            for digest, size in sizes.items():
                self._contents[digest] = Recogniser(()).read(structs.replace(file, size=size))[0]
        if not self._contents and file.is_appendable:
            self._find_by_rows()
        self._old = [source for digest in self._contents for source in stored.by_digest[digest]]

    def sources(self) -> dict[str, Source]:
        """By the digest that was stored, such a source in today's terms."""
        return {source.content.digest: self._today(source) for source in self._old}

    def is_misread(self) -> bool:
        """Whether their stored rows differ from the file's."""
        latest = {s.number: s for s in sorted(self._old, key=lambda source: source.first_row)}
        return self._is_csv and not all(map(self._has_rows_of, latest.values()))

    def is_all_stored(self) -> bool:
        """Whether the file is just as it was when its last record was annotated."""
        whole = list(filter(self._is_whole_of, self._old))
        return bool(whole) and all(
            sum(s.stop - s.start for _, s in self._stored.segments_up_to(source)) == source.rows
            for source in whole
        )

    def _is_whole_of(self, source: Source) -> bool:
        return self._contents[source.content.digest].digest == self._content.digest

    def _today(self, source: Source) -> Source:
        content, rows, dialect = self._contents[source.content.digest], source.rows, ""
        if self._is_csv:
            found = self._survey_as(source)
            rows, dialect = found.rows if self._is_whole_of(source) else rows, found.dialect
        return structs.replace(source, content=content, rows=rows, dialect=dialect)

    def _find_by_rows(self) -> None:
        """For a file that was decompressed, or compressed anew."""
        if not (candidates := self._stored.compressed_by_first_row):
            return
        # All sources of an output have the same columns.
        like = next(iter(candidates.values()))[0]
        with suppress(UsageError), self._reader_as(like) as reader:
            tables = (chunk.table for chunk in reader.read(0, self._survey_as(like).rows))
            first_row = _first_row(tables, self._stored.segments_up_to(like)[0][0])
            for source in filter(self._has_rows_of, candidates.get(first_row, ())):
                self._contents[source.content.digest] = self._content_as_long_as(source)

    def _content_as_long_as(self, source: Source) -> FileContent:
        """What the file held before it gained more records than the source has."""
        found = self._survey_as(source)
        if found.rows <= source.rows:
            return self._content
        count = partial(whole_records, self._file, found, self._options_of(source))
        length = bisect_left(range(self._content.length), source.rows, key=count)
        return Recogniser(()).read(self._file, length)[0]

    def _has_rows_of(self, source: Source) -> bool:
        found = self._survey_as(source)
        # Identical files may lie in other partition folders.
        own = [name for name in found.schema.names if name not in found.partition_columns]
        with self._reader_as(source) as reader:
            for part, segment in self._stored.segments_up_to(source):
                layout, stored = part.footer.layout, self._stored.rows(part, segment)
                names = [name for name in layout.inputs.names if spellings(own, name)]
                chunks = list(reader.read(segment.start, segment.stop))
                if len(names) < len(own) or not chunks:
                    return False
                # A last record that was half written is whole by now.
                rows = pa.concat_tables(chunk.table for chunk in chunks)[: len(stored)]
                texts = (text for chunk in chunks for text in chunk.texts.to_pylist())
                has_entities = all(map(_has, texts, stored[layout.added[0].name].to_pylist()))
                if not has_entities or _spelt(rows, names) != _spelt(stored, names):
                    return False
        return True

    def _survey_as(self, source: Source) -> Survey:
        return _survey_once(self._file, self._options_of(source))

    def _reader_as(self, source: Source) -> RowReader:
        part, _ = self._stored.segments_up_to(source)[0]
        columns, options = part.footer.layout.inputs, self._options_of(source)
        return RowReader(self._file, self._survey_as(source), columns, options)

    def _options_of(self, source: Source) -> ReadOptions:
        return self._stored.segments_up_to(source)[0][1].settings.read_options()


_survey_once = lru_cache(maxsize=1)(survey)


def _spelt(rows: pa.Table, names: list[str]) -> str:
    """Rows are compared by their `repr`, in which NaN equals itself."""
    return repr((len(rows), rows.select(names).to_pylist()))


def _first_row(tables: Iterable[pa.Table], part: Part) -> str:
    first = next((table[:1] for table in tables if len(table)), None)
    return "" if first is None else digest_of(_spelt(first, part.footer.layout.inputs.names))


def _has(text: str | None, entities: Any) -> bool:
    """Where --keep-columns left the text out, its entities are all that is stored of it."""
    return all((text or "")[each["start"] : each["end"]] == each["text"] for each in entities or ())


def _is_old(source: Source) -> bool:
    """Today's ids are shorter."""
    return len(source.id) > _LINEAGE_LENGTH


def _lineage(source: Source) -> str:
    return source.id[:_LINEAGE_LENGTH]


def _file_named(name: str) -> InputFile:
    return InputFile(name, name, 0, 0, format_of(name) or "parquet")


def _was_compressed(source: Source) -> bool:
    """A twin that was awaited has the bare lineage for its id."""
    return len(source.id) >= _LINEAGE_LENGTH and bool(_file_named(source.name).compression)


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


def _missing_twins(sources: Iterable[Source]) -> Iterator[Source]:
    """For each file that was not begun, an identical one that arrived with it."""
    begun: dict[str, dict[str, Source]] = defaultdict(dict)
    for source in sources:
        begun[source.content.key][_lineage(source)] = source
    for twins in begun.values():
        source = next(iter(twins.values()))
        _, _, arrivals = source.dialect.partition(_TWINS)
        yield from [source] * (int(arrivals or 0) - len(twins))


def _manifest(state: State, sources: Sequence[Source], twins: Sequence[Source]) -> Manifest:
    """From the notes of format 1, if there are any."""
    accepted = {key.replace("-", ""): row for key, row in _note(state, "accepted").items()}
    last_run = _note(state, "inputs")
    listed = {key.replace("-", ""): rows for key, rows in last_run.get("rows", {}).items()}
    awaited = list(_awaited(sources, twins, listed))
    return Manifest(
        awaited,
        [source.id for source in awaited],
        _places(state, sources, last_run, set(listed)),
        {source.id: accepted.get(_lineage(source), 0) for source in sources},
    )


def _awaited(
    sources: Sequence[Source], twins: Sequence[Source], listed: dict[str, int]
) -> Iterator[Source]:
    """Sources for the records that the last run counted, and did not begin."""
    latest = {_lineage(source): source for source in sources}
    # Identical files share the second half of their lineage's name.
    by_half = defaultdict(list)
    for twin in twins:
        by_half[_lineage(twin)[12:]].append(twin)
    first_free = max((source.number for source in sources), default=0) + 1
    for number, (lineage, rows) in enumerate(listed.items(), first_free):
        # No file holds this content, so it serves `status` and the next run forgets it.
        counted = Source(lineage, number, "", "", (0, 0), FileContent(lineage, 0, "", 0), rows)
        if begun := latest.get(lineage):
            if begun.rows < rows:
                yield structs.replace(counted, base=begun.id, first_row=begun.rows)
        elif alike := by_half[lineage[12:]]:
            yield structs.replace(alike.pop(), id=lineage, number=number)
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
    content = FileContent(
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
        dialect=f"{_UNCONFIRMED}{_TWINS}{1 if file.is_document else old['twins']}",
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
