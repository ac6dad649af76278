"""Reading the footers and the state of batchner 0.1.0 as today's records.

Format 1 numbered all the versions of a growing file as one "lineage". Here each version becomes a
source of its own, whose id begins with that of its lineage.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from posixpath import dirname
from typing import Any

from msgspec import structs

from batchner.columns import SPANS, WORDS_COLUMN
from batchner.corpus.input_file import InputFile, format_of
from batchner.corpus.records import FORMAT_1_DIALECT, dialect_of, unpack_schema
from batchner.output.footer import (
    Content,
    Footer,
    Model,
    Part,
    Segment,
    Settings,
    Source,
    columns_digest,
)
from batchner.output.layout import ENTITIES, WORDS, Column, Layout
from batchner.output.state import Manifest, State

_HEAD_BYTES = 1024
_LINEAGE_LENGTH = 24
_AS_GIVEN = ("labels", "decode", "words", "types", "min_score")
_OF_THE_JOB = ("output_column", "keep_columns", "encoding")


def footer(text: bytes) -> Footer:
    stored = json.loads(text)
    settings = [_settings(json.dumps(each)) for each in stored["settings"]]
    segments = tuple(_segment(each, settings[each["settings"]]) for each in stored["segments"])
    text_column = stored["settings"][0]["text_column"] if settings else "text"
    names = {ENTITIES: stored["output_column"], WORDS: stored["has_words"] and WORDS_COLUMN}
    added = tuple(Column(name, kind, text_column, SPANS) for kind, name in names.items() if name)
    layout = Layout(unpack_schema(stored["input_schema"]), added)
    return Footer(layout, segments, format_version=1)


def with_linked_sources(parts: list[Part]) -> list[Part]:
    """Let each version rest on the one before, and answer for the records that it added."""
    if all(part.footer.format_version > 1 for part in parts):
        return parts
    versions: dict[str, dict[str, Source]] = defaultdict(dict)
    # A part that has been rewritten since knows its sources' links, and so has the last word.
    for part in sorted(parts, key=lambda part: part.footer.format_version):
        for segment in part.footer.segments:
            versions[_lineage(segment.source)][segment.source.id] = segment.source
    chains = {lineage: _chain(list(found.values())) for lineage, found in versions.items()}

    def linked(part: Part) -> Part:
        segments = tuple(
            share for s in part.footer.segments for share in _split(s, chains[_lineage(s.source)])
        )
        return structs.replace(part, footer=structs.replace(part.footer, segments=segments))

    return [linked(part) if part.footer.format_version == 1 else part for part in parts]


def manifest(state: State, parts: Sequence[Part]) -> Manifest:
    sources = {s.source.id: s.source for part in parts for s in part.footer.segments}.values()
    accepted = {key.replace("-", ""): row for key, row in _note(state, "accepted").items()}

    # Identical files that arrived together share the second half of their lineage's name.
    begun, by_half = set(map(_lineage, sources)), {s.id[12:24]: s for s in sources if not s.base}
    last_run = _note(state, "inputs")
    listed = [key.replace("-", "") for key in last_run.get("rows", ())]
    awaited = [each for each in listed if each not in begun and each[12:] in by_half]
    first_free = max((source.number for source in sources), default=0) + 1
    twins = [
        structs.replace(by_half[lineage[12:]], id=lineage, number=number)
        for number, lineage in enumerate(awaited, first_free)
    ]
    return Manifest(
        twins,
        [twin.id for twin in twins],
        _places(state, sources, last_run, set(listed)),
        {source.id: accepted.get(_lineage(source), 0) for source in sources},
    )


def _places(
    state: State, sources: Iterable[Source], last_run: dict[str, Any], listed: set[str]
) -> dict[str, list[str]]:
    """For the contents that had moved or gone by the last run, where they were then."""
    moved = _note(state, "moved")
    seen = {*_note(state, "files"), *last_run.get("failed", ())}
    folders = set(map(dirname, seen))
    places: dict[str, list[str]] = defaultdict(list)
    changed = set()
    for source in sources:
        path, key = moved.get(source.id[:12], source.path), source.content.key
        # That run may have been given another folder.
        was_looked_for = dirname(path) in folders if listed else bool(last_run)
        is_gone = was_looked_for and path not in seen and _lineage(source) not in listed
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
    file = InputFile(old["path"], old["name"], 0, 0, format_of(old["name"]) or "parquet")
    content = Content(
        old["digest"],
        old["size"],
        old["head"],
        min(old["size"], _HEAD_BYTES),
        columns_digest(old["partition"], file.name if file.format == "text" else ""),
        is_compressed=bool(file.compression),
    )
    source = Source(
        old["id"] + old["lineage"] + old["digest"][:8],
        old["number"],
        file.name,
        file.path,
        (old["size"], old["mtime_ns"]),
        content,
        old["rows"],
        dialect=dialect_of(FORMAT_1_DIALECT, old["rows"]),
    )
    rejected = tuple(stored["rejected"])
    reject_file = f"{old['id']}-{old['digest'][:8]}-{start}-{stop}" if rejected else ""
    is_seekable = not (start and file.compression)
    size = stored.get("size", 0)
    return Segment(source, start, stop, settings, rejected, reject_file, size, is_seekable)


def _lineage(source: Source) -> str:
    return source.id[:_LINEAGE_LENGTH]


def _chain(versions: list[Source]) -> list[Source]:
    chain: list[Source] = []
    for source in sorted(versions, key=lambda source: source.content.length):
        if chain and source.base is None:
            first_row = min(chain[-1].rows, source.rows)
            source = structs.replace(source, base=chain[-1].id, first_row=first_row)
        chain.append(source)
    return chain


def _split(segment: Segment, chain: list[Source]) -> Iterator[Segment]:
    starts = [0, *(source.first_row for source in chain[1:])]
    for source, start, stop in zip(chain, starts, [*starts[1:], segment.stop], strict=True):
        start, stop = max(start, segment.start), min(stop, segment.stop)
        if start < stop:
            yield structs.replace(segment.between(start, stop), source=source)


def _note(state: State, name: str) -> dict[str, Any]:
    with suppress(ValueError, LookupError, TypeError):
        return dict(json.loads(state.folder.read(f"{name}.json") or b"")[name])
    return {}
