"""Annotated documents: many at once as columns, and one at a time to be shown."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.columns import SPANS
from batchner.corpus.column_paths import EACH, TextPath, field_at
from batchner.corpus.nested import lengths_of, rows_at
from batchner.corpus.records import is_utf8
from batchner.corpus.row_texts import RowTexts
from batchner.corpus.schema import conform, fold, is_binary, is_string, plain
from batchner.ragged import offsets_of, ranges

#: Where an entity stands: its document's row in the output, from 0; its text's place in that
#: document; and its own position among the document's entities.
INDEX, PLACE, NUMBER = "document_index", "text_column", "entity_number"
NAMING_COLUMNS = ("path", "id")
#: The input columns in which a PDF has its pages, and a PDF or a mail what could not be read of it.
PAGE_STARTS = pa.field("page_starts", pa.list_(pa.int32()))
NOT_READ = pa.field("not_read", pa.list_(pa.string()))


@dataclass(frozen=True)
class Text:
    #: Where it stands in its document, such as `title` or `chat[2].content`.
    place: str
    #: None where the text is null, and where it was not kept.
    text: str | None
    #: Arrays of spans, or None where the text is null or no model read it.
    entities: pa.StructArray | None
    words: pa.StructArray | None

    @property
    def first_start(self) -> int:
        return self.entities[0]["start"].as_py() if self.entities else 0


@dataclass(frozen=True)
class Document:
    #: Its row in the whole output, from 0, and the input file that it came from.
    index: int
    source: str
    #: Its `path` and its `id`, where it has them.
    names: dict[str, str | int]
    texts: list[Text]

    @property
    def title(self) -> str:
        own_id = f", id {self.names['id']}" if "id" in self.names else ""
        return f"#{self.index} {self.names.get('path', self.source)}{own_id}"

    def entity(self, number: int) -> Text:
        """The text that holds the document's entity of this number, with that entity alone."""
        for text in self.texts:
            if text.entities is not None:
                if number < len(text.entities):
                    return replace(text, entities=text.entities.slice(number, 1))
                number -= len(text.entities)
        raise IndexError(number)


class TextColumn(NamedTuple):
    """A column that was annotated, and the added columns that belong to it."""

    name: str
    #: None where --keep-columns left it out.
    path: TextPath | None
    #: None in an output of `redact`.
    entities: str | None
    words: str | None


def has_several_texts(columns: Sequence[TextColumn]) -> bool:
    """Whether a document may have other than just one text, so that each needs its place."""
    names = {column.name for column in columns}
    return len(names) != 1 or any(EACH in name for name in names)


@dataclass(frozen=True)
class Texts:
    """The texts of some documents, document by document. The fields are those of `Text`."""

    #: The position of each one's document among those documents.
    rows: np.ndarray
    places: pa.Array
    texts: pa.Array
    entities: pa.ListArray
    words: pa.ListArray

    @cached_property
    def spans(self) -> pa.StructArray:
        """All the entities, end to end."""
        return self.entities.flatten()

    @cached_property
    def counts(self) -> np.ndarray:
        return lengths_of(self.entities)

    @cached_property
    def owners(self) -> np.ndarray:
        """For each of the `spans`, the position of its text."""
        return np.repeat(np.arange(len(self.rows)), self.counts)

    @cached_property
    def span_rows(self) -> np.ndarray:
        """For each of the `spans`, the position of its document."""
        return self.rows[self.owners]

    @cached_property
    def labelled(self) -> np.ndarray:
        """The positions of the texts to learn from: they were read, and are not blank."""
        is_inked = pc.match_substring_regex(self.texts, r"\S")
        return pc.indices_nonzero(pc.and_(is_inked, self.entities.is_valid())).to_numpy()

    def take(self, positions: np.ndarray) -> "Texts":
        columns = (self.places, self.texts, self.entities, self.words)
        return Texts(self.rows[positions], *(column.take(positions) for column in columns))


@dataclass(frozen=True)
class Documents:
    """Some rows of one part. A column that was not read counts as null."""

    table: pa.Table
    text_columns: Sequence[TextColumn]
    #: Each one's `Document.index` and `Document.source`.
    indices: np.ndarray
    sources: pa.Array
    #: Of the texts that are stored as bytes.
    encoding: str = "utf-8"

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Document]:
        texts = self.texts
        naming = list(filter(_is_naming, self.table.schema))
        for row, index in enumerate(self.indices.tolist()):
            own = [
                Text(
                    texts.places[position].as_py(),
                    texts.texts[position].as_py(),
                    texts.entities[position].values,
                    texts.words[position].values,
                )
                for position in range(*np.searchsorted(texts.rows, [row, row + 1]))
            ]
            values = {fold(field.name): self.table[field.name][row].as_py() for field in naming}
            names = {
                name: value if isinstance(value, int) else str(value)
                for name, value in values.items()
                if value not in (None, "")
            }
            yield Document(index, self.sources[row].as_py(), names, own)

    @cached_property
    def texts(self) -> Texts:
        each = [self._texts_in(column) for column in self.text_columns]
        if not each:  # '*' found no string, or an output of `redact` is empty
            none = (pa.nulls(0, kind) for kind in (pa.string(), pa.large_string(), SPANS, SPANS))
            return Texts(np.zeros(0, int), *none)
        if len(each) == 1:
            return each[0]
        rows = np.concatenate([texts.rows for texts in each])
        fields = ((texts.places, texts.texts, texts.entities, texts.words) for texts in each)
        joined = Texts(rows, *map(pa.concat_arrays, zip(*fields, strict=True)))
        return joined.take(np.argsort(rows, kind="stable"))

    def take(self, rows: np.ndarray) -> "Documents":
        table = rows_at(self.table, rows).combine_chunks()
        return replace(
            self, table=table, indices=self.indices[rows], sources=self.sources.take(rows)
        )

    def entities(self, columns: Iterable[str]) -> dict[str, pa.Array | np.ndarray]:
        """A row for each entity. The columns are its fields, `INDEX`, `PLACE` or `NUMBER`."""
        texts = self.texts

        def values(name: str) -> pa.Array | np.ndarray:
            if name == INDEX:
                return self.indices[texts.span_rows]
            if name == PLACE:
                return texts.places.take(texts.owners)
            if name == NUMBER:
                return ranges(0, np.bincount(texts.span_rows))
            # Where a part was written without --names, an entity's name is its text.
            return texts.spans.field(name if name in texts.spans.type.names else "text")

        return {name: values(name) for name in columns}

    def pages(self) -> pa.Array:
        """For each entity, its page from 1, or null in a document without pages."""
        page_starts, rows = self.column(PAGE_STARTS), self.texts.span_rows
        counts = lengths_of(page_starts)
        # A row and an offset as one number, which sorts as the pair does.
        edges = np.repeat(np.arange(len(self)), counts) << 32 | page_starts.flatten().to_numpy()
        starts = rows << 32 | self.texts.spans.field("start").to_numpy()
        pages = np.searchsorted(edges, starts, "right") - offsets_of(counts)[rows]
        return pa.array(pages, mask=counts[rows] == 0)

    def column(self, field: pa.Field) -> pa.Array:
        """An input column in the type that it has over all the parts."""
        return conform(self.table, pa.schema([field])).column(0).combine_chunks()

    def strings_at(self, path: TextPath) -> pa.Array:
        """For each document, its texts on this path."""
        found = RowTexts.of(self.table, [path])
        if is_utf8(self.encoding) or not is_binary(plain(field_at(self.table.schema, path).type)):
            return found.columns[0]
        stored = found.flat.view(pa.large_binary()).to_pylist()
        decoded = [None if raw is None else raw.decode(self.encoding, "replace") for raw in stored]
        return found.nest(pa.array(decoded, pa.large_string()))[0]

    def _texts_in(self, column: TextColumn) -> Texts:
        names = self.table.column_names
        texts = entities = words = None
        if column.path and column.path[0] in names:
            texts = self.strings_at(column.path)
        if column.entities in names:
            entities = self.table[column.entities].combine_chunks()
        if column.words in names:
            words = self.table[column.words].combine_chunks()

        def flat(nested: pa.Array | None, kind: pa.DataType) -> pa.Array:
            if nested is None:
                return pa.nulls(len(rows), kind)
            for _ in range(column.name.count(EACH)):
                nested = nested.flatten()
            return nested

        rows, places = _places(texts if entities is None else entities, column.name)
        return Texts(
            rows, places, flat(texts, pa.large_string()), flat(entities, SPANS), flat(words, SPANS)
        )


def _is_naming(field: pa.Field) -> bool:
    kind = plain(field.type)
    is_number = pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    return fold(field.name) in NAMING_COLUMNS and (
        is_number or is_string(kind) or kind == pa.uuid()
    )


def _places(nested: pa.Array, column: str) -> tuple[np.ndarray, pa.Array]:
    """The row and the place of each text, from any array that is nested as the texts are."""
    outer, *inner = column.split(EACH)
    rows, places = np.arange(len(nested)), pa.repeat(outer, len(nested))
    for rest in inner:
        lengths = lengths_of(nested)
        parents = np.repeat(np.arange(len(nested)), lengths)
        numbers = pa.array(ranges(0, lengths)).cast(pa.string())
        places = pc.binary_join_element_wise(places.take(parents), "[", numbers, f"]{rest}", "")
        rows, nested = rows[parents], nested.flatten()
    return rows, places
