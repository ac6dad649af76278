"""From files, folders and globs to examples."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from batchner.corpus.discover import find_inputs
from batchner.corpus.input_file import FORMATS, InputFile, format_of
from batchner.corpus.records import ReadOptions
from batchner.errors import UsageError
from batchner.learn.gold.brackets import has_brackets, read_brackets
from batchner.learn.gold.conll import has_tag_columns, read_conll, split_lines
from batchner.learn.gold.examples import Example, GoldOptions, Notes, as_documents
from batchner.learn.gold.labelling import Labelling, find_labelling
from batchner.learn.gold.offsets import read_offsets
from batchner.learn.gold.rows import Row, column_names, read_lines, read_rows
from batchner.learn.gold.token_lists import read_token_lists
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


class _Table(NamedTuple):
    rows: list[Row]
    #: None where no row has a label, so that the file cannot tell.
    labelling: Labelling | None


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
    return _Table(rows, find_labelling(rows, options, file.path) if rows else None)


def _borrow_labelling(file: InputFile, rows: list[Row], known: list[Labelling]) -> Labelling:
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
    rows: Sequence[Row], labelling: Labelling, file: InputFile, options: GoldOptions, notes: Notes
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
