"""Documents and mail through the commands."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.corpus.made_documents import SCAN, lines, mailbox, message, pdf
from tests.corpus.reading import write

RULES = ["--model", "none", "--pattern", "LOC=Lyon"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_mailbox_may_grow_even_from_half_a_message(cli):
    messages = [message(f"Lyon {n}", {"a.pdf": pdf(lines(f"Nice {n}"))}) for n in range(3)]
    whole, done = mailbox(messages), []
    for size in (len(mailbox(messages[:1])), len(whole) - 400, len(whole), len(whole)):
        write(Path("in/a.mbox"), whole[:size])
        result = cli("annotate", "in", "-o", "out", "--max-rejects", 1, "--json", *RULES)
        assert result.code == 0, result.stderr
        done.append(result.json["documents"])
    assert done == [2, 3, 2, 0]
    texts = pq.read_table("out")["text"].to_pylist()
    assert texts == [f"{city} {n}" for n in range(3) for city in ("Lyon", "Nice")]


def test_redact_stores_no_name_of_a_file_and_no_header(cli):
    attached = {"Tilda.txt": b"Lyon", "Tilda.pdf": pdf(SCAN), "Tilda.jpg": b"\xff"}
    mail = message("To Lyon", attached, From="Tilda <tilda@example.org>", Subject="Tilda")
    write(Path("in/Tilda.eml"), bytes(mail))
    assert cli("redact", "in", "-o", "out", "--max-rejects", 1, *RULES).code == 0
    assert pq.read_table("out").to_pydict() == {"text": ["To [LOC]", "[LOC]"]}
    stored = [path for path in Path().glob("out*/**/*") if path.is_file()]
    assert not [path for path in stored if b"tilda" in path.read_bytes().lower()]


def test_every_string_is_audited_even_under_keys_that_differ_only_in_case(cli):
    write(Path("a.jsonl"), '{"chat": [{"say": "Lyon"}]}\n{"chat": [{"Say": "To Lyon"}]}\n')
    result = cli("redact", "a.jsonl", "-o", "out", "--audit", "seen", "--text-column", "*", *RULES)
    assert result.code == 0, result.stderr
    assert "Lyon" not in str(pq.read_table("out").to_pylist())
    assert pq.read_table("seen")["chat_Say_2_entities"][1].as_py()[0][0]["start"] == 3
