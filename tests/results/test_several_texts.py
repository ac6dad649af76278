"""Outputs with several text columns, lists of texts, rules and names."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchner import UsageError, scan_entities

ROWS = [
    {
        "id": 1,
        "title": "Oslo calls",
        "chat": [{"say": "Hi"}, {"say": None}, {"say": "IBM or Oslo"}],
    },
    {"id": 2, "title": None, "chat": []},
    {"id": 3, "title": "Quiet", "chat": [{"say": "Big Blue, a@b.org"}]},
]
FOUND = [
    (0, "title", "Oslo", "Oslo"),
    (0, "chat[2].say", "IBM", "IBM"),
    (0, "chat[2].say", "Oslo", "Oslo"),
    (2, "chat[0].say", "Big Blue", "IBM"),
    (2, "chat[0].say", "a@b.org", "a@b.org"),
]
FIELDS = ("document_index", "text_column", "text", "name")


@pytest.fixture(params=["id,title,chat", "id,title", "id"])
def kept(request):
    return request.param


@pytest.fixture
def out(cli, tmp_path, monkeypatch, kept):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    (tmp_path / "terms.csv").write_text("term,label,name\nOslo,LOC,\nIBM,ORG,\nBig Blue,ORG,IBM\n")
    finders = "--model none --terms terms.csv --patterns EMAIL,IBAN --names"
    columns = f"--text-column title --text-column chat[].say --keep-columns {kept}"
    result = cli("annotate", "in.jsonl", "-o", "out", *finders.split(), *columns.split())
    assert result.code == 0, result.stderr
    return "out"


def test_scan_and_export_say_where_each_entity_stands(cli, out, kept, tmp_path):
    frame = scan_entities(out).collect()
    assert frame.select(FIELDS).rows() == FOUND
    assert frame.columns[1 : frame.columns.index("text_column")] == kept.split(",")
    cli("export", out, "-o", "x.csv")
    rows = list(csv.DictReader((tmp_path / "x.csv").read_text("utf-8-sig").splitlines()))
    assert [[row[name] for name in FIELDS] for row in rows] == [list(map(str, f)) for f in FOUND]
    assert rows[1]["sentence"] == ("IBM or Oslo" if "chat" in kept else "")


def test_the_report_counts_by_name(cli, out, tmp_path):
    found = cli("report", out, "--json").json
    assert (found["documents_with_entities"], found["types"]["ORG"]["commonest"]) == (2, {"IBM": 2})
    page = (tmp_path / "report.html").read_text()
    assert "chat[2].say" in page
    assert "Found by <bdi>terms, patterns" in page


@pytest.mark.parametrize("kept", ["id,title,chat"])
def test_show_names_each_text(cli, out):
    assert cli("show", out, "--match", "ibm").stdout == (
        "#0 in.jsonl, id 1\n  chat[2].say:\n    [ORG : IBM] or Oslo\n\n"
        "#2 in.jsonl, id 3\n  chat[0].say:\n    [ORG : Big Blue = IBM], a@b.org\n"
    )
    first, second, _ = cli("show", out, "--json").json["documents"]
    assert [text["text"] for text in first["texts"]] == ["Oslo calls", "Hi", None, "IBM or Oslo"]
    assert second["texts"] == [{"text_column": "title", "text": None, "entities": None}]
    assert cli("show", out, "--types", "IBAN").code == 0
    assert "Its types are EMAIL, IBAN, LOC, ORG" in cli("show", out, "--types", "PER").stderr


@pytest.mark.parametrize("kept", ["id,title,chat"])
def test_each_text_is_a_task_and_jsonl_keeps_the_nesting(cli, out):
    tasks = cli("export", out, "-o", "-", "--format", "label-studio").json
    places = [(task["data"]["id"], task["data"]["text_column"]) for task in tasks]
    assert places == [
        (1, "title"),
        (1, "chat[0].say"),
        (1, "chat[2].say"),
        (3, "title"),
        (3, "chat[0].say"),
    ]
    row = cli("export", out, "-o", "-", "--format", "jsonl", "--types", "LOC").json
    assert [each and len(each) for each in row["chat_say_entities"]] == [[], None, 1]
    assert cli("export", out, "-o", "-", "--format", "conll").stdout.count("-DOCSTART-") == 2


@pytest.mark.parametrize("kept", ["id"])
def test_formats_of_whole_texts_need_them(cli, out):
    assert "--keep-columns left out" in cli("export", out, "-o", "x.conll").stderr


@pytest.mark.parametrize("kept", ["id"])
def test_an_output_of_redact_has_texts_and_no_entities(cli, out):
    columns = ["--text-column", "title", "--text-column", "chat[].say"]
    assert cli("redact", "in.jsonl", "-o", "safe", "--model", "none", *columns).code == 0
    shown = cli("show", "safe").stdout
    assert "  chat[0].say:\n    Big Blue, [EMAIL]\n" in shown
    lines = cli("export", "safe", "-o", "-", "--format", "jsonl").stdout.splitlines()
    assert json.loads(lines[2])["chat"] == [{"say": "Big Blue, [EMAIL]"}]
    for command in ("report", "export -o x.csv", "show --types EMAIL"):
        assert "safe is an output of redact" in cli(*command.split(), "safe").stderr
    with pytest.raises(UsageError, match="output of redact"):
        scan_entities("safe")


def test_every_string_of_an_audit_can_be_read_and_stays_private(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"chat": [{"say": "Hi a@b.org"}], "mixed": 1}, {"chat": [], "mixed": "c@d.org"}]
    (source := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    source.chmod(0o600)
    options = ["--model", "none", "--text-column", "*", "--audit", "audit"]
    assert cli("redact", "in.jsonl", "-o", "safe", *options).code == 0

    assert '  mixed:\n    "[EMAIL : c@d.org]"\n' in cli("show", "audit").stdout
    assert '  mixed:\n    "[EMAIL]"\n' in cli("show", "safe").stdout
    assert cli("export", "safe", "-o", "safe.jsonl", "--json").json["documents"] == 2
    assert cli("report", "audit", "--json").json["entities"] == 2
    cli("export", "audit", "-o", "x.parquet")
    sentences = pq.read_table("x.parquet")["sentence"].to_pylist()
    assert sentences == ["Hi a@b.org", '"c@d.org"']
    for name in ("report.html", "x.parquet"):
        assert not (tmp_path / name).stat().st_mode & 0o077


def test_an_audit_can_be_searched_for_a_type_that_only_a_cue_gives(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.jsonl").write_text('{"text": "Date of birth: 1980-02-03"}')
    assert cli("redact", "in.jsonl", "-o", "safe", "--model", "none", "--audit", "audit").code == 0
    assert "[DATE : 1980-02-03]" in cli("show", "audit", "--types", "DATE").stdout


@pytest.mark.parametrize("command", [["annotate"], ["redact", "--audit", "audit"]])
def test_every_string_may_be_none_or_under_a_key_with_brackets(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    options = ["-o", "out", "--model", "none", "--patterns", "EMAIL", "--text-column", "*"]
    options += ["--keep-columns", "id"]
    source = tmp_path / "in.jsonl"
    source.write_text('{"id": 1}\n')
    assert cli(*command, "in.jsonl", *options).code == 0
    assert cli("show", "out", "--json").json["documents"][0]["texts"] == []
    assert cli("export", "out", "-o", "out.jsonl", "--json").json["documents"] == 1

    source.write_text('{"id": 1}\n{"id": 2, "to[]": ["a@b.org"]}\n')
    assert cli(*command, "in.jsonl", *options).code == 0
    assert "[EMAIL" in cli("show", "out").stdout


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_text_that_is_stored_as_bytes_is_read_in_its_encoding(
    cli, tmp_path, monkeypatch, encoding
):
    monkeypatch.chdir(tmp_path)
    texts = ["Été à Lyon".encode(encoding), None]
    pq.write_table(pa.table({"text": texts}), "in.parquet")
    rules = ["--model", "none", "--pattern", "LOC=Lyon"]
    assert cli("annotate", "in.parquet", "-o", "out", *rules, "--encoding", encoding).code == 0
    assert "Été à [LOC : Lyon]" in cli("show", "out").stdout
    assert '"Été à Lyon"' in cli("export", "out", "-o", "-", "--format", "jsonl").stdout
    assert cli("report", "out").code == 0
    assert scan_entities("out").collect()["document_text"].to_list() == texts[:1]
