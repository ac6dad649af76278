import csv
import datetime
import gzip
import json
import lzma
import os
import random
import stat
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchner.learn.gold.read import read_documents
from batchner.results.sentences import LONGEST_SENTENCE
from tests.results.outputs import DOCUMENTS, ODD_COLUMNS, damage, document, write_output

FORMATS = {
    "entities": "x.csv",
    "jsonl": "x.jsonl",
    "conll": "x.conll",
    "doccano": "x.jsonl",
    "label-studio": "x.json",
}


@pytest.fixture
def export(cli, tmp_path):
    def run(documents, name, *options, **columns):
        out = write_output(tmp_path / "out", documents, **columns)
        result = cli("export", out, "-o", tmp_path / name, *options)
        assert result.code == 0, result.stderr
        return tmp_path / name

    return run


def csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def json_rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_a_row_for_each_entity_with_its_sentence_and_short_columns(export):
    text = "It rained. Then Dr. Ada King came to Yahoo! Japan today.\n\nOslo"
    entities = [("Ada King", "PER", 0.5), ("Yahoo! Japan", "ORG", 1), ("Oslo", "LOC", 1)]
    columns = {
        "label": ["news"],
        "meta": [{"day": datetime.date(2026, 1, 2), "tags": ["a"]}],
        "html": ["x" * 1000],
    }
    path = export([document(text, *entities)], "x.csv", **columns)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    first, second, third = csv_rows(path)
    assert first == {
        "text": "Ada King",
        "label": "PER",
        "start": "20",
        "end": "28",
        "score": "0.5",
        "sentence": "Then Dr. Ada King came to Yahoo! Japan today.",
        "document_index": "0",
        "document_label": "news",
        "meta.day": "2026-01-02",
    }
    assert (second["sentence"], third["sentence"]) == (first["sentence"], "Oslo")


def test_an_entity_in_a_pdf_has_its_page(export):
    paged = document("Ada\f\fBo Li\fCy", *((name, "X", 1) for name in ("Ada", "Bo", "Li", "Cy")))
    starts = pa.array([None, [0, 4, 5, 11], [0, 4, 5, 11]], pa.list_(pa.int32()))
    path = export([DOCUMENTS[3], paged, paged], "x.csv", page_starts=starts, page=[7, 8, 9])
    assert [row["page"] for row in csv_rows(path)] == ["", *"1334", *"1334"]
    assert csv_rows(path)[0]["document_page"] == "7"


def test_a_block_of_html_ends_a_sentence(export):
    text = (
        '<h1>Oslo</h1><p>Ada met <b>Bo</b>. It rained.</p><p><a href="mailto:c@d.org">Mail</a></p>'
    )
    entities = [(name, "X", 1) for name in ("Oslo", "Bo", "c@d.org")]
    first, second, hidden = csv_rows(export([document(text, *entities)], "x.csv"))
    assert (first["sentence"], second["sentence"]) == ("Oslo", "Ada met <b>Bo</b>.")
    assert "c@d.org" in hidden["sentence"]


def test_no_cell_of_a_csv_is_a_formula_and_parquet_is_exact(export, cli, tmp_path):
    names = ["=1+1", "+44 20", "-2+3", "@SUM(A1)", " =A1", "＝1", 'a,"b"\nc']
    documents = [document(name, (name, "=X", 1)) for name in names]
    rows = csv_rows(export(documents, "x.csv", **{"=h": names, "n": [-1] * 7}))
    assert [row["text"] for row in rows] == [f"'{name}" for name in names[:-1]] + names[-1:]
    assert [row["'=h"] for row in rows] == [row["text"] for row in rows]
    assert [rows[0][name] for name in ("label", "sentence", "n")] == ["'=X", "'=1+1", "-1"]
    cli("export", tmp_path / "out", "-o", tmp_path / "x.parquet")
    assert pq.read_table(tmp_path / "x.parquet")["text"].to_pylist() == names


def random_documents(seed, with_markup=True):
    rng, documents = random.Random(seed), []
    words = ["Ada", "x", "😀", "👍🏽", "北京"]
    others = ["é", ". ", "! ", " ", " ", "\n\n", "\r\n", "#", '"', "-"]
    others += ["<p>", "<b>", "&amp;"] * with_markup
    for _ in range(12):
        text = "".join(rng.choices(rng.choice([words, words + others]), k=rng.choice([0, 8, 1500])))
        edges = [i for i, c in enumerate(text) if c.isalpha()]
        edges = sorted(rng.sample(edges, min(len(edges), 8) // 2 * 2))
        spans = [
            {"start": a, "end": b + 1, "label": rng.choice(["A", "b c"]), "text": text[a : b + 1]}
            for a, b in zip(edges[::2], edges[1::2], strict=True)
        ]
        documents.append((text, [span | {"score": 0.5} for span in spans]))
    return [*documents, document(None)]


@pytest.mark.parametrize("seed", range(5))
def test_a_sentence_holds_its_entity_and_is_never_a_whole_book(export, seed):
    documents = random_documents(seed)
    rows = pq.read_table(export(documents, "x.parquet")).to_pylist()
    assert [row["text"] for row in rows] == [s["text"] for _, own in documents for s in own or ()]
    for row in rows:
        text, spans = documents[row["document_index"]]
        assert row["text"] in row["sentence"] and row["sentence"] in text
        assert len(row["sentence"]) < 2 * LONGEST_SENTENCE + sum(len(s["text"]) for s in spans)


@pytest.mark.parametrize("format", list(FORMATS)[1:])
@pytest.mark.parametrize("seed", range(5))
def test_what_is_exported_reads_back_as_gold(export, format, seed):
    def kept(text, space=""):
        return space.join(text.split()) if format == "conll" else text

    documents = random_documents(seed, with_markup=format != "conll")
    read = read_documents([str(export(documents, FORMATS[format], "--format", format))])
    assert [(kept(d.text), [(kept(d.text[a:b]), x) for a, b, x in d.spans]) for d in read] == [
        (kept(text), [(kept(span["text"]), kept(span["label"], "_")) for span in spans])
        for text, spans in documents
        if text and text.strip()
    ]


def test_each_tool_gets_offsets_in_its_own_unit(export, cli, tmp_path):
    [task] = json_rows(export(DOCUMENTS[3:4], "x.jsonl", "--format", "doccano", id=[7]))
    assert task == {
        "text": "😀 他住在北京。",
        "document_index": 0,
        "id": 7,
        "offsets": "utf-16",
        "label": [[6, 8, "LOC"]],
    }
    [task] = cli("export", tmp_path / "out", "-o", "-", "--format", "label-studio").json
    [region] = task["predictions"][0]["result"]
    assert task["data"] == {"text": "😀 他住在北京。", "document_index": 0, "id": 7}
    assert (region["from_name"], region["to_name"], region["type"]) == ("label", "text", "labels")
    assert region["value"] == {"start": 5, "end": 7, "text": "北京", "labels": ["LOC"]}


def test_doccano_gets_no_null_and_none_of_its_own_names(export):
    columns = {"n": [None, 7], "s": ["null}", None], "Data": [1, 2], "Comments": [1, 2]}
    documents = [document('"n":null}'), document("b")]
    tasks = json_rows(export(documents, "x.jsonl", "--format", "doccano", **columns))
    assert [(task["text"], task["n"], task["s"]) for task in tasks] == [
        ('"n":null}', "", "null}"),
        ("b", 7, ""),
    ]
    assert {"document_Data", "document_Comments"} < tasks[0].keys()


@pytest.mark.parametrize("format", list(FORMATS)[2:])
def test_a_text_that_no_model_read_is_no_example_of_having_no_entities(export, format):
    documents = [("Anna wohnt hier", None), document("Nothing"), ("Bo auch", None)]
    read = read_documents(
        [str(export([*documents, DOCUMENTS[0]], FORMATS[format], "--format", format))]
    )
    assert [each.text[:7] for each in read] == ["Nothing", "Ada met"]


@pytest.mark.parametrize("seed", range(5))
def test_conll_loses_no_entity_with_the_markup(export, seed):
    documents = random_documents(seed)
    read = read_documents([str(export(documents, "x.conll"))])
    assert [(each.text[start], label) for each in read for start, _, label in each.spans] == [
        (span["text"][0], span["label"].replace(" ", "_"))
        for _, spans in documents
        for span in spans or ()
    ]


def test_conll_has_the_words_that_a_reader_sees(export):
    page = '<p>Hi <b>Ren&eacute;</b>&nbsp;Li</p><a href="a.no">x</a>'
    page = document(page, ("Ren&eacute;</b>&nbsp;Li", "PER", 1), ("a.no", "URL", 1))
    lines = export([page], "x.conll").read_text().splitlines()
    assert lines[2:6] == ["Hi\tO", "René\tB-PER", "Li\tI-PER", ""]
    assert "a\tB-URL" in lines or "a.no\tB-URL" in lines


def test_conll_keeps_an_entity_that_looks_like_a_tag(export):
    path = export([document("hi <ada>", ("<ada>", "NICK", 1))], "x.conll")
    assert "<\tB-NICK\nada\tI-NICK\n>\tI-NICK" in path.read_text()


def test_an_export_needs_no_home_folder(export, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", "~nobody-by-that-name/.cache")
    monkeypatch.chdir(tmp_path)
    assert export(DOCUMENTS, "x.csv").exists()
    assert not list(tmp_path.glob("~*"))


def test_conll_cuts_words_at_entities_and_marks_documents(export):
    documents = [
        document("An anti-Ada King rally. Oslo", ("Ada King", "PER", 1), ("Oslo", "LOC", 1))
    ]
    assert export([*documents, document("Hi")], "x.conll").read_text() == (
        "-DOCSTART- -X- O O\n\n"
        "An\tO\nanti-\tO\nAda\tB-PER\nKing\tI-PER\nrally\tO\n.\tO\n\nOslo\tB-LOC\n\n"
        "-DOCSTART- -X- O O\n\nHi\tO\n\n"
    )


@pytest.mark.parametrize(
    ("options", "in_table", "in_documents"),
    [
        ("--types PER", ["Ada", "Bo"], ["Ada", "Bo"]),
        ("--min-score 0.9", ["Ada", "Oslo"], ["Ada", "Oslo"]),
        ("--max-score 0.5", ["Bo"], ["Ada", "Bo", "Oslo"]),
        ("--match bo", ["Bo"], ["Ada", "Bo", "Oslo"]),
        ("--least-sure 1 --types LOC", ["القاهرة", "Oslo"], ["القاهرة", "Oslo"]),
        ("--least-sure 1 --types PER", ["Ada", "Bo", "Oslo"], ["Ada", "Bo", "Oslo"]),
    ],
)
def test_filters(export, cli, tmp_path, options, in_table, in_documents):
    assert [
        row["text"] for row in csv_rows(export(DOCUMENTS, "x.csv", *options.split()))
    ] == in_table
    cli("export", tmp_path / "out", "-o", tmp_path / "x.jsonl", *options.split())
    [row] = json_rows(tmp_path / "x.jsonl")
    assert [entity["text"] for entity in row["entities"]] == in_documents


@pytest.mark.parametrize("count", [1, 7, 100])
def test_the_least_sure_documents_are_chosen_and_copies_count_once(export, count):
    rng = random.Random(count)
    documents = [document(f"a{n} b", ("a", "A", rng.random()), ("b", "B", 0.99)) for n in range(20)]
    lowest = sorted(documents, key=lambda each: each[1][0]["score"])[:count]
    rows = json_rows(
        export([*documents, *documents, document(" ")], "x.jsonl", "--least-sure", count)
    )
    assert [row["text"] for row in rows] == [each[0] for each in documents if each in lowest]


@pytest.mark.parametrize(("format", "name"), [*FORMATS.items(), ("entities", "x.parquet")])
def test_nothing_chosen_gives_an_empty_file_of_the_format(export, format, name):
    path = export(DOCUMENTS, name, "--format", format, "--match", "nobody")
    read = {
        ".csv": csv_rows,
        ".parquet": pq.read_table,
        ".json": lambda p: json.loads(p.read_text()),
    }
    assert len(read.get(path.suffix, json_rows)(path)) == 0


@pytest.mark.parametrize("column", ODD_COLUMNS, ids=lambda column: str(column.type))
def test_other_columns_may_be_of_any_type(export, cli, tmp_path, column):
    [row] = json_rows(export(DOCUMENTS[:1], "x.jsonl", other=column))
    assert (row["other"] is None) == pa.types.is_null(column.type)
    for format, name in [*FORMATS.items(), ("entities", "x.parquet")]:
        call = ["export", tmp_path / "out", "-o", tmp_path / name, "--format", format, "--json"]
        assert cli(*call, "--match", "ada").json["documents"] == 1


@pytest.mark.parametrize(("name", "codec"), [("x.jsonl.gz", gzip), ("x.ndjson.xz", lzma)])
def test_a_name_may_ask_for_compression(export, name, codec):
    assert len(codec.decompress(export(DOCUMENTS, name).read_bytes()).splitlines()) == 5


def test_a_negative_number_is_no_formula(export):
    columns = {"longitude": ["-73.9"], "sum": ["-1+2"], "lines": ["-1\n"]}
    [row] = csv_rows(export([document("Oslo", ("Oslo", "LOC", 1))], "x.csv", **columns))
    assert [row[name] for name in columns] == ["-73.9", "'-1+2", "'-1\n"]


def test_no_cell_is_a_formula_where_semicolons_part_them(export):
    notes = ["a;=1+1", 'a;"=1+1', "a\n@b;+c", "a; b-c"]
    path = export([document("Oslo", ("Oslo", "LOC", 1))] * 4, "x.csv", note=notes)
    lines = path.read_text("utf-8-sig").splitlines()
    cells = [cell.lstrip('"') for line in lines for cell in line.split(";")]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]
    assert [row["note"].replace("'", "") for row in csv_rows(path)] == notes


def test_a_cell_that_is_cut_says_so(export):
    texts = ["é" * 32_767, "é" * 32_768]
    rows = csv_rows(export([document(text, (text, "X", 1)) for text in texts], "x.csv"))
    assert [row["text"] for row in rows] == [texts[0], "é" * 32_766 + "…"]


def test_no_two_columns_differ_only_in_letter_case(export):
    path = export([document("Oslo", ("Oslo", "LOC", 1))], "x.parquet", Label=["news"])
    assert pq.read_schema(path).names[-1] == "document_Label"


def test_only_an_untouched_export_is_replaced_unasked(export, cli, tmp_path):
    path = export(DOCUMENTS, "x.conll")
    call = ["export", tmp_path / "out", "-o", path]
    assert cli(*call).code == 0
    path.write_text("corrected")
    assert "--overwrite" in cli(*call).stderr
    assert path.read_text() == "corrected"
    assert cli(*call, "--overwrite").code == 0
    assert "B-PER" in path.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o -", "write. Choose with --format"),
        ("-o x.xlsx", "End it in .csv"),
        ("-o x.csv --format conll", "End the name in .conll"),
        ("-o out/x.csv", "would lie in an output"),
        ("-o out --format jsonl --overwrite", "would lie in an output"),
        ("-o x.csv --types PERSON", "no type PERSON. Its types are LOC, MISC, PER"),
        ("-o s3://bucket/x.csv", "not a local file"),
    ],
)
def test_wrong_calls_write_nothing(cli, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    write_output(tmp_path / "out")
    before = set(tmp_path.rglob("*"))
    result = cli("export", "out", *options.split())
    assert (result.code, set(tmp_path.rglob("*"))) == (2, before)
    assert message in result.stderr


def test_a_failed_export_leaves_the_last_one_and_none_is_more_readable(export, cli, tmp_path):
    path = export(DOCUMENTS, "x.csv")
    (tmp_path / "out").chmod(0o700)
    assert cli("export", tmp_path / "out", "-o", path).code == 0
    assert stat.S_IMODE(path.stat().st_mode) == 0o600

    before = path.read_bytes(), set(tmp_path.iterdir())
    part = damage(max((tmp_path / "out").glob("part-*")))
    assert f"{part.name} is damaged" in cli("export", tmp_path / "out", "-o", path).stderr
    assert (path.read_bytes(), set(tmp_path.iterdir())) == before


def test_what_a_killed_export_left_is_private_and_goes_with_the_next(cli, tmp_path):
    out = write_output(tmp_path / "out")
    before = set(tmp_path.iterdir())
    call = ["export", str(out), "-o", str(tmp_path / "x.jsonl")]
    killed = "import os, batchner.cli.main as m; os.fsync = lambda _: os._exit(9); m.main()"
    assert subprocess.run([sys.executable, "-c", killed, *call]).returncode == 9
    (left,) = set(tmp_path.iterdir()) - before
    assert not left.stat().st_mode & 0o077
    assert cli(*call).code == 0
    assert set(tmp_path.iterdir()) - before == {tmp_path / "x.jsonl"}


@pytest.mark.parametrize(("format", "count"), [("entities", 1), ("doccano", 2), ("jsonl", 3)])
def test_only_documents_that_were_written_are_counted(cli, tmp_path, format, count):
    documents = [document("Oslo", ("Oslo", "LOC", 1)), document("Nothing"), document(" ")]
    out = write_output(tmp_path / "out", documents)
    result = cli("export", out, "-o", tmp_path / FORMATS[format], "--format", format, "--json")
    assert json.loads(result.stdout)["documents"] == count


def test_a_full_disk_behind_stdout_is_a_failure(tmp_path):
    call = ["export", write_output(tmp_path / "out"), "-o", "-", "--format", "jsonl"]
    with Path("/dev/full").open("wb") as full:
        ended = subprocess.run(
            [sys.executable, "-m", "batchner", *call],
            stdout=full,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
        )
    assert (ended.returncode, b"No space" in ended.stderr) == (1, True)
