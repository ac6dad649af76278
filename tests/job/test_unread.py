"""What a job says of the rows and files that it did not read."""

import json
from pathlib import Path

import pyarrow.parquet as pq

from tests.job.files import append, column, lines

ENGLISH = "Marie Curie left Warsaw for Paris and studied there for many years."
GERMAN = "Die Regierung in Berlin hat gestern ein neues Gesetz über die Schulen beschlossen."


def test_status_counts_the_rows_that_stay(annotate, cli, real_model):
    for number, text in enumerate([ENGLISH, GERMAN, f"{GERMAN} Ja."]):
        append(f"in/{number}.txt", text.encode())
    result = annotate("--model", real_model)
    assert (result.json["unread"], "2 de" in result.stderr) == ({"de": 2}, True)
    Path("in/1.txt").write_text(f"{ENGLISH} Yes.")
    annotate("--model", real_model, "--overwrite")
    assert cli("status", "out", "--json").json["unread"] == {"de": 1}
    assert "1 de" in cli("status", "out").stdout


def test_models_by_language_add_a_column_and_are_a_setting(annotate, tiny_model):
    append(
        "in/a.jsonl", "".join(json.dumps({"text": t}) + "\n" for t in [ENGLISH, GERMAN]).encode()
    )
    assert annotate("--model", f"en={tiny_model()}").json["unread"] == {"de": 1}
    assert column("language") == ["en", "de"]
    assert [each is None for each in column("entities")] == [False, True]
    assert annotate("--model", f"en={tiny_model()}").json["skipped"] == 2
    assert "was for en" in annotate("--model", f"de={tiny_model()}", code=2).stderr


def test_status_lists_what_was_passed_over(annotate, cli):
    append("in/a.jsonl", b'{"body": "Lyon"}\n')
    append("in/photo.jpg", b"x")
    append("in/notes.md", b"Lyon")
    annotate("--model", "none", "--pattern", "LOC=Lyon", "--text-column", "body")
    annotate("--model", "none", "--pattern", "LOC=Lyon")
    assert sorted(cli("status", "out", "--json").json["passed_over"]) == ["notes.md", "photo.jpg"]
    assert "photo.jpg" in cli("status", "out").stdout


def test_every_string_gets_its_entities_when_a_later_file_brings_another(annotate):
    options = ["--model", "none", "--pattern", "LOC=Lyon", "--text-column", "*"]
    append("in/a.jsonl", lines(0, 1))
    annotate(*options)
    append("in/b.jsonl", lines(1, 2, city="Lyon"))
    annotate(*options)
    rows = pq.read_table("out").to_pylist()
    assert [len(row["text_entities"]) for row in rows] == [1, 1]
    assert [row["city_entities"] and len(row["city_entities"]) for row in rows] == [None, 1]
