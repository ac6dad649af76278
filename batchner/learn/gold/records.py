"""Telling which gold format a table of records holds."""

from collections.abc import Sequence
from itertools import groupby

from batchner.corpus.input_file import InputFile
from batchner.errors import UsageError
from batchner.learn.gold.brackets import has_brackets, read_brackets
from batchner.learn.gold.examples import Example, GoldOptions, Notes
from batchner.learn.gold.offsets import SPAN_COLUMNS, has_spans, read_offsets
from batchner.learn.gold.rows import Row, column_names, find_column
from batchner.learn.gold.token_lists import TAG_COLUMNS, WORD_COLUMNS, has_tags, read_token_lists

BRACKETS, OFFSETS, TAGS = "brackets", "offsets", "tags"
#: The column of labels, and the format that it is in.
Labelling = tuple[str, str]

_VERDICTS = ("accept", "reject", "ignore")
_SHORTEST_RUN = 20
_CHANCE_OF_RUN = 1e-4


def find_labelling(rows: Sequence[Row], chosen: str | None, path: str) -> Labelling | None:
    """None where no row has a label, so that the file cannot tell."""
    names = column_names(rows)
    if column := find_column(rows, chosen, ()):
        names = span_names = tag_names = [column]
    else:
        span_names = list(SPAN_COLUMNS)
        has_words = any(name in names for name in WORD_COLUMNS)
        tag_names = [name for name in TAG_COLUMNS if has_words and name in names][:1]
    for kind, candidates, shows in [
        (TAGS, tag_names, has_tags),
        (OFFSETS, span_names, has_spans),
        (BRACKETS, names, has_brackets),
    ]:
        counts = {name: sum(shows(row.values.get(name)) for row in rows) for name in candidates}
        # A stray "[sic: ...]" does not make a column of plain text a rival.
        found = [name for name, count in counts.items() if 2 * count > max(counts.values())]
        if len(found) > 1:
            raise UsageError(
                f"{path}: the labels could be in {' or '.join(map(repr, found))}. "
                "Choose with --label-column."
            )
        if found:
            return found[0], kind
    return None


def read_records(
    rows: Sequence[Row], labelling: Labelling, file: InputFile, options: GoldOptions, notes: Notes
) -> list[Example]:
    column, kind = labelling
    if not (rows := _accepted(rows, notes)):
        return []
    if kind == TAGS:
        return list(read_token_lists(rows, column, options, file))
    read = read_brackets if kind == BRACKETS else read_offsets
    examples = list(read(rows, column, options, notes))
    _note_unlabelled_runs(examples, notes)
    return examples


def _accepted(rows: Sequence[Row], notes: Notes) -> Sequence[Row]:
    """Prodigy exports the rows that its user turned down, too."""
    answers = [row.values.get("answer") for row in rows]
    if not any(answers) or any(answer and answer not in _VERDICTS for answer in answers):
        return rows
    for row, answer in zip(rows, answers, strict=True):
        if answer != "accept":
            notes.add("Rows whose answer is not 'accept', left out", row.place)
    return [row for row, answer in zip(rows, answers, strict=True) if answer == "accept"]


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
