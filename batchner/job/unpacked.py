"""Knowing a file by its rows, where format 1 recorded only a digest of its compressed bytes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pyarrow as pa

from batchner.corpus.input_file import CODECS, InputFile
from batchner.corpus.read import RowReader, survey
from batchner.errors import BatchnerError
from batchner.job.history import History, Input
from batchner.job.request import Job
from batchner.job.settings import read_options
from batchner.output.footer import Part, Segment, Source
from batchner.output.store import Store

_CODEC_SUFFIX = re.compile(rf"\.({'|'.join(CODECS)})$", re.IGNORECASE)


def find_unpacked(
    job: Job, store: Store, history: History, inputs: Sequence[Input], gone: set[str]
) -> dict[str, Source]:
    """By path, the new files that begin with the stored rows of such a source."""
    if not any(source.content.is_compressed for source in history.sources):
        return {}
    new = [each for each in inputs if each.file.is_appendable and not history.sources.held_by(each)]
    if not new or not (suspects := _suspects(history, inputs, new, gone)):
        return {}
    stored = _StoredRows(job, store, history)
    # The first row spares comparing every file with every source.
    by_first_row = defaultdict(list)
    for source in sorted(suspects, key=lambda source: -source.rows):
        by_first_row[stored.first_row_of(source)].append(source)
    found = {}
    for each in new:
        with suppress(BatchnerError):  # it does not fit their columns, or its survey fails too
            alike = by_first_row[stored.first_row_in(each.file, suspects[0])]
            if same := next((s for s in alike if stored.are_in(each.file, s)), None):
                found[each.path] = same
    return found


def _suspects(
    history: History, inputs: Sequence[Input], new: Sequence[Input], gone: set[str]
) -> list[Source]:
    """Those just vanished or unpacked, and those whose path a new file has, but for its codec."""
    stored = (segment.source for _, segment in history.sources.stored(history.parts))
    sources = {source.id: source for source in stored if source.content.is_compressed}
    holders = history.sources.holders(inputs)
    looked_at = gone | {each.path for each in inputs}
    stems = {_CODEC_SUFFIX.sub("", each.path) for each in new}

    def is_suspect(source: Source) -> bool:
        key = source.content.key
        if any(not each.file.compression for each in holders.get(key, ())):
            return True
        paths = [source.path, *(each.path for each in holders.get(key, ()))]
        if any(_CODEC_SUFFIX.sub("", path) in stems for path in paths):
            return True
        was_gone = history.manifest.places.get(key) == []
        return key not in holders and not was_gone and looked_at.issuperset(history.places(key))

    return list(filter(is_suspect, sources.values()))


class _StoredRows:
    """Compares rows by their `repr`, in which NaN equals itself."""

    def __init__(self, job: Job, store: Store, history: History) -> None:
        self._job, self._sources = job, history.sources
        self._parts = {part.name: part for part in history.parts}
        self._read_part = lru_cache(maxsize=1)(lambda name: store.read(self._parts[name]))
        self._segments: dict[str, list[tuple[Part, Segment]]] = defaultdict(list)
        for name, segment in history.sources.stored(history.parts):
            self._segments[segment.source.id].append((self._parts[name], segment))

    def first_row_of(self, source: Source) -> str:
        part, segment = self._segments_up_to(source)[0]
        return _spelt(self._rows(part, segment)[:1], part)

    def first_row_in(self, file: InputFile, like: Source) -> str:
        """Read as the records of a source were."""
        part, segment = self._segments_up_to(like)[0]
        with self._reader(file, part, segment) as reader:
            tables = (chunk.table for chunk in reader.read(0, segment.stop) if len(chunk.table))
            return next((_spelt(table[:1], part) for table in tables), "")

    def are_in(self, file: InputFile, source: Source) -> bool:
        segments = self._segments_up_to(source)
        with self._reader(file, *segments[0]) as reader:
            return all(self._are_read_by(reader, *each) for each in segments)

    def _are_read_by(self, reader: RowReader, part: Part, segment: Segment) -> bool:
        stored, chunks = self._rows(part, segment), list(reader.read(segment.start, segment.stop))
        if not chunks:
            return False
        # A last record that was half written is whole by now.
        rows = pa.concat_tables(chunk.table for chunk in chunks)[: len(stored)]
        if _spelt(rows, part) != _spelt(stored, part):
            return False
        texts = (text for chunk in chunks for text in chunk.row_texts.columns[0].to_pylist())
        return all(map(_has, texts, stored[part.footer.layout.added[0].name].to_pylist()))

    def _segments_up_to(self, source: Source) -> list[tuple[Part, Segment]]:
        found = (self._segments[each.id] for each in self._sources.with_bases([source]))
        return sorted((pair for pairs in found for pair in pairs), key=lambda pair: pair[1].start)

    def _rows(self, part: Part, segment: Segment) -> pa.Table:
        return next(part.cut(self._read_part(part.name), [segment]))

    def _reader(self, file: InputFile, part: Part, segment: Segment) -> RowReader:
        options = read_options(self._job, segment.settings)
        found, columns = survey(file, options, segment.source.dialect), part.footer.layout.inputs
        if not set(found.schema.names) <= set(columns.names):
            raise BatchnerError(f"{file.path} has a column that the stored rows lack.")
        return RowReader(file, found, columns, options)


def _spelt(rows: pa.Table, part: Part) -> str:
    return repr(rows.select(part.footer.layout.inputs.names).to_pylist())


def _has(text: Any, entities: Any) -> bool:
    """Where --keep-columns left the text out, its entities are all that is stored of it."""
    if isinstance(text, list):
        return all(map(_has, text, entities or ()))
    return all((text or "")[each["start"] : each["end"]] == each["text"] for each in entities or ())
