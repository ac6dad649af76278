import json
import os
import pty
import re
import subprocess
import sys

import pytest

from batchner import scan_entities
from tests.results.outputs import (
    CONTROLS,
    DOCUMENTS,
    HOSTILE,
    HOSTILE_DOCUMENTS,
    IN_THREE_LANGUAGES,
    ODD_COLUMNS,
    document,
    write_output,
)


def test_piped_output_names_the_labels(cli, output):
    assert cli("show", output).stdout == (
        "#0 in.jsonl\n  [PER : Ada] met [PER : Bo] in [LOC : Oslo].\n\n"
        "#1 in.jsonl\n  (null text)\n\n"
        "#2 in.jsonl\n  Nothing here.\n\n"
        "#3 in.jsonl\n  😀 他住在[LOC : 北京]。\n\n"
        "#4 in.jsonl\n  ذهبت إلى [LOC : القاهرة] ثم [LOC : Oslo]\n"
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--types PER", {0: ["Ada", "Bo"]}),
        ("--match oSL", {0: ["Oslo"], 4: ["Oslo"]}),
        ("--match .", {}),
        ("--match ada --match 北", {0: ["Ada"], 3: ["北京"]}),
        ("--types PER --types LOC --limit 1", {0: ["Ada", "Bo", "Oslo"]}),
        ("--min-score 0.7 --max-score 0.8", {3: ["北京"], 4: ["Oslo"]}),
        ("--types LOC --limit 2", {0: ["Oslo"], 3: ["北京"]}),
    ],
)
def test_filters(cli, output, options, expected):
    shown = cli("show", output, "--json", *options.split()).json["documents"]
    assert {each["index"]: [e["text"] for e in each["selected"]] for each in shown} == expected
    assert all(len(each["entities"]) == len(DOCUMENTS[each["index"]][1]) for each in shown)


def test_a_document_is_named_by_its_path_or_id(cli, tmp_path):
    names = {"path": ["a/b.pdf", None, "", "c.eml", None], "ID": [None, 0, None, 7, None]}
    out = write_output(tmp_path / "out", **names)
    assert re.findall("^#.*", cli("show", out, "-n", 4).stdout, re.M) == [
        "#0 a/b.pdf",
        "#1 in.jsonl, id 0",
        "#2 in.jsonl",
        "#3 c.eml, id 7",
    ]
    found = cli("show", out, "--json").json["documents"][3]
    assert (found["source"], found["path"], found["id"]) == ("in.jsonl", "c.eml", 7)
    cli("report", out, "-o", page := tmp_path / "r.html")
    assert page.read_text().count("#3 c.eml, id 7") == 2


@pytest.mark.parametrize("column", ODD_COLUMNS, ids=lambda column: str(column.type))
def test_an_id_may_be_of_any_type(cli, tmp_path, column):
    out = write_output(tmp_path / "out", DOCUMENTS[:1], id=column)
    assert cli("show", out, "--json").json["documents"][0]["index"] == 0


def test_a_row_that_no_model_read_does_not_look_empty(cli, tmp_path):
    out = write_output(tmp_path / "out", [("Anna wohnt hier", None), document("Nothing")])
    assert cli("show", out).stdout == (
        "#0 in.jsonl\n  Anna wohnt hier\n  (not read by any model)\n\n#1 in.jsonl\n  Nothing\n"
    )


def test_trying_texts_sends_each_to_the_model_for_its_language(cli, tiny_model):
    models = {"en": ("O", "B-EN", "I-EN"), "de": ("O", "B-DE", "I-DE")}
    call = [f"--model={code}={tiny_model(labels=labels)}" for code, labels in models.items()]
    call += [f"--text={text}" for text in IN_THREE_LANGUAGES]
    result = cli("show", *call, "--words", "--json")
    english, german, french = (each["entities"] for each in result.json["documents"])
    assert ({e["label"] for e in english}, {e["label"] for e in german}) == ({"EN"}, {"DE"})
    assert french is None
    assert "1 row (1 fr)" in result.stderr
    assert cli("show", *call).stdout.endswith("(not read by any model)\n")


def test_a_huge_document_is_cut_around_the_match(cli, tmp_path):
    filler = "word " * 2_000_000
    huge = document(f"Ada {filler}Oslo {filler}", ("Ada", "PER", 1), ("Oslo", "LOC", 1))
    out = write_output(tmp_path / "out", [huge])
    shown = cli("show", out, "--types", "LOC", "--max-chars", 30).stdout
    assert shown == "#0 in.jsonl\n  …word word [LOC : Oslo] word word word…\n"
    assert "(1 more entity;" in cli("show", out).stdout


def test_the_end_of_a_line_or_page_is_no_control_character(cli, tmp_path):
    out = write_output(tmp_path / "out", [document("a\r\nb\fc")])
    assert cli("show", out).stdout == "#0 in.jsonl\n  a\n  b\n  c\n"


def test_control_characters_stay_text(cli, tmp_path):
    out = write_output(tmp_path / "out", HOSTILE_DOCUMENTS, name=HOSTILE, id=[HOSTILE])
    shown = cli("show", out).stdout
    assert shown.count(r"\x1b[2J") == 5
    assert not CONTROLS.search(shown)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_refused_and_nothing_heavy_loads(tmp_path, no_color):
    command = [sys.executable, "-X", "importtime", "-m", "batchner", "show", "-n", "1"]
    screen, terminal = pty.openpty()
    imports = subprocess.run(
        [*command, write_output(tmp_path / "out")],
        stdout=terminal,
        stderr=subprocess.PIPE,
        env=os.environ | {"NO_COLOR": no_color},
        check=True,
    ).stderr
    shown = os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    assert b"[PER : " in shown
    assert (b"\x1b[" in shown) == (not no_color)
    assert not {b"torch", b"polars"} & set(imports.split())


@pytest.mark.parametrize("kept", ["id", "id,page"])
def test_nested_or_unkept_text_under_another_output_column(cli, tiny_model, tmp_path, kept):
    text = "Marie Curie left Warsaw for Paris."
    (source := tmp_path / "in.jsonl").write_text(json.dumps({"id": 1, "page": {"body": text}}))
    options = ["--text-column", "page.body", "--output-column", "text", "--keep-columns", kept]
    out = tmp_path / "out"
    assert (
        cli("annotate", source, "-o", out, "--model", tiny_model(), "--words", *options).code == 0
    )
    assert "words" not in scan_entities(out).collect().columns
    (found,) = cli("show", out, "--json", "--words").json["documents"]
    assert found["text"] == (text if "page" in kept else None)
    shown = cli("show", out, "--words").stdout
    assert found["entities"]
    assert all(f"[{e['label']} : {e['text']}]" in shown for e in found["entities"])
    assert ["Curie", found["words"][1]["label"]] in [row.split()[:2] for row in shown.split("\n")]
    assert cli("report", out, "-o", tmp_path / "r.html", "--json").json["entities"] == len(
        found["entities"]
    )


@pytest.mark.parametrize("aggregation", ["first", "token"])
def test_trying_a_text_shows_subwords(cli, tiny_model, aggregation):
    call = ["show", "--model", tiny_model(), "--aggregation", aggregation, "--words", "--text"]
    (found,) = cli(*call, "Zürichberg 北京 rocks", "--json").json["documents"]
    subwords = [[each["text"] for each in word["subwords"]] for word in found["words"]]
    assert ["".join(each) for each in subwords] == [word["text"] for word in found["words"]]
    assert (max(map(len, subwords)) > 1) == (aggregation == "first")
    assert "subwords" in cli(*call, "Zürichberg").stdout
    assert cli(*call, "").stdout == "(no entities)\n"
    both = cli(*call, "Oslo", "--text", "Bo", "--json").json["documents"]
    assert [each["text"] for each in both] == ["Oslo", "Bo"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--words", "holds no word tags"),
        ("--text Oslo", "use --match"),
        ("--aggregation max", "--aggregation goes with --text"),
        ("--types PER,per", "no type per. Its types are LOC, MISC, PER."),
        ("--max-score 50", "--max-score is 50"),
    ],
)
def test_wrong_calls(cli, tmp_path, options, message):
    result = cli("show", write_output(tmp_path / "out"), *options.split())
    assert result.code == 2
    assert message in result.stderr


@pytest.mark.parametrize("command", ["show", "report"])
def test_a_missing_output_is_named_and_not_made(cli, tmp_path, command):
    result = cli(command, tmp_path / "nowhere")
    assert (result.code, list(tmp_path.iterdir())) == (2, [])
    assert "nowhere holds no finished batchner output" in result.stderr
