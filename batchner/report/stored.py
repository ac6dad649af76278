"""An output, opened to be read one part at a time."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa

from batchner.corpus.columns import EACH, find_text_paths
from batchner.errors import BatchnerError, UsageError
from batchner.output.footer import Footer, Part
from batchner.output.layout import ENTITIES, WORDS
from batchner.output.location import Output
from batchner.report.documents import Documents, TextColumn
from batchner.report.selection import Selection

log = logging.getLogger(__name__)


class Stored:
    """The parts that an output held when it was opened."""

    def __init__(self, path: str, state_dir: str | None = None) -> None:
        self.name = path
        with _reading(path):
            self.output = Output(path, state_dir)
            parts = self.output.store.parts()
        if not parts:
            raise UsageError(
                f"{path} holds no finished batchner output. Give the path that followed -o."
            )
        self.parts = [part for part in parts if part.footer.rows] or parts[:1]
        firsts = accumulate((part.footer.rows for part in self.parts), initial=0)
        self._firsts = dict(zip((part.name for part in self.parts), firsts, strict=False))

    @cached_property
    def text_columns(self) -> list[TextColumn]:
        """Parts differ in these only while a run is replacing them."""
        footers = {repr(part.footer.layout.added): part.footer for part in self.parts}
        return list(dict.fromkeys(c for footer in footers.values() for c in _text_columns(footer)))

    @property
    def has_several_texts(self) -> bool:
        """Whether a document may have more than one text, so that each needs its place."""
        names = {column.name for column in self.text_columns}
        return len(names) > 1 or any(EACH in name for name in names)

    @property
    def entity_fields(self) -> list[str]:
        kinds = {each.type for part in self.parts for each in part.footer.layout.added}
        return list(dict.fromkeys(name for kind in kinds for name in _innermost(kind).names))

    @property
    def is_redacted(self) -> bool:
        return not self.parts[0].footer.layout.added

    def require_entities(self) -> None:
        if self.is_redacted:
            raise UsageError(
                f"{self.name} is an output of redact, which stores no entities. Read its texts "
                "with batchner show, or write them out with batchner export --format jsonl."
            )

    @property
    def files(self) -> list[str]:
        """Whoever cannot read all of these must not read what is made from them."""
        path = str(self.output.path)
        return [path] if self.output.is_file else [f"{path}/{part.name}" for part in self.parts]

    def warn_if_incomplete(self) -> None:
        with _reading(self.name):
            if not self.output.store.is_complete():
                log.warning("%s is not complete. batchner status says what remains.", self.name)

    def check(self, selection: Selection) -> None:
        if selection.is_filter:
            self.require_entities()
        if selection.types:
            self._check_types(selection.types)

    def _check_types(self, types: Collection[str]) -> None:
        """A slip of the hand must not look like a type that has no entities."""
        settings = {id(s.settings): s.settings for p in self.parts for s in p.footer.segments}
        recorded = [each.types for each in settings.values()]
        known = {name for names in recorded for name in names or ()}
        is_certain = None not in recorded
        if not is_certain:
            for documents in self.documents(inputs=()):
                known.update(documents.texts.spans.field("label").unique().to_pylist())
                if known >= set(types):
                    return
        if wrong := [name for name in types if name not in known]:
            message = (
                f"{self.name} has no type {', '.join(wrong)}. "
                f"Its types are {', '.join(sorted(known)) or 'none'}."
            )
            if is_certain:
                raise UsageError(message)
            log.warning("%s", message)

    def documents(self, inputs: Collection[str] | None = None) -> Iterator[Documents]:
        return (self.read(part, inputs) for part in self.parts)

    def at(
        self, indices: Iterable[int], inputs: Collection[str] | None = None
    ) -> Iterator[Documents]:
        """In order, each once, with the columns that `read` gives."""
        wanted = np.unique(np.fromiter(indices, np.int64))
        for part in self.parts:
            first = self._firsts[part.name]
            low, high = np.searchsorted(wanted, [first, first + part.footer.rows])
            if low < high:
                yield self.read(part, inputs).take(wanted[low:high] - first)

    def read(self, part: Part, inputs: Collection[str] | None = None) -> Documents:
        """Every column, or else the entities and the input columns that `inputs` names."""
        footer, columns = part.footer, None
        if inputs is not None:
            columns = [name for name in footer.layout.inputs.names if name in inputs]
            columns += [each.name for each in footer.layout.added if each.kind == ENTITIES]
        with _reading(f"{part.name} in {self.name}"):
            table = self.output.store.read(part, columns)
        return self._documents(part, table)

    def no_documents(self, part: Part) -> Documents:
        """The part's columns without its rows, for their types."""
        return self._documents(part, part.footer.layout.schema.empty_table())

    def _documents(self, part: Part, table: pa.Table) -> Documents:
        footer = part.footer
        names = pa.array([segment.source.name for segment in footer.segments], pa.string())
        segments = np.repeat(np.arange(len(names)), [each.rows for each in footer.segments])
        return Documents(
            table,
            _text_columns(footer),
            self._firsts[part.name] + np.arange(len(table)),
            pa.DictionaryArray.from_arrays(segments[: len(table)], names),
        )


def _text_columns(footer: Footer) -> list[TextColumn]:
    added = {(each.text_column, each.kind): each.name for each in footer.layout.added}
    names = [name for name, kind in added if kind == ENTITIES]
    if not names and footer.segments:
        names = footer.segments[0].settings.asked["text_column"]
    columns = []
    for name in names:
        path = None
        with suppress(UsageError):
            (path,) = find_text_paths(footer.layout.inputs, [name])
        columns.append(
            TextColumn(name, path, added.get((name, ENTITIES)), added.get((name, WORDS)))
        )
    return columns


def _innermost(kind: pa.DataType) -> pa.StructType:
    return kind if pa.types.is_struct(kind) else _innermost(kind.value_type)


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise BatchnerError(
            f"Cannot read {place}: {str(error).strip()}. "
            "Check that you may read it, and that no run is rewriting it."
        ) from error
