"""From files, folders and globs to examples."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from batchner.corpus.discover import find_inputs
from batchner.corpus.input_file import FORMATS, InputFile, format_of
from batchner.corpus.records import ReadOptions
from batchner.errors import UsageError
from batchner.learn.gold.brackets import has_brackets
from batchner.learn.gold.conll import has_tag_columns, read_conll
from batchner.learn.gold.examples import Example, GoldOptions, Notes, as_documents
from batchner.learn.gold.records import Labelling, find_labelling, read_records
from batchner.learn.gold.rows import Row, column_names, read_lines, read_rows
from batchner.learn.gold.token_lists import DATASET_INFO

_CONLL_SUFFIXES = ("conll", "conllu", "iob", "iob1", "iob2", "bio", "bioes", "bilou", "bmes", "ner")
_FORMATS = FORMATS | dict.fromkeys(_CONLL_SUFFIXES, "text")


@dataclass(frozen=True)
class Gold:
    examples: list[Example]
    notes: Notes


def read_gold(patterns: Sequence[str], options: GoldOptions | None = None) -> Gold:
    options, notes = options or GoldOptions(), Notes()
    ReadOptions(encoding=options.encoding)  # refuses an unknown encoding
    contents = [(file, _content(file, options)) for file in _find_files(patterns, notes)]
    known = [c.labelling for _, c in contents if isinstance(c, _Table) and c.labelling]
    examples: list[Example] = []
    for file, content in contents:
        if not isinstance(content, _Table):
            examples += content
        elif content.rows:
            labelling = content.labelling or _borrow_labelling(file, content.rows, known)
            examples += read_records(content.rows, labelling, file, options, notes)
    if not any(example.spans for example in examples):
        raise UsageError(
            " ".join([f"{', '.join(patterns)}: no usable row has an entity.", *notes.lines()])
            + " Give labelled examples."
        )
    _note_lookalike_types(examples, notes)
    return Gold(examples, notes)


def read_documents(patterns: Sequence[str], options: GoldOptions | None = None) -> list[Example]:
    """Whole documents, each with its `text` and character `spans`."""
    return as_documents(read_gold(patterns, options).examples)


@dataclass(frozen=True)
class _Table:
    rows: list[Row]
    labelling: Labelling | None


def _find_files(patterns: Sequence[str], notes: Notes) -> list[InputFile]:
    def each() -> Iterator[InputFile]:
        for pattern in patterns:
            if Path(pattern).is_file():
                # CoNLL files go by any name, such as eng.testa.
                kind = format_of(Path(pattern).name) or "text"
                yield replace(InputFile.at(str(Path(pattern).absolute())), format=kind)
                continue
            listing = find_inputs([pattern], formats=_FORMATS)
            if listing.failures:
                raise next(iter(listing.failures.values()))
            for name, why in listing.passed_over:
                notes.add("Files passed over", f"{name} ({why})")
            yield from (file for file in listing.files if Path(file.path).name != DATASET_INFO)

    return list({Path(file.path).resolve(): file for file in each()}.values())


def _content(file: InputFile, options: GoldOptions) -> _Table | list[Example]:
    if file.format in ("text", "tsv"):
        lines = read_lines(file, options.encoding)
        is_inline = any(map(has_brackets, lines))
        if has_tag_columns(lines) or (file.format == "text" and not is_inline):
            return read_conll(lines, file.path, options.label_column)
    if file.format == "text":
        rows = [Row(f"{file.path}:{n}", {"line": line}) for n, line in enumerate(lines, 1)]
    else:
        rows = read_rows(file, options.encoding)
    return _Table(rows, find_labelling(rows, options.label_column, file.path) if rows else None)


def _note_lookalike_types(examples: Sequence[Example], notes: Notes) -> None:
    places = {span.label: each.place for each in reversed(examples) for span in each.spans}
    spellings = defaultdict(list)
    for name, place in sorted(places.items()):
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))
        spellings[letters].append(f"{name!r} at {place}")
    for alike in spellings.values():
        if len(alike) > 1:
            notes.add("Types that are spelt alike and count as different", " and ".join(alike))


def _borrow_labelling(file: InputFile, rows: list[Row], known: list[Labelling]) -> Labelling:
    """A file without any entity is read as its fellows are."""
    names = column_names(rows)
    for labelling in known:
        if labelling[0] in names:
            return labelling
    raise UsageError(
        f"{file.path}: no labels found in the columns {', '.join(names)[:300]}. Below a header on "
        "the first line, give brackets as in [city : Oslo]; or in JSON or Parquet, tokens and "
        "ner_tags, or text and a list of spans. Name other columns with --label-column."
    )
