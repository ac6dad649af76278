"""What a job says of the rows and files that it did not read."""

import json
from email.message import EmailMessage
from pathlib import Path

import pyarrow.parquet as pq

from tests.job.conftest import RULES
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
    assert f"was en={tiny_model()}" in annotate("--model", f"de={tiny_model()}", code=2).stderr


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


def test_documents_that_were_partly_read_are_counted_without_their_column(annotate, cli):
    for name in "abc":
        mail = EmailMessage()
        mail["From"] = "ada@example.org"
        mail.set_content(f"Lyon {name}")
        if name != "a":
            mail.add_attachment(b"PK", "application", "zip", filename="plans.zip")
        append(f"in/{name}.eml", bytes(mail))
    options = [*RULES, "--keep-columns", "path"]
    assert annotate(*options, "--sample", "99%").json["partly_read"] == 2
    assert "attachments of 2 documents" in annotate(*options).stderr
    Path("in/c.eml").write_bytes(Path("in/a.eml").read_bytes())
    assert annotate(*options, "--overwrite").json["partly_read"] == 0
    assert "attachments of 1 document " in cli("status", "out").stdout
    assert cli("report", "out", "--json").json["partly_read"] == 1
    assert "attachments of 1 document " in Path("report.html").read_text()


def test_a_rejected_document_is_named_by_its_path(annotate, cli):
    append("in/letters/a.docx", b"no zip")
    append("in/b.jsonl", b"bad\n" + lines(0, 1))
    said = annotate(*RULES, code=3).stderr.splitlines()
    assert "b.jsonl, line 1: " in said[-2] and said[-1].startswith("letters/a.docx: ")
    assert " letters/a.docx: " in cli("status", "out").stdout
    cli("report", "out")
    assert "<bdi>letters/a.docx</bdi>: " in Path("report.html").read_text()
