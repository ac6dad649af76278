"""Texts in, redacted texts out. The command, the pipe and the scoring all come this way."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchner.annotator.annotator import Annotator
from batchner.annotator.frames import as_strings, text_columns_of, with_columns
from batchner.columns import entities_type
from batchner.corpus.row_texts import RowTexts
from batchner.errors import UsageError
from batchner.finders.finder import NO_ENTITY, Leaning
from batchner.finders.model.languages import Routes
from batchner.finders.names import PERSON
from batchner.model.locate import is_gliner, locate
from batchner.options import PATTERNS, Options
from batchner.progress import OnBatch
from batchner.redaction.content import Content, at_positions, characters_of
from batchner.redaction.cues import cues_of
from batchner.redaction.hiding import UNREAD, unread_words, values_to_hide
from batchner.redaction.options import DEFAULT_CAUTION, DEFAULT_MODELS, STYLES, RedactionOptions
from batchner.redaction.ordinary import is_skimmed
from batchner.redaction.styles import Hidden
from batchner.text.characters import Characters
from batchner.text.spans import Spans

T = TypeVar("T")

#: Before a type, it names the count of its hidden spans.
HIDDEN = "hidden:"
#: The count of rows in which something is hidden as `UNREAD`.
ROWS_WITH_UNREAD = "rows_with_unread"

#: One name for each type, whichever finder gave it. These are privacy-filter's labels.
_TYPES = {
    "private_person": PERSON,
    "private_address": "ADDRESS",
    "private_email": "EMAIL",
    "private_phone": "PHONE",
    "private_url": "URL",
    "private_date": "DATE",
    "account_number": "ACCOUNT",
    "secret": "SECRET",
}
#: What a model finds that is not personal data.
_IMPERSONAL = ("ORG", "MISC")
#: privacy-filter is far surer of "no entity" than other models, which lean by this share.
_LESSER_LEANING = 0.25
#: Names of fields that say nothing of what is in them.
_EMPTY_NAMES = ("id", "text", "content", "body", "message", "subject", "title")
#: In characters, and in bytes.
_LONGEST_CAPTION, _LONGEST_FIELD = 40, 4000


class Redactor:
    """Replaces personal data. The further keyword arguments are those of `Annotator`."""

    def __init__(self, model: Any = DEFAULT_MODELS, **options: Any) -> None:
        options.setdefault("patterns", "all")
        finding, redacting = split_options(model=model, **options)
        key = redacting.key()
        self._load(Annotator.of(finding), redacting, key)

    @classmethod
    def of(cls, annotator: Annotator, options: RedactionOptions, key: bytes | None) -> "Redactor":
        """With the finders that a job has loaded."""
        redactor = cls.__new__(cls)
        redactor._load(annotator, options, key)
        return redactor

    def _load(self, annotator: Annotator, options: RedactionOptions, key: bytes | None) -> None:
        self.annotator, self._options, self._key = annotator, options, key
        of_models = {_renamed(name) for model in annotator.models for name in model.types}
        known = {*map(_renamed, annotator.types), *cues_of(options.cues).types, UNREAD}
        if unknown := set(map(_renamed, options.types or ())) - known:
            raise UsageError(
                f"--types names {', '.join(sorted(unknown))}, which no model, term, pattern or "
                f"cue gives. Choose from {', '.join(sorted(known))}."
            )
        # A span model is asked for its types by name, which must not silence the other finders.
        chosen = None if any(each.defaults.types for each in annotator.models) else options.types
        #: The types that it hides.
        self.types = set(map(_renamed, chosen or known))
        impersonal = set(_IMPERSONAL) - set(options.types or ())
        self._model_types = self.types & (of_models - impersonal)
        # Text that no model reads may hold whatever only a model would find.
        if self._model_types - set(PATTERNS):
            self.types.add(UNREAD)

    def redact(self, texts: Iterable[str | None]) -> pa.Array:
        """Each text with its personal data replaced, or null for a null text."""
        return self._for_buffers(as_strings(texts), self.texts_of, pa.large_string())

    def hidden_spans(self, texts: Iterable[str | None]) -> pa.Array:
        """For each text, what `redact` replaces in it, in the form of `Annotator`'s entities."""
        return self._for_buffers(as_strings(texts), self.spans_of, entities_type(False))

    def __call__(self, data: T, text_column: str | Sequence[str] | None = None) -> T:
        """Redact the text columns of a frame, an Arrow table or a batch of `datasets.map`."""

        def make(table: pa.Table, texts: RowTexts) -> pa.Table:
            redacted = self._for_buffers(texts.flat, self.texts_of, pa.large_string(), texts)
            return texts.replaced_in(table, redacted)

        return with_columns(data, text_columns_of(text_column), make)

    def hide(
        self, texts: pa.Array, rows: np.ndarray, on_batch: OnBatch, captions: Sequence[str] = ()
    ) -> tuple[Hidden, Counter[str]]:
        """For texts that fit in memory together. `rows` has the row of each."""
        content = Content.of(Characters.of(texts), captions)
        characters, parents = content.characters, content.parents
        routes = self.annotator.route(characters.texts().take(content.first_texts), rows)
        own_routes = routes.picked(parents)
        of_rules = [*self.annotator.find_by_rules(characters), *self._found_as_stored(content)]
        of_rules.append(unread_words(own_routes.unread(characters), content))
        of_models, counts = self._found_by_models(content, own_routes, on_batch)
        values = values_to_hide(
            _with_one_name_each(of_rules),
            of_models,
            cues_of(self._options.cues),
            content,
            rows[parents],
            self.types,
        )
        hidden = Hidden(content, values, rows[parents])
        return hidden, counts + routes.counts + _counts_of(hidden.stored, content, rows)

    def texts_of(self, hidden: Hidden, texts: pa.Array) -> pa.Array:
        return hidden.written(self._options.style, self._key, texts.is_null())

    def spans_of(self, hidden: Hidden, texts: pa.Array) -> pa.Array:
        return hidden.stored.by_text(hidden.content.stored, texts.is_null())

    def _found_by_models(
        self, content: Content, routes: Routes, on_batch: OnBatch
    ) -> tuple[Spans, Counter[str]]:
        """Models take nearly all the time, so they are spared what can hold nothing new."""
        if not self.annotator.models:
            on_batch(0, 1.0)
            return Spans.joined([]), Counter()
        is_spared = content.is_repeated_aside()
        if self._options.caution <= DEFAULT_CAUTION:
            is_spared |= is_skimmed(content.characters)
        read = characters_of(content.code_points[~is_spared])
        found = self.annotator.find(read, on_batch, routes=routes, leaning=self._leaning)
        spans = at_positions(_with_one_name_each(found.of_models), np.flatnonzero(~is_spared))
        return spans.picked(spans.has_label(self._model_types)), found.counts

    def _leaning(self, types: tuple[str, ...]) -> Leaning:
        """Against all the tags that would let a word stay."""
        share = 1 if set(types) <= set(_TYPES) else _LESSER_LEANING
        unwanted = [name for name in types if _renamed(name) not in self._model_types]
        return dict.fromkeys([NO_ENTITY, *unwanted], share * self._options.caution)

    def _found_as_stored(self, content: Content) -> list[Spans]:
        """A user's pattern may go by markup, and a link goes on through its %20."""
        if np.array_equal(content.code_points, content.stored.code_points):
            return []
        found = Spans.joined(self.annotator.find_by_rules(content.stored))
        return [content.from_stored(found.picked(~found.has_label(set(PATTERNS) - {"URL"})))]

    def _for_buffers(
        self,
        texts: pa.Array,
        result_of: Callable[[Hidden, pa.Array], pa.Array],
        kind: pa.DataType,
        table: RowTexts | None = None,
    ) -> pa.Array:
        numbers = np.arange(len(texts)) if table is None else table.rows
        captions = [] if table is None else captions_of(table)

        def work(part: pa.Array, rows: np.ndarray, on_batch: OnBatch) -> pa.Array:
            first = np.searchsorted(numbers, rows[0])
            hidden, _ = self.hide(part, rows, on_batch, captions[first : first + len(part)])
            return result_of(hidden, part)

        results = self.annotator.map_texts(work, texts, numbers)
        return pa.chunked_array(results, kind).combine_chunks()


def captions_of(texts: RowTexts) -> list[str]:
    """For each of the flat texts, the name of its field where that may say what the text is."""
    names = texts.field_names
    captions = {
        name: re.sub(r"[\W_]+", " ", name)[-_LONGEST_CAPTION:]
        for name in set(names)
        if name.lower() not in _EMPTY_NAMES
    }
    lengths = pc.binary_length(texts.flat).fill_null(0).to_pylist()
    return [
        captions.get(name, "") if 0 < length <= _LONGEST_FIELD else ""
        for name, length in zip(names, lengths, strict=True)
    ]


def split_options(
    style: str = STYLES[0], caution: float | None = None, cues: Any = (), **options: Any
) -> tuple[Options, RedactionOptions]:
    """What the finders are loaded with, and the rest."""
    if unknown := [name for name in options if name not in Options.__dataclass_fields__]:
        known = ", ".join(RedactionOptions.__dataclass_fields__ | Options.__dataclass_fields__)
        raise UsageError(f"There is no option {unknown[0]!r}. Choose from {known}.")
    finding = Options(**options)
    paths = [cues] if isinstance(cues, str | PathLike) else cues or ()
    tables = tuple((str(path), _content_of(path)) for path in paths)
    caution = DEFAULT_CAUTION if caution is None else caution
    redacting = RedactionOptions(style, caution, tables, finding.types)
    cues_of(tables)  # so that a slip in one shows before a model is downloaded
    # Only a span model needs the types, and the other finders do not know ours.
    folders = (locate(each.models[0], each.revision) for each in finding.each_model())
    is_a_request = finding.types and any(map(is_gliner, folders))
    return finding if is_a_request else replace(finding, types=None), redacting


def _content_of(path: str | PathLike[str]) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise UsageError(
            f"--cues {path} cannot be read: {error.strerror}. Check the path."
        ) from None


def _renamed(name: str) -> str:
    return _TYPES.get(name, name)


def _with_one_name_each(found: Sequence[Spans]) -> Spans:
    renamed = (replace(each, label_names=tuple(map(_renamed, each.label_names))) for each in found)
    return replace(Spans.joined(list(renamed)), names=None)


def _counts_of(hidden: Spans, content: Content, rows: np.ndarray) -> Counter[str]:
    counts = Counter(entities=len(hidden))
    for label, count in zip(hidden.label_names, np.bincount(hidden.labels).tolist(), strict=False):
        counts[HIDDEN + label] = count
    unread = hidden.picked(hidden.has_label([UNREAD]))
    counts[ROWS_WITH_UNREAD] = len(np.unique(rows[unread.texts_in(content.stored)]))
    return counts
