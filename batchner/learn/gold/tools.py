"""What labelling tools and spaCy wrap around their labels, taken off so that plain rows remain."""

from collections.abc import Iterator, Sequence
from typing import Any

from batchner.corpus.columns import fold
from batchner.learn.gold.examples import Notes
from batchner.learn.gold.rows import Row, column_names, pair_as_record

_PRODIGY_VERDICTS = ("accept", "reject", "ignore")
_UNREAD_TASKS = "Tasks that were skipped or not yet annotated, left out"
_REREAD_TASKS = "Tasks with several annotations, read for the ground truth or last"


def unwrap(rows: Sequence[Row], notes: Notes) -> list[Row]:
    if any(_is_task(row) for row in rows):
        return list(_label_studio_tasks(rows, notes))
    if {"id", "annotation_id", "annotator"} <= set(column_names(rows)):
        return _label_studio_table(rows, notes)
    return _accepted([inner for row in rows for inner in _listed_pairs(row) or [row]], notes)


def _listed_pairs(row: Row) -> list[Row]:
    """spaCy's pairs often come as one record: `{"classes": [...], "annotations": [pair, ...]}`."""
    items = row.values.get("annotations")
    records = map(pair_as_record, items if isinstance(items, list) else [])
    return [
        Row.of(f"{row.place}, pair {number}", record)
        for number, record in enumerate(records, 1)
        if record
    ]


def _accepted(rows: list[Row], notes: Notes) -> list[Row]:
    """Prodigy exports the rows that its user turned down, too."""
    answers = [row.values.get("answer") for row in rows]
    if not any(answers) or any(answer and answer not in _PRODIGY_VERDICTS for answer in answers):
        return rows
    for row, answer in zip(rows, answers, strict=True):
        if answer != "accept":
            notes.add("Rows whose answer is not 'accept', left out", row.place)
    return [row for row, answer in zip(rows, answers, strict=True) if answer == "accept"]


def _is_task(row: Row) -> bool:
    has_results = _results(row, "annotations") or _results(row, "predictions")
    return bool(has_results) and isinstance(row.values.get("data"), dict)


def _label_studio_tasks(rows: Sequence[Row], notes: Notes) -> Iterator[Row]:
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
        yield Row(place, _task_texts(row, regions) | {"annotations": spans})


def _label_studio_table(rows: Sequence[Row], notes: Notes) -> list[Row]:
    """Its CSV and JSON-MIN have a row for each annotation, and one for each task without any."""
    by_task: dict[str, Row] = {}
    for row in rows:
        if row.values.get("annotation_id") in (None, ""):
            notes.add(_UNREAD_TASKS, row.place)
            continue
        task = str(row.values.get("id"))
        if task in by_task:
            notes.add(_REREAD_TASKS, row.place)
        by_task[task] = row
    return list(by_task.values())


def _results(row: Row, column: str) -> list[dict[str, Any]]:
    items = row.values.get(column)
    return [
        item
        for item in (items if isinstance(items, list) else [])
        if isinstance(item, dict) and isinstance(item.get("result"), list)
    ]


def _is_span(region: Any) -> bool:
    """Relations, choices and comments are listed among the spans."""
    value = region.get("value") if isinstance(region, dict) else None
    return isinstance(value, dict) and "start" in value and bool(value.get("labels"))


def _task_texts(row: Row, regions: Sequence[dict[str, Any]]) -> dict[str, str]:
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
