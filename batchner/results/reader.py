"""Where documents come from: an output, read one part at a time, or a trial of some texts."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa

from batchner.corpus.column_paths import EVERY_STRING, find_text_paths, name_of
from batchner.corpus.schema import TypeConflictError, widen_fields
from batchner.errors import BatchnerError, UsageError
from batchner.job.history import History
from batchner.job.status import Status, status_of
from batchner.options import Options
from batchner.output.footer import ENTITIES, LANGUAGE, WORDS, Footer, Part
from batchner.output.location import Output
from batchner.output.store import SUCCESS
from batchner.printable import counted
from batchner.results.documents import INDEX, PLACE, Documents, TextColumn, has_several_texts
from batchner.text.language import unread_warning

log = logging.getLogger(__name__)


class Results:
    """The parts that an output held when it was opened."""

    def __init__(self, path: str, state_dir: str | None = None) -> None:
        self.name = path
        with _reading(path):
            self.output = Output(path, state_dir)
            self._history = history = History.of(self.output)
        if not (parts := history.parts):
            raise UsageError(
                f"{path} holds no finished batchner output. Give the path that followed -o."
            )
        self._check_whole(history)
        unread = (Counter(each.unread) for each in history.segments if each.unread)
        if warning := unread_warning(sum(unread, Counter[str]())):
            log.warning("%s", warning)
        self.parts = [part for part in parts if part.footer.rows] or parts[:1]
        firsts = accumulate((part.footer.rows for part in self.parts), initial=0)
        self._firsts = dict(zip((part.name for part in self.parts), firsts, strict=False))

        # Parts differ in their added columns only while a run is replacing them.
        footers = {repr(part.footer.layout.added): part.footer for part in self.parts}.values()
        self.text_columns = list(dict.fromkeys(c for f in footers for c in _text_columns(f)))
        kinds = (each.type for f in footers for each in f.layout.added if each.kind == ENTITIES)
        #: The fields of an entity. An output of `redact` has none.
        self.fields = list(dict.fromkeys(name for kind in kinds for name in _innermost(kind).names))

    def _check_whole(self, history: History) -> None:
        remaining = history.remaining()
        missing = counted(remaining, "row")
        # One file cannot lose a part. It keeps its mark while a later run is adding to it.
        if remaining and history.is_complete and not self.output.is_file:
            raise UsageError(
                f"{self.name} is marked as complete, but lacks {missing}: a part has been lost. "
                f"Run the job again to restore them, or delete {SUCCESS} to read what is left."
            )
        if remaining or not history.is_complete:
            lack = f"It lacks at least {missing}" if remaining else "Rows may be missing"
            log.warning("%s is not complete. %s; batchner status says more.", self.name, lack)

    def status(self) -> Status:
        with _reading(self.name):
            return status_of(self.output, self._history)

    @property
    def inputs(self) -> pa.Schema:
        """Parts differ in their input columns only while a run is widening or overwriting them."""
        schemas = dict.fromkeys(_inputs_of(part.footer) for part in self.parts)
        try:
            return pa.schema(widen_fields([], (field for schema in schemas for field in schema)))
        except TypeConflictError as error:
            raise UsageError(f"{self.name} is half overwritten: {error}. Finish the job.") from None

    @property
    def whereabouts(self) -> list[str]:
        """The columns that lead from an entity or a text back to where it stands."""
        return [INDEX, PLACE] if has_several_texts(self.text_columns) else [INDEX]

    @property
    def files(self) -> list[str]:
        """Whoever cannot read all of these must not read what is made from them."""
        path = str(self.output.path)
        if not self.output.is_file:
            return [f"{path}/{part.name}" for part in self.parts]
        # Until its first run ends, a single file's parts wait in the state folder.
        return [path if Path(path).exists() else self.output.state.path]

    def has(self, field: pa.Field) -> bool:
        """Whether there is an input column of this name and type."""
        return any((each.name, each.type) == (field.name, field.type) for each in self.inputs)

    def require_entities(self) -> None:
        if not self.fields:
            raise UsageError(
                f"{self.name} is an output of redact, which stores no entities. Read its texts "
                "with batchner show, or write them out with batchner export --format jsonl."
            )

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
            columns = [name for name in _inputs_of(footer).names if name in inputs]
            columns += [each.name for each in footer.layout.added if each.kind == ENTITIES]
        with _reading(f"{part.name} in {self.name}"):
            table = self.output.store.read(part, columns)
        return self._documents(part, table)

    def no_documents(self) -> Documents:
        """The columns without any rows, for their types."""
        part = self.parts[0]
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
            footer.segments[0].settings.asked["encoding"] if footer.segments else "utf-8",
        )


def try_texts(options: Options, texts: Sequence[str]) -> Documents:
    """Annotated here and now. With `words`, each word has its subwords too."""
    from batchner.annotator.annotator import Annotator
    from batchner.annotator.frames import as_strings

    annotator = Annotator.of(options)
    strings = as_strings(texts)
    columns = {"text": strings, ENTITIES: annotator.annotate(strings)}
    if options.words:
        columns[WORDS] = annotator.words(strings, subwords=True)
    if warning := unread_warning(annotator.route(strings).counts):
        log.warning("%s", warning)
    column = TextColumn("text", ("text",), ENTITIES, WORDS)
    return Documents(pa.table(columns), [column], np.arange(len(texts)), pa.repeat("", len(texts)))


def _inputs_of(footer: Footer) -> pa.Schema:
    """A row's language describes it as its input columns do, and so counts among them."""
    added = (
        pa.field(each.name, each.type) for each in footer.layout.added if each.kind == LANGUAGE
    )
    return pa.schema([*footer.layout.inputs, *added])


def _text_columns(footer: Footer) -> list[TextColumn]:
    inputs = footer.layout.inputs
    added = {(each.text_column, each.kind): each.name for each in footer.layout.added}
    asked = footer.segments[0].settings.asked["text_column"] if footer.segments else []
    paths = {}
    if EVERY_STRING in asked:
        # A name alone does not lead to all that '*' finds, such as a column of JSON text.
        paths = {name_of(path): path for path in find_text_paths(inputs, asked)}
        asked = list(paths)
    columns = []
    for name in [name for name, kind in added if kind == ENTITIES] or asked:
        with suppress(UsageError):
            paths[name] = paths.get(name) or find_text_paths(inputs, [name])[0]
        entities, words = added.get((name, ENTITIES)), added.get((name, WORDS))
        columns.append(TextColumn(name, paths.get(name), entities, words))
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
