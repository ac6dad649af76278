import csv

from batchner import Annotator


def write_terms(folder, *rows, header=("term", "label")):
    path = folder / "terms.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def rules(**options):
    return Annotator("none", **options)


def found(annotator, text, *fields):
    """The entities of one text: a field of each, or a tuple of several."""
    entities = annotator.annotate([text])[0].as_py()
    assert all(text[each["start"] : each["end"]] == each["text"] for each in entities)
    if len(fields) > 1:
        return [tuple(each[name] for name in fields) for each in entities]
    return [each[fields[0] if fields else "text"] for each in entities]
