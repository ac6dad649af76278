"""From files, folders and globs to examples."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple

from batchner.corpus.columns import DEFAULT_TEXT_COLUMN, fold
from batchner.corpus.discover import find_inputs
from batchner.corpus.input_file import FORMATS, InputFile, format_of
from batchner.corpus.records import ReadOptions
from batchner.errors import UsageError
from batchner.learn.gold.brackets import has_brackets, read_brackets
from batchner.learn.gold.conll import has_tag_columns, read_conll, split_lines
from batchner.learn.gold.examples import Example, GoldOptions, Notes, as_documents
from batchner.learn.gold.offsets import SPAN_COLUMNS, has_spans, is_span_list, read_offsets
from batchner.learn.gold.rows import Row, column_names, find_column, read_lines, read_rows
from batchner.learn.gold.token_lists import (
    TAG_COLUMNS,
    WORD_COLUMNS,
    has_tags,
    read_token_lists,
)
from batchner.learn.gold.tools import unwrap

_CONLL_SUFFIXES = ("conll", "conllu", "iob", "iob1", "iob2", "bio", "bioes", "bilou", "bmes", "ner")
_FORMATS = FORMATS | dict.fromkeys(_CONLL_SUFFIXES, "text")
_SHORTEST_RUN = 20
_CHANCE_OF_RUN = 1e-4


@dataclass(frozen=True)
class Gold:
    examples: list[Example]
    notes: Notes
    files: list[str]


def read_gold(patterns: Sequence[str], options: GoldOptions | None = None) -> Gold:
    options, notes = options or GoldOptions(), Notes()
    ReadOptions(encoding=options.encoding)  # refuses an unknown encoding
    contents = [(file, _content(file, options, notes)) for file in _find_files(patterns, notes)]
    known = [c.labelling for _, c in contents if isinstance(c, _Table) and c.labelling]
    examples: list[Example] = []
    for file, content in contents:
        if not isinstance(content, _Table):
            examples += content
        elif content.rows:
            labelling = content.labelling or _borrow_labelling(file, content.rows, known)
            examples += _read_table(content.rows, labelling, file, options, notes)
    if not any(example.spans for example in examples):
        raise UsageError(
            " ".join([f"{', '.join(patterns)}: no usable row has an entity.", *notes.lines()])
            + " Give labelled examples."
        )
    _note_lookalike_types(examples, notes)
    return Gold(examples, notes, [file.path for file, _ in contents])


def read_documents(patterns: Sequence[str], options: GoldOptions | None = None) -> list[Example]:
    """Whole documents, each with its `text` and character `spans`."""
    return as_documents(read_gold(patterns, options).examples)


class _Labelling(NamedTuple):
    column: str
    format: Literal["tags", "offsets", "brackets"]


class _Table(NamedTuple):
    rows: list[Row]
    #: None where no row has a label, so that the file cannot tell.
    labelling: _Labelling | None


def _find_files(patterns: Sequence[str], notes: Notes) -> list[InputFile]:
    def each() -> Iterator[InputFile]:
        for pattern in patterns:
            if Path(pattern).is_file():
                # CoNLL files go by any name, such as eng.testa.
                kind = format_of(Path(pattern).name) or "text"
                yield InputFile.at(str(Path(pattern).absolute()), kind)
                continue
            listing = find_inputs([pattern], formats=_FORMATS)
            if listing.failures:
                raise next(iter(listing.failures.values()))
            for name, why in listing.passed_over:
                notes.add("Files passed over", f"{name} ({why})")
            yield from listing.files

    return list({Path(file.path).resolve(): file for file in each()}.values())


def _content(file: InputFile, options: GoldOptions, notes: Notes) -> _Table | list[Example]:
    """A file with a word on each line is read at once. Any other is a table."""
    if file.format in ("text", "tsv", "csv"):
        texts = read_lines(file, options.encoding)
        lines, is_inline = split_lines(texts, file), any(map(has_brackets, texts))
        if has_tag_columns(lines) or (file.format == "text" and not is_inline):
            return read_conll(lines, file.path, options, notes)
    if file.format == "text":
        rows = [Row(f"{file.path}:{n}", {"line": text}) for n, text in enumerate(texts, 1)]
    else:
        rows = unwrap(read_rows(file, options.encoding), notes)
    return _Table(rows, _find_labelling(rows, options, file.path) if rows else None)


def _find_labelling(rows: Sequence[Row], options: GoldOptions, path: str) -> _Labelling | None:
    names = column_names(rows)
    if column := find_column(rows, options.label_column, ()) or _own_entities(names, options):
        names = span_names = tag_names = [column]
    else:
        span_names = list(SPAN_COLUMNS)
        has_words = any(name in names for name in WORD_COLUMNS)
        tag_names = [name for name in TAG_COLUMNS if has_words and name in names][:1]

    def column_where(shows: Callable[[Any], bool], candidates: Sequence[str]) -> str | None:
        counts = {name: sum(shows(row.values.get(name)) for row in rows) for name in candidates}
        # A stray "[sic: ...]" does not make a column of plain text a rival.
        found = [name for name, count in counts.items() if 2 * count > max(counts.values())]
        if len(found) > 1:
            raise UsageError(
                f"{path}: the labels could be in {' or '.join(map(repr, found))}. "
                "Choose with --label-column."
            )
        return found[0] if found else None

    if column := column_where(has_tags, tag_names):
        return _Labelling(column, "tags")
    if column := column_where(has_spans, span_names) or column_where(is_span_list, names):
        return _Labelling(column, "offsets")
    if column := column_where(has_brackets, names):
        return _Labelling(column, "brackets")
    return None


def _own_entities(names: Sequence[str], options: GoldOptions) -> str | None:
    """An output of several text columns has entities for each, and only one fits the text."""
    added = [name for name in names if name.endswith("_entities")]
    own = fold(options.text_column or DEFAULT_TEXT_COLUMN).replace(".", "_") + "_entities"
    return own if own in added and len(added) > 1 else None


def _borrow_labelling(file: InputFile, rows: list[Row], known: list[_Labelling]) -> _Labelling:
    """A file without any entity is read as its fellows are."""
    names = column_names(rows)
    for labelling in known:
        if labelling.column in names:
            return labelling
    raise UsageError(
        f"{file.path}: no labels found in the columns {', '.join(names)[:300]}. Give brackets as "
        'in [city : Oslo], a JSON list of spans as in [[0, 4, "LOC"]], lists of tokens and '
        "ner_tags, or a word and its tag on each line. Name other columns with --label-column."
    )


def _read_table(
    rows: Sequence[Row], labelling: _Labelling, file: InputFile, options: GoldOptions, notes: Notes
) -> list[Example]:
    if labelling.format == "tags":
        return list(read_token_lists(rows, labelling.column, options, file))
    read = read_brackets if labelling.format == "brackets" else read_offsets
    examples = list(read(rows, labelling.column, options, notes))
    _note_unlabelled_runs(examples, notes)
    return examples


def _note_unlabelled_runs(examples: Sequence[Example], notes: Notes) -> None:
    """Exports include rows that nobody reached, and these teach a model to find nothing."""
    bare = sum(not example.spans for example in examples)
    for is_labelled, group in groupby(examples, lambda example: bool(example.spans)):
        run = list(group)
        if not is_labelled and len(run) >= _SHORTEST_RUN:
            share_elsewhere = (bare - len(run) + 1) / (len(examples) - len(run) + 1)
            if len(examples) * share_elsewhere ** len(run) < _CHANCE_OF_RUN:
                notes.add(
                    "Long runs of rows without a label; remove them if nobody has read them",
                    f"{len(run):,} rows from {run[0].place}",
                )


def _note_lookalike_types(examples: Sequence[Example], notes: Notes) -> None:
    places = {span.label: each.place for each in reversed(examples) for span in each.spans}
    spellings = defaultdict(list)
    for name, place in sorted(places.items()):
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))
        spellings[letters].append(f"{name!r} at {place}")
    for alike in spellings.values():
        if len(alike) > 1:
            notes.add("Types that are spelt alike and count as different", " and ".join(alike))
