"""From files to examples: tell each format, and take off what labelling tools wrap around it."""

import ast
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from batchner.corpus.columnar import read_table
from batchner.corpus.csv_reader import read_csv_records, separator_of
from batchner.corpus.discover import find_inputs
from batchner.corpus.input_file import FORMAT_BY_SUFFIX, InputFile, format_of
from batchner.corpus.json_records import read_json_records
from batchner.corpus.read import errors_naming
from batchner.corpus.records import ReadOptions
from batchner.corpus.schema import fold
from batchner.corpus.stream import read_lines
from batchner.errors import UsageError
from batchner.learn.gold.character_spans import has_brackets
from batchner.learn.gold.conll import Line, cut_into_cells, read_conll
from batchner.learn.gold.examples import Example, GoldOptions, Notes, as_documents, types_of
from batchner.learn.gold.tables import GoldRow, GoldTable, names_in

_CONLL_SUFFIXES = ("conll", "conllu", "iob", "iob1", "iob2", "bio", "bioes", "bilou", "bmes", "ner")
_GOLD_FORMATS = ("jsonl", "json", "csv", "tsv", "parquet", "arrow", "text")
_FORMATS = {suffix: name for suffix, name in FORMAT_BY_SUFFIX.items() if name in _GOLD_FORMATS}
_FORMATS |= dict.fromkeys(_CONLL_SUFFIXES, "text")
_LIST_OPENING = re.compile(r"""\[\s*[\[{('"\d]""")
_LONG_RUN = 20
_PRODIGY_VERDICTS = ("accept", "reject", "ignore")
_UNREAD_TASKS = "Tasks that were skipped or not yet annotated, left out"
_REREAD_TASKS = "Tasks with several annotations, read for the ground truth or last"
# A string, or the last character of another item; then the gap, if the next item has no comma.
_ITEM_END = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\w.)\]}])(\s+(?=[-\w.'"(\[{]))?""")


@dataclass(frozen=True)
class Gold:
    examples: list[Example]
    notes: Notes
    files: list[str]


def read_gold(patterns: Sequence[str], options: GoldOptions | None = None) -> Gold:
    options, notes = options or GoldOptions(), Notes()
    ReadOptions(encoding=options.encoding)  # refuses an unknown encoding
    files = _find_files(patterns, notes)
    contents = [_content(file, options, notes) for file in files]
    tables = [content for content in contents if isinstance(content, GoldTable)]
    examples: list[Example] = []
    for content in contents:
        its_examples = content.examples(tables) if isinstance(content, GoldTable) else content
        _note_unlabelled_end(its_examples, notes)
        examples += its_examples
    if not any(example.spans for example in examples):
        raise UsageError(
            " ".join([f"{', '.join(patterns)}: no usable row has an entity.", *notes.lines()])
            + " Give labelled examples."
        )
    if options.rename:
        examples = _renamed(examples, options.rename)
    _note_lookalike_types(examples, notes)
    return Gold(examples, notes, [file.path for file in files])


def read_documents(patterns: Sequence[str], options: GoldOptions | None = None) -> list[Example]:
    """Whole documents, each with its `text` and character `spans`."""
    return as_documents(read_gold(patterns, options).examples)


def _find_files(patterns: Sequence[str], notes: Notes) -> list[InputFile]:
    def each() -> Iterator[InputFile]:
        for pattern in patterns:
            if Path(pattern).is_file():
                # CoNLL files go by any name, such as eng.testa.
                kind = format_of(Path(pattern).name, _FORMATS) or "text"
                yield InputFile.at(str(Path(pattern).absolute()), kind)
                continue
            listing = find_inputs([pattern], formats=_FORMATS)
            if listing.failures:
                raise next(iter(listing.failures.values()))
            for name, why in listing.passed_over:
                notes.add("Files passed over", f"{name} ({why})")
            yield from listing.files

    return list({Path(file.path).resolve(): file for file in each()}.values())


def _content(file: InputFile, options: GoldOptions, notes: Notes) -> GoldTable | list[Example]:
    """A file with a word on each line is read at once. Any other is a table."""
    if file.format in ("text", "tsv", "csv"):
        lines = _lines(file, options.encoding)
        if _has_a_word_on_each_line(lines, file):
            return read_conll(lines, file.path, options, notes)
    if file.format == "text":
        rows = [GoldRow(f"{file.path}:{line.number}", {"line": line.text}) for line in lines]
    else:
        rows = _read_rows(file, options.encoding, notes)
    return GoldTable(file, rows, options, notes)


def _lines(file: InputFile, encoding: str) -> list[Line]:
    with errors_naming(file):
        texts = read_lines(file, encoding)
        if texts and texts[0].startswith("#FORMAT=WebAnno"):
            raise UsageError(
                "This is WebAnno TSV, which batchner does not read. "
                'In INCEpTION or WebAnno, export the documents as "CoNLL 2002" instead.'
            )
        head = "".join([text for text in texts if not text.startswith("#")][:20])
        # The words of CoNLL may be commas, which a guess at the separator would take for one.
        if file.format == "text" or (file.format == "tsv" and ("\t" in head or " " in head)):
            return cut_into_cells(texts, None)
        # Without the space that may follow it.
        return cut_into_cells(texts, separator_of(file, encoding)[0])


def _has_a_word_on_each_line(lines: Sequence[Line], file: InputFile) -> bool:
    plain = [line for line in lines if line.is_plain]
    unmarked = [line for line in plain if not has_brackets(line.text)]
    tagged = sum(line.is_tagged for line in unmarked)
    if tagged and 2 * tagged >= len(plain):
        return True
    # Bare types may have few O, but there are then no labels of another format.
    if file.format == "text":
        return not any(has_brackets(line.text) for line in lines if line.is_plain or not tagged)
    if unmarked != plain or any(_LIST_OPENING.search(line.text) for line in plain):
        return False
    return bool(plain) and (tagged > 0 or plain[0].has_headings)


def _read_rows(file: InputFile, encoding: str, notes: Notes) -> list[GoldRow]:
    """Plain rows, with whatever a labelling tool wraps around them taken off."""
    with errors_naming(file):
        records = list(_records(file, encoding))
    rows = []
    for place, record, problem in records:
        # Scores and models from part of the gold would mislead.
        if problem:
            raise UsageError(f"{place}: {problem} Mend or remove the row.")
        listed = record.get("annotations")
        pairs = enumerate(map(_spacy_pair, listed if isinstance(listed, list) else []), 1)
        inner = [GoldRow(f"{place}, pair {n}", dict(_fields(pair))) for n, pair in pairs if pair]
        rows += inner or [GoldRow(place, dict(_fields(record)))]
    for name in names_in(rows):
        _decode_lists(rows, name)
    if any(_results(row, "annotations") or _results(row, "predictions") for row in rows):
        return list(_label_studio_tasks(rows, notes))
    if {"id", "annotation_id", "annotator"} <= set(names_in(rows)):
        return _label_studio_table(rows, notes)
    return _accepted_in_prodigy(rows, notes)


def _records(file: InputFile, encoding: str) -> Iterator[tuple[str, dict[str, Any], str | None]]:
    if file.is_columnar:
        for number, values in enumerate(read_table(file).to_pylist(), 1):
            yield f"{file.path}, row {number}", values, None
    elif file.format in ("csv", "tsv"):
        records = read_csv_records(file, encoding, expected=("text", "label", "tokens"))
        for number, (header, row) in enumerate(records):
            # A list of texts with brackets needs no header.
            if not number and any(map(has_brackets, header.names)):
                yield f"{file.path}:1", {name: name for name in header.names}, None
            cells = dict(zip(header.names, row.cells, strict=False))
            hint = f" The first line is taken for the header: {', '.join(header.names)[:80]}."
            yield f"{file.path}:{row.line}", cells, row.problem and row.problem + hint
    else:
        for record in read_json_records(file, encoding):
            pair = _spacy_pair(_json_or_none(record.raw)) if record.problem else None
            yield (
                f"{file.path}:{record.line}",
                pair or record.value,
                None if pair else record.problem,
            )


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        yield prefix + fold(name), value
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{fold(name)}.")


def _decode_lists(rows: Sequence[GoldRow], column: str) -> None:
    """CSV has no lists, so they are spelt out. One text that looks like a list is a text."""
    filled = [row.values for row in rows if row.values.get(column)]
    if all(isinstance(values[column], str) and values[column][0] == "[" for values in filled):
        lists = [_spelt_list(values[column]) for values in filled]
        if any(items is not None for items in lists):
            for values, items in zip(filled, lists, strict=True):
                # A broken cell stays a string, which the reader of that column refuses by row.
                values[column] = values[column] if items is None else items


def _spelt_list(cell: str) -> Any:
    """In JSON, or as Python or NumPy prints it. None for anything else."""
    if (items := _json_or_none(cell)) is not None:
        return items
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # NumPy writes no commas, and Python would read ['a' 'b'] as one string.
        items = ast.literal_eval(_ITEM_END.sub(lambda end: end[1] + "," * bool(end[2]), cell))
        if isinstance(items, list) and items != [...]:
            return [list(item) if isinstance(item, tuple) else item for item in items]
    return None


def _json_or_none(content: str | bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(content)
    return None


def _spacy_pair(value: Any) -> dict[str, Any] | None:
    """`[text, {"entities": [...]}]`, alone or listed in a record's `annotations`."""
    match value:
        case [str(text), dict(annotations)]:
            return {"entities": []} | annotations | {"text": text}
    return None


def _accepted_in_prodigy(rows: list[GoldRow], notes: Notes) -> list[GoldRow]:
    """Prodigy exports the rows that its user turned down, too."""
    answers = [row.values.get("answer") for row in rows]
    if not any(answers) or any(answer and answer not in _PRODIGY_VERDICTS for answer in answers):
        return rows
    for row, answer in zip(rows, answers, strict=True):
        if answer != "accept":
            notes.add("Rows whose answer is not 'accept', left out", row.place)
    return [row for row, answer in zip(rows, answers, strict=True) if answer == "accept"]


def _label_studio_tasks(rows: Sequence[GoldRow], notes: Notes) -> Iterator[GoldRow]:
    """Predictions are a model's guesses, so they count only in a file that has nothing else."""
    source = "annotations" if any(_results(row, "annotations") for row in rows) else "predictions"
    if source == "predictions":
        notes.add("Files in which no task is annotated, read for their predictions", rows[0].place)
    for row in rows:
        # The whole export is usually one line.
        place = f"{row.place}, task {row.values['id']}" if "id" in row.values else row.place
        submitted = [each for each in _results(row, source) if not each.get("was_cancelled")]
        if not submitted:
            notes.add(_UNREAD_TASKS, place)
            continue
        if len(submitted) > 1:
            notes.add(_REREAD_TASKS, place)
        chosen = next((each for each in submitted if each.get("ground_truth")), submitted[-1])
        regions = [region for region in chosen["result"] if _is_span(region)]
        spans = [region["value"] for region in regions]
        yield GoldRow(place, _task_texts(row, regions) | {"annotations": spans})


def _label_studio_table(rows: Sequence[GoldRow], notes: Notes) -> list[GoldRow]:
    """Its CSV and JSON-MIN have a row for each annotation, and one for each task without any."""
    by_task: dict[str, GoldRow] = {}
    for row in rows:
        if row.values.get("annotation_id") in (None, ""):
            notes.add(_UNREAD_TASKS, row.place)
            continue
        task = str(row.values.get("id"))
        if task in by_task:
            notes.add(_REREAD_TASKS, row.place)
        by_task[task] = row
    return list(by_task.values())


def _results(row: GoldRow, column: str) -> list[dict[str, Any]]:
    items = row.values.get(column)
    if not (isinstance(items, list) and isinstance(row.values.get("data"), dict)):
        return []
    return [each for each in items if isinstance(each, dict) and type(each.get("result")) is list]


def _is_span(region: Any) -> bool:
    """Relations, choices and comments are listed among the spans."""
    value = region.get("value") if isinstance(region, dict) else None
    return isinstance(value, dict) and "start" in value and bool(value.get("labels"))


def _task_texts(row: GoldRow, regions: Sequence[dict[str, Any]]) -> dict[str, str]:
    """The task's strings, as `a` and as `data.a`. `text` is the one that was labelled."""
    nested = {
        name: value
        for name, value in row.values.items()
        if name.startswith("data.") and isinstance(value, str)
    }
    texts = {name.removeprefix("data."): value for name, value in nested.items()}
    names = [fold(str(region.get("to_name"))) for region in regions]
    if len(texts) == 1:
        names = list(texts)
    if labelled := next((name for name in names if name in texts), None):
        texts["text"] = texts[labelled]
    return nested | texts


def _renamed(examples: Sequence[Example], pairs: Sequence[str]) -> list[Example]:
    names = {name: name for name in types_of(examples)}
    for pair in pairs:
        old, _, new = map(str.strip, pair.partition("="))
        if old not in names or not new:
            raise UsageError(f"--rename {pair} is not OLD=NEW with OLD among {', '.join(names)}.")
        names[old] = new
    return [
        replace(each, spans=tuple(span._replace(label=names[span.label]) for span in each.spans))
        for each in examples
    ]


def _note_unlabelled_end(examples: Sequence[Example], notes: Notes) -> None:
    """Exports include the rows that nobody reached, and these teach a model to find nothing."""
    bare = list(takewhile(lambda example: not example.spans, reversed(examples)))
    labelled = sum(bool(example.spans) for example in examples)
    if len(bare) >= _LONG_RUN and 2 * labelled > len(examples) - len(bare):
        notes.add(
            "Long runs of rows without a label at a file's end; remove them if nobody read them",
            f"{len(bare):,} rows from {bare[-1].place}",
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
