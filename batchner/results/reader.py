"""Where documents come from: an output, read one part at a time, or a trial of some texts."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from batchner.corpus.column_paths import EACH, find_text_paths
from batchner.corpus.nested import lists_of
from batchner.corpus.schema import TypeConflictError, widen_fields
from batchner.errors import BatchnerError, UsageError
from batchner.options import Options
from batchner.output.footer import Footer, Part
from batchner.output.layout import ENTITIES, WORDS
from batchner.output.location import Output
from batchner.results.documents import INDEX, PLACE, Documents, TextColumn

log = logging.getLogger(__name__)


class Results:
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
            self._check_whole(parts)
        self.parts = [part for part in parts if part.footer.rows] or parts[:1]
        firsts = accumulate((part.footer.rows for part in self.parts), initial=0)
        self._firsts = dict(zip((part.name for part in self.parts), firsts, strict=False))

        # Parts differ in their added columns only while a run is replacing them.
        footers = {repr(part.footer.layout.added): part.footer for part in self.parts}.values()
        self.text_columns = list(dict.fromkeys(c for f in footers for c in _text_columns(f)))
        kinds = (each.type for footer in footers for each in footer.layout.added)
        #: The fields of an entity. An output of `redact` has none.
        self.fields = list(dict.fromkeys(name for kind in kinds for name in _innermost(kind).names))

    def _check_whole(self, parts: list[Part]) -> None:
        if not self.output.store.is_complete():
            log.warning("%s is not complete. batchner status says what remains.", self.name)

    @property
    def inputs(self) -> pa.Schema:
        """Parts differ in their input columns only while a run is widening or overwriting them."""
        schemas = dict.fromkeys(part.footer.layout.inputs for part in self.parts)
        try:
            return pa.schema(widen_fields([], (field for schema in schemas for field in schema)))
        except TypeConflictError as error:
            raise UsageError(f"{self.name} is half overwritten: {error}. Finish the job.") from None

    @property
    def has_several_texts(self) -> bool:
        """Whether a document may have more than one text, so that each needs its place."""
        names = {column.name for column in self.text_columns}
        return len(names) > 1 or any(EACH in name for name in names)

    @property
    def whereabouts(self) -> list[str]:
        """The columns that lead from an entity or a text back to where it stands."""
        return [INDEX, PLACE] if self.has_several_texts else [INDEX]

    @property
    def files(self) -> list[str]:
        """Whoever cannot read all of these must not read what is made from them."""
        path = str(self.output.path)
        return [path] if self.output.is_file else [f"{path}/{part.name}" for part in self.parts]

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
            columns = [name for name in footer.layout.inputs.names if name in inputs]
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
        )


def try_texts(options: Options, texts: Sequence[str]) -> Documents:
    """Annotated here and now. With `words`, each word has its subwords too."""
    from batchner.annotator.annotator import Annotator

    annotator = Annotator(**vars(options))
    columns = {"text": texts, ENTITIES: annotator.annotate(texts)}
    if options.words:
        words = [_with_subwords(annotator, text) for text in texts]
        columns[WORDS] = lists_of(np.array(list(map(len, words))), pa.concat_arrays(words))
    column = TextColumn("text", ("text",), ENTITIES, WORDS)
    return Documents(pa.table(columns), [column], np.arange(len(texts)), pa.repeat("", len(texts)))


def _with_subwords(annotator: Any, text: str) -> pa.StructArray:
    """The tagged words, each with its `subwords` and what the model makes of each one alone."""
    from batchner.text.characters import Characters

    words = annotator.words([text])[0].values
    tokens, spellings = annotator.models[0].subwords(Characters.of(pa.array([text])))
    labels = pa.array(tokens.label_names).take(tokens.labels)
    subwords = pa.StructArray.from_arrays(
        [spellings, labels, tokens.scores], ["text", "label", "score"]
    )
    firsts = np.searchsorted(tokens.starts, words.field("start").to_numpy())
    offsets = np.append(firsts, len(tokens))
    lists = pa.LargeListArray.from_arrays(offsets, subwords)
    return pa.StructArray.from_arrays([*words.flatten(), lists], [*words.type.names, "subwords"])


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
