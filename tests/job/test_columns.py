import json
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.job.conftest import RULES
from tests.job.files import append, column, ids, is_complete, lines, shapes


def test_new_columns_widen_earlier_parts_without_the_model(annotate_to, out):
    append("in/a.jsonl", lines(0, 6, meta={"a": 1}, note=None))
    annotate_to()
    Path("in/a.jsonl").unlink()
    append("in/b.jsonl", lines(6, 7, meta={"b": [1], "a": 0.5}, note="x", late=2**63))
    assert annotate_to().json["documents"] == 1
    assert shapes(out) == {(7, "id", "text", "meta", "note", "late", "entities")}
    assert column("meta", out) == [{"a": 1, "b": None}] * 6 + [{"a": 0.5, "b": [1]}]
    assert column("late", out) == [None] * 6 + [2**63]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b'{"id": "x", "text": "a"}\n', "column 'id'"), (b'{"id": 1, "body": "a"}\n', "body")],
)
def test_a_file_that_does_not_fit_fails_alone(annotate, cli, content, message):
    append("in/a.jsonl", lines(0, 2))
    annotate()
    append("in/b.jsonl", content)
    append("in/c.jsonl", lines(2, 4))
    assert message in annotate(code=2).stderr
    assert ids() == [0, 1, 2, 3]
    assert not is_complete()
    assert "b.jsonl" in cli("status", "out").stdout
    Path("in/b.jsonl").unlink()
    assert annotate().json["complete"]


@pytest.mark.parametrize(("year", "code"), [(2030, 0), (9999, 2)])
def test_microseconds_widen_to_nanoseconds_where_they_fit(annotate, year, code):
    Path("in").mkdir()
    pq.write_table(pa.table({"text": ["a"], "at": [datetime(year, 1, 1)]}), "in/a.parquet")
    annotate()
    exact = pa.array([1], pa.timestamp("ns"))
    pq.write_table(pa.table({"text": ["b"], "at": exact}), "in/b.parquet")
    annotate(code=code)
    times = pq.read_table("out")["at"]
    assert times[0].as_py() == datetime(year, 1, 1)
    assert [time.value for time in times[1:]] == ([] if code else [1])


def test_the_same_file_in_another_partition_is_other_rows(annotate):
    for day in (1, 2):
        append(f"day={day}/a.jsonl", lines(0, 1))
        annotate(source=f"day={day}")
    assert column("day") == ["1", "2"]


def test_a_rerun_takes_the_recorded_text_column(annotate):
    append("in/a.jsonl", lines(0, 1, body=None))
    annotate("--text-column", "body")
    append("in/a.jsonl", lines(1, 2, body=None))
    assert annotate().json["null_text"] == 1
    assert column("entities") == [None, None]


def test_a_line_of_megabytes_is_annotated_to_its_last_word(annotate):
    # A very long word is one token, which spares the model a million of them.
    text = f"Anna met {'o' * 500} in Lyon. " * 6000 + "x" * 400_000 + " Malmö"
    append("in/a.jsonl", json.dumps({"text": text}).encode())
    annotate("--words")
    last = pq.read_table("out")["words"][0][-1].as_py()
    assert (last["text"], last["end"]) == ("Malmö", len(text))


def spans(value):
    """The texts of the entities, in lists as deep as they are nested."""
    if isinstance(value, list):
        return list(map(spans, value))
    return value and value["text"]


def test_several_columns_and_lists_get_columns_of_their_shape(annotate_to, out):
    chat = [{"content": "To Lyon?"}, {"content": None}, {"content": "Yes."}]
    records = [{"title": "Lyon", "chat": chat}, {"title": None, "chat": []}, {"title": "No"}]
    append("in/a.jsonl", "\n".join(map(json.dumps, records)).encode())
    annotate_to(*RULES, "--text-column", "title", "--text-column", "chat[].content")
    assert shapes(out) == {(3, "title", "chat", "title_entities", "chat_content_entities")}
    assert spans(column("title_entities", out)) == [["Lyon"], None, []]
    assert spans(column("chat_content_entities", out)) == [[["Lyon"], None, []], [], None]
    assert annotate_to(*RULES).json["skipped"] == 3
    assert (
        "--text-column is title, was"
        in annotate_to(*RULES, "--text-column", "title", code=2).stderr
    )


def test_rows_whose_source_is_gone_keep_their_results_under_other_columns(annotate):
    append("in/a.jsonl", lines(0, 1, title="Lyon"))
    annotate(*RULES)
    Path("in/a.jsonl").unlink()
    append("in/b.jsonl", lines(1, 2, title="Lyon"))
    several = ["--text-column", "title", "--text-column", "text"]
    annotate(*RULES, *several, "--names", "--overwrite")
    assert spans(column("title_entities")) == [None, ["Lyon"]]
    assert [row[0]["name"] for row in column("text_entities")] == [None, "Lyon"]
    annotate(*RULES, "--text-column", "title", "--overwrite")
    assert shapes() == {(2, "id", "text", "title", "entities", "text_entities")}
    assert spans(column("text_entities")) == [["Lyon"], None]
