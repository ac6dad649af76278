"""`batchner redact` from file to file."""

import base64
import contextlib
import json
import re
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchner.output.footer import digest_of

RULES = ("--model", "none", "--pattern", "PER=Zelda Quimby")
KEY = "correct-horse-battery"
NAME, EMAIL, CARD = "Zelda Quimby", "zq1987@example.org", "4111111111111111"
PLANTED = ["zelda", "quimby", "zq1987", CARD, KEY]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("BATCHNER_KEY", KEY)


@pytest.fixture
def redact(cli):
    def run(*options, code=0):
        result = cli("redact", "in", "-o", "out", "--json", *RULES, *options)
        assert result.code == code, result.stderr
        return result

    return run


def write(name, *lines):
    path = Path("in", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{x if isinstance(x, str) else json.dumps(x)}\n" for x in lines))


def rows():
    return pq.read_table(sorted(map(str, Path("out").glob("*.parquet")))).to_pylist()


def readings(data):
    """The bytes, and whatever can be decoded or decompressed from them."""
    yield data
    if data.startswith(b"PAR1"):
        file = pq.ParquetFile(pa.BufferReader(data))
        yield repr((file.read().to_pylist(), file.metadata.to_dict())).encode()
        for value in file.metadata.metadata.values():
            yield from readings(value)
        return
    for unpack in (zlib.decompress, lambda data: zlib.decompress(data, 31), unpack_zstd):
        with contextlib.suppress(zlib.error, OSError):
            yield from readings(unpack(data))
    for packed in re.findall(rb"[A-Za-z0-9+/]{16,}={0,2}", data):
        with contextlib.suppress(ValueError):
            yield from readings(base64.b64decode(packed))


def unpack_zstd(data):
    if not data.startswith(b"\x28\xb5\x2f\xfd"):
        raise OSError
    return pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()


def leaks(*results):
    files = [path for path in Path().rglob("*") if path.parts[0] != "in"]
    written = [str(path).encode() for path in files]
    written += [each for path in files if path.is_file() for each in readings(path.read_bytes())]
    written += [(result.stdout + result.stderr).encode() for result in results]
    return [
        (value, data) for value in PLANTED for data in written if value.encode() in data.lower()
    ]


def test_only_the_redacted_columns_and_those_named_are_written(redact):
    chat = [{"author": NAME, "content": f"I am {NAME}, {EMAIL}"}, {"author": "x", "content": None}]
    write("a.jsonl", {"id": 1, "owner": NAME, "title": "Refund for quimby", "chat": chat})
    result = redact(
        "--text-column", "title", "--text-column", "chat[].content", "--keep-columns", "id"
    )
    assert rows() == [
        {
            "id": 1,
            "title": "Refund for [PER]",
            "chat": [{"content": "I am [PER], [EMAIL]"}, {"content": None}],
        }
    ]
    assert result.json["hidden"] == {"PER": 2, "EMAIL": 1}
    assert "3 spans hidden (2 PER, 1 EMAIL)" in result.stderr


@pytest.mark.parametrize(
    "options", [(), ("-o", "out.parquet"), ("--shard", "0/1"), ("--keep-columns", "text")]
)
def test_no_byte_written_holds_a_planted_value(redact, options):
    text = f'{NAME} <a href="mailto:{EMAIL}" title="quimby">paid</a> with {CARD}'
    write("user=zelda/a.jsonl", {"text": text, "note": NAME, EMAIL: 1})
    write("user=zelda/quimby.txt", text + "!")
    write("user=zelda/quimby-copy.txt", text + "!")
    write("user=zelda/quimby.docx", text)
    write("user=zelda/quimby.odt", text)
    write("user=zelda/quimby-gone.txt", text + "?")
    table = pa.table({"text": pa.array([text]).dictionary_encode()}, metadata={"by": NAME})
    pq.write_table(table, "in/user=zelda/b.parquet")
    write("b.jsonl", {"text": "fine"}, f'{{"text": "{NAME} {CARD}', {"text": {NAME: CARD}})
    write("c.csv", "text,owner", f"{NAME} paid,{NAME}", f"{NAME},{CARD},{EMAIL}")

    options = ("--style", "pseudonym", "--max-rejects", 4, *options)
    results = [redact(*options)]
    assert results[0].json["rejected"] == 4
    Path("in/user=zelda/quimby-gone.txt").unlink()
    write("user=zelda/quimby-new.txt", text + "...")
    results.append(redact(*options))
    assert leaks(*results) == []


def test_no_stored_hash_lets_a_reader_try_guesses(redact):
    Path("terms.csv").write_text(f"term,label\n{NAME},PER\n")
    write("user=zelda/quimby.txt", f"Call {NAME}.")
    hashes = []
    for output in ("out", "twin"):
        redact("-o", output, "--terms", "terms.csv")
        footer = pq.read_metadata(min(Path(output).glob("*.parquet"))).metadata[b"batchner"]
        hashes.append(set(re.findall(rb'(?<=["/])[0-9a-f]{12,}', footer)))
    assert len(hashes[0]) > 8
    source = json.loads(footer)["segments"][0]["source"]
    key = source["content"]["digest"] + source["content"]["columns"]
    assert not digest_of(f"user=zelda/quimby.txt{key}").startswith(source["id"])
    assert hashes[0].isdisjoint(hashes[1])
    salt = Path("out.batchner/salt").read_bytes()
    assert not any(salt in part.read_bytes() for part in Path("out").iterdir())


def test_sharing_the_output_does_not_share_its_salt(redact):
    write("a.txt", NAME)
    Path("in/a.txt").chmod(0o600)
    Path("out").mkdir(0o755)
    redact()
    assert Path("out.batchner").stat().st_mode & 0o777 == 0o755
    assert Path("out.batchner/salt").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("options", [(), ("--overwrite",), ("--shard", "0/1")])
def test_without_its_salt_a_rerun_is_refused_and_doubles_nothing(redact, options):
    write("a.jsonl", {"text": EMAIL})
    redact()
    salt = Path("out.batchner/salt").read_text()
    shutil.rmtree("out.batchner")
    assert "'salt' of its state folder" in redact(*options, code=2).stderr
    assert Path("out/_SUCCESS").exists()
    assert not Path("out.batchner/salt").exists()
    Path("out.batchner/salt").write_text(salt)
    assert redact(*options).json["skipped"] == 1
    assert rows() == [{"text": "[EMAIL]"}]


def test_a_failed_run_keeps_the_salt_of_an_output_that_is_away(redact):
    write("a.jsonl", {"text": EMAIL})
    redact()
    Path("out").rename("delivered")
    redact("--text-column", "txet", code=2)
    Path("delivered").rename("out")
    assert redact().json["skipped"] == 1


def test_the_search_for_planted_values_finds_them_in_an_annotated_output(cli):
    write("a.jsonl", {"text": f"{NAME} " * 100})
    assert cli("annotate", "in", "-o", "out", "--model", "none", "--patterns", "all").code == 0
    assert leaks()


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", f"{NAME},{CARD}\n{NAME},{EMAIL}"), ("a.jsonl", json.dumps({EMAIL: NAME}))],
)
def test_an_error_quotes_nothing(redact, name, content):
    write(name, content)
    result = redact(code=2)
    assert "No text column" in result.stderr
    assert leaks(result) == []


def test_a_rerun_goes_on_with_the_same_key_and_refuses_another(redact, monkeypatch):
    write("a.jsonl", {"text": EMAIL})
    redact("--style", "pseudonym")
    write("b.jsonl", {"text": f"{EMAIL.upper()}"})
    assert redact("--style", "pseudonym").json["documents"] == 1
    first, second = rows()
    assert first == second

    monkeypatch.setenv("BATCHNER_KEY", "another-secret-of-some-length")
    assert "BATCHNER_KEY" in redact("--style", "pseudonym", code=2).stderr
    redact("--style", "pseudonym", "--overwrite")
    assert rows()[0] == rows()[1] != first


def test_pseudonyms_need_a_key(redact, monkeypatch):
    write("a.jsonl", {"text": EMAIL})
    monkeypatch.delenv("BATCHNER_KEY")
    assert "BATCHNER_KEY" in redact("--style", "pseudonym", code=2).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize("overwrite", [(), ("--overwrite",)])
def test_annotated_and_redacted_rows_never_share_an_output(cli, redact, overwrite):
    write("a.jsonl", {"text": NAME})
    assert cli("annotate", "in", "-o", "out", *RULES).code == 0
    redact(*overwrite, code=2)


@pytest.mark.parametrize("markup", ["<{}>", '<b title="{}">', "<!-- {} -->", "[cv](/by/{}_2.pdf)"])
def test_a_term_is_found_inside_markup(redact, markup):
    Path("terms.csv").write_text("term,label\nquimby,USER\n")
    write("a.jsonl", {"text": markup.format("quimby")})
    redact("--terms", "terms.csv")
    assert rows() == [{"text": markup.format("[USER]")}]


def test_a_model_reads_the_markup_too(cli, real_model):
    text = '<p>Acme Corp thanks you.</p><img alt="A photo of Roald Amundsen">212&nbsp;555&nbsp;0123'
    write("a.jsonl", {"text": text})
    assert cli("redact", "in", "-o", "out", "--model", real_model).code == 0
    assert rows() == [{"text": '<p>Acme Corp thanks you.</p><img alt="A photo of [PER]">[PHONE]'}]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('<a href="/x?to=zq_1%40example.org">', '<a href="/x?to=[EMAIL]">'),
        ('<input value="4111&nbsp;1111&nbsp;1111&nbsp;1111">', '<input value="[CARD]">'),
        ('<img src="/Zelda%20Quimby.png">', '<img src="/[PER].png">'),
        (f"paid\\n{CARD}", "paid\\n[CARD]"),
        ("zq\u200b@example.org ０３－１２３４－５６７８", "[EMAIL] [PHONE]"),
        (f"\x1b[32m10.1.2.3 \x1b[1;33m{CARD}", "\x1b[32m[IP] \x1b[1;33m[CARD]"),
        ("\x1b[0m\x1b[31mzq@example.org\x1b[0m ok", "\x1b[0m\x1b[31m[EMAIL]\x1b[0m ok"),
        (r"https:\/\/example.org\/zq zq\_1@example.org", "[URL] [EMAIL]"),
        ("zq1987@exam=\r\nple.org id=41", "[EMAIL]=\r\n[EMAIL] id=41"),
        ("50%ff \\ud800 &nosuch; %03 &amp;", "50%ff \\ud800 &nosuch; %03 &amp;"),
    ],
)
def test_escapes_hide_nothing_from_the_search(redact, text, expected):
    write("a.jsonl", {"text": text})
    redact()
    assert rows() == [{"text": expected}]


def test_a_model_reads_escaped_lines_spelt_out(cli, real_model):
    line = json.dumps({"note": "Please call Jürgen Öztürk today."})
    write("a.jsonl", {"text": f"Payload:\n{line}\nDone."}, {"text": "\u200b"}, {"text": "\x1b[0m"})
    assert cli("redact", "in", "-o", "out", "--model", real_model).code == 0
    assert rows()[0] == {"text": 'Payload:\n{"note": "Please call [PER] today."}\nDone.'}


def test_each_list_of_types_counts(redact):
    write("a.jsonl", {"id": 1, "n": 2, "text": f"{EMAIL} {CARD} {NAME}"})
    redact("--types", "EMAIL", "--types", "CARD", "--keep-columns", "id", "--keep-columns", "n")
    assert rows() == [{"id": 1, "n": 2, "text": f"[EMAIL] [CARD] {NAME}"}]


def test_terms_keep_their_punctuation_inside_markup(redact):
    Path("terms.csv").write_text("term,label\nz_q,USER\nhelp_desk@example.org,O\n")
    link = '<a href="mailto:help_desk@example.org" id="{0}"><{0}>'
    write("a.jsonl", {"text": link.format("z_q")})
    redact("--terms", "terms.csv")
    assert rows() == [{"text": link.format("[USER]")}]


def test_a_pipe_keeps_the_bytes_of_all_that_it_does_not_hide():
    line = '{"n": 1.50, "to":["%s"],  "text": "caf\\u00e9, pin %s"}\n'
    command = [sys.executable, "-m", "batchner", "redact", "-", "-o", "-", "--text-column", "*"]
    done = subprocess.run(
        [*command, *RULES], input=line % (EMAIL, 7305), text=True, capture_output=True, check=True
    )
    assert done.stdout == line % ("[EMAIL]", "[SECRET]")


def test_the_name_of_a_column_is_a_cue(redact):
    write("a.csv", "dob,password,note", "1980-02-03,heron,fine")
    redact("--text-column", "*")
    assert rows() == [{"dob": "[DATE]", "password": "[SECRET]", "note": "fine"}]


@pytest.mark.parametrize("columns", [["*"], ["note", "login.password", "dob[]"]])
def test_a_pipe_takes_the_same_cues_from_keys_as_a_job(redact, columns):
    records = [
        {"note": "heron", "login": {"password": "egret"}, "dob": ["1980-02-03", "1975-11-30"]},
        {"dob": [], "login": {"password": "stork"}, "note": "1999-01-01"},
    ]
    options = [word for column in columns for word in ("--text-column", column)]
    write("a.jsonl", *records)
    redact(*options)
    command = [sys.executable, "-m", "batchner", "redact", "-", "-o", "-", *options, *RULES]
    lines = Path("in/a.jsonl").read_text()
    done = subprocess.run(command, input=lines, text=True, capture_output=True, check=True)
    piped = list(map(json.loads, done.stdout.splitlines()))
    assert piped[0] == {"note": "heron", "login": {"password": "[SECRET]"}, "dob": ["[DATE]"] * 2}
    assert piped == rows()


def test_rows_with_no_column_to_write_are_refused(redact):
    write("a.jsonl", {"amount": 7})
    assert "No input has a string" in redact("--text-column", "*", code=2).stderr
    assert not list(Path("out").glob("*.parquet"))


def test_the_audit_has_the_original_texts_with_what_was_hidden(cli, redact):
    write("a.jsonl", {"text": f"<b>Zelda</b> Quimby, {EMAIL}"})
    redact("--audit", "audit")
    assert rows() == [{"text": "<b>[PER]</b> [PER], [EMAIL]"}]
    [row] = pq.read_table("audit").to_pylist()
    hidden = [row["text"][each["start"] : each["end"]] for each in row["entities"]]
    assert hidden == ["Zelda", "Quimby", EMAIL]
    assert EMAIL in cli("show", "audit").stdout


def test_the_summary_counts_the_rows_that_no_model_reads(cli, real_model):
    write("a.jsonl", {"text": "请把发票寄给赵文静。王"}, {"text": "TNF-α rose."})
    result = cli("redact", "in", "-o", "out", "--model", real_model, "--json")
    assert rows() == [{"text": "[UNREAD]"}, {"text": "TNF-α rose."}]
    assert result.json["rows_with_unread"] == 1
    assert "In 1 row, words that no model" in result.stderr


def test_types_are_named_as_the_summary_prints_them(redact):
    write("a.jsonl", {"text": f"4 Elm Street, pin 7305, {EMAIL}"})
    assert redact("--types", "ADDRESS,SECRET").json["hidden"] == {"ADDRESS": 1, "SECRET": 1}
    assert "--types" in redact("--types", "ADDRESS", code=2).stderr


def test_cues_are_known_by_their_content_and_stored_without_it(redact):
    table = '[[cue]]\ntype = "CODE"\nafter = ["locker", "quimby"]\nvalue = "[0-9]+"\n'
    write("a.jsonl", {"text": "Locker 12"})
    write("../cues/a.toml", table)
    results = [redact("--cues", "cues/a.toml")]
    assert rows() == [{"text": "Locker [CODE]"}]
    Path("cues/a.toml").rename("cues/b.toml")
    assert redact("--cues", "cues/b.toml").json["skipped"] == 1
    write("../cues/b.toml", table.replace("+", "{2}"))
    results.append(redact("--cues", "cues/b.toml", code=2))
    assert "--cues" in results[-1].stderr
    assert "--caution is 6" in redact("--cues", "cues/b.toml", "--caution", 6, code=2).stderr
    shutil.rmtree("cues")
    assert leaks(*results) == []


def test_the_check_value_of_the_key_differs_between_outputs(redact):
    write("a.jsonl", {"text": EMAIL})
    checks = set()
    for output in ("out", "twin"):
        redact("-o", output, "--style", "pseudonym")
        footer = pq.read_metadata(min(Path(output).glob("*.parquet"))).metadata[b"batchner"]
        checks.update(re.findall(rb'"BATCHNER_KEY": ?"(\w+)"', footer))
    assert len(checks) == 2


def test_stand_ins_with_and_without_the_secret_never_share_an_output(redact, monkeypatch):
    write("a.jsonl", {"text": NAME})
    redact("--style", "surrogate")
    monkeypatch.delenv("BATCHNER_KEY")
    assert "BATCHNER_KEY" in redact("--style", "surrogate", code=2).stderr
