import random
import stat
from collections import Counter

import polars as pl
import pyarrow as pa
import pytest

from batchner import BatchnerError, scan_entities
from batchner.columns import SPANS
from batchner.results import statistics
from batchner.results.reader import Results
from tests.results.outputs import (
    CONTROLS,
    DOCUMENTS,
    HOSTILE,
    HOSTILE_DOCUMENTS,
    IN_THREE_LANGUAGES,
    ODD_COLUMNS,
    damage,
    document,
    write_output,
    write_parts,
)
from tests.tiny_models import SAMPLE_DATA


def test_scan_gives_a_row_for_each_entity(output):
    frame = scan_entities(output).collect()
    assert frame["document_index"].to_list() == [0, 0, 0, 3, 4, 4]
    assert frame["text"].to_list() == ["Ada", "Bo", "Oslo", "北京", "القاهرة", "Oslo"]
    for row in frame.iter_rows(named=True):
        assert row["document_text"][row["start"] : row["end"]] == row["text"]


@pytest.mark.parametrize("kind", [pa.list_(pa.int8()), pa.list_view(pa.int8())], ids=str)
def test_a_scan_can_be_filtered_and_cut_whoever_reads_it(tmp_path, kind):
    frame = scan_entities(write_output(tmp_path / "out", other=pa.array([[1]] * 5, kind)))
    assert frame.head(4).collect()["text"].to_list() == ["Ada", "Bo", "Oslo", "北京"]
    later = frame.filter(pl.col("document_text").str.contains("ذهبت")).select("document_index")
    assert later.collect().rows() == [(4,), (4,)]


def test_list_views_come_through_as_lists(tmp_path):
    views = pa.ListViewArray.from_arrays([2, 0, 0, 1, 0], [1, 0, 0, 2, 1], [10, 20, 30])
    out = write_output(tmp_path / "out", part_rows=5, a=pa.StructArray.from_arrays([views], ["b"]))
    column = scan_entities(out).collect()["a"].struct.field("b")
    assert column.to_list() == [[30]] * 3 + [[20, 30], [10], [10]]


def test_clashing_columns_all_survive(tmp_path):
    names = ["score", "document_text", "document_index", "words", "^a.*$"]
    out = write_output(tmp_path / "out", DOCUMENTS[:1], **{name: [name] for name in names})
    assert (
        scan_entities(out).collect().row(2, named=True)
        == {
            "document_index": 0,
            "document_document_text": "Ada met Bo in Oslo.",
            "document_score": "score",
            "document_text": "document_text",
            "document_document_index": "document_index",
            "words": "words",
            "^a.*$": "^a.*$",
        }
        | DOCUMENTS[0][1][2]
    )


def test_parts_of_two_schemas_are_read_together(tmp_path):
    text, spans = DOCUMENTS[3]
    tables = [pa.table({"text": [text]}), pa.table({"text": [text], "late": [1]})]
    write_parts(tmp_path / "out", [(each, pa.array([spans], SPANS)) for each in tables], "in")
    frame = scan_entities(tmp_path / "out").select("document_index", "late", "text").collect()
    assert frame.rows() == [(0, None, "北京"), (1, 1, "北京")]


def test_figures_are_exact_over_many_passes(tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "NAMES_PER_PASS", 40)
    draw = random.Random(0)
    documents = []
    for _ in range(400):
        names = [f"n{int(draw.expovariate(0.03))}" for _ in range(draw.randrange(4))]
        entities = [(name, draw.choice("AB"), draw.random()) for name in names]
        documents.append(document(" ".join(names), *entities))
    out = write_output(tmp_path / "out", documents, 70)
    found = statistics.compute_statistics(Results(str(out)))

    spans = [
        span | {"row": row, "number": number}
        for row, (_, own) in enumerate(documents)
        for number, span in enumerate(own)
    ]
    assert found.entities == sum(found.scores) == sum(found.lengths) == len(spans)
    assert found.documents_with_entities == len({span["row"] for span in spans})
    lowest = min(spans, key=lambda span: span["score"])
    assert found.least_confident[0] == statistics.Position(lowest["row"], lowest["number"])
    assert {each.label for each in found.types} == {"A", "B"}
    for each in found.types:
        own = [span for span in spans if span["label"] == each.label]
        counts = Counter(span["text"] for span in own)
        assert each.commonest == counts.most_common(10)
        assert each.distinct == len(counts)
        assert each.scores[0] == sum(span["score"] < 0.05 for span in own)
        assert each.mean_score == pytest.approx(sum(span["score"] for span in own) / len(own))


def test_totals(cli, output, tmp_path):
    found = cli("report", output, "-o", tmp_path / "r.html", "--json").json
    assert (found["documents"], found["documents_with_entities"], found["entities"]) == (5, 3, 6)
    assert found["types"]["LOC"]["commonest"] == {"Oslo": 2, "القاهرة": 1, "北京": 1}


@pytest.mark.parametrize("lines", ['{"text": ""}\n{"text": null}\n{"text": \n', ""])
def test_an_output_without_entities(cli, tiny_model, tmp_path, lines):
    (source := tmp_path / "in.jsonl").write_text(lines)
    cli("annotate", source, "-o", tmp_path / "out", "--model", tiny_model())
    assert cli("show", tmp_path / "out").code == 0
    assert cli("report", tmp_path / "out", "-o", page := tmp_path / "r.html").code == 0
    assert "No entity was found" in page.read_text()
    assert ("in.jsonl</bdi>, line 3" in page.read_text()) == bool(lines)
    assert scan_entities(tmp_path / "out").select(pl.len()).collect().item() == 0


def test_the_report_says_what_was_not_read(cli, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for number, text in enumerate(IN_THREE_LANGUAGES):
        (tmp_path / f"in/{number}.txt").write_text(text)
    (tmp_path / "in/<b>photo.png").write_bytes(b"\x89PNG")
    assert cli("annotate", "in", "-o", "out", "--model", f"en={tiny_model()}").code == 0

    result = cli("report", "out", "--json")
    assert result.json["unread"] == {"de": 1, "fr": 1}
    assert [name.rpartition("/")[2] for name in result.json["passed_over"]] == ["<b>photo.png"]
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;photo.png" in page and "<b>1</b>file not read" in page
    for said in (page, result.stderr, cli("export", "out", "-o", "x.csv").stderr):
        assert "the language of 2 rows (1 de, 1 fr)" in said
    assert scan_entities("out").collect()["language"].unique().to_list() == ["en"]


def test_the_report_lists_the_pages_and_attachments_that_were_not_read(cli, tmp_path):
    columns = {
        "path": ["a.pdf", "b.pdf", "c.txt"] * 120,
        "not_read": [[], ["page 2", "page 5"], None] * 120,
    }
    out = write_output(tmp_path / "out", [DOCUMENTS[2]] * 360, 50, **columns)
    cli("report", out, "-o", page := tmp_path / "r.html")
    html = page.read_text()
    assert "attachments of 120 documents" in html and "The first 100 of 120" in html
    assert (html.count("page 2, page 5"), "#298 b.pdf" in html, "a.pdf" in html) == (
        100,
        True,
        False,
    )


def test_the_page_is_bounded(cli, tmp_path):
    names = [f"{n}{'x' * 5000}" for n in range(300)]
    documents = [document(f"{name} {name}", (name, name, 0.5)) for name in names]
    documents.append(document("y" * 20_000_000, ("y" * 1_000_000, "LONG", 0.1)))
    out = write_output(tmp_path / "out", documents, 100, "z" * 50_000)
    assert cli("report", out, "-o", page := tmp_path / "r.html").code == 0
    assert page.stat().st_size < 500_000
    assert "The 40 commonest of 301" in page.read_text()


def test_markup_and_controls_are_escaped(cli, tmp_path):
    out = write_output(tmp_path / "out", HOSTILE_DOCUMENTS, name=HOSTILE)
    cli("report", out, "-o", page := tmp_path / "r.html")
    html = page.read_bytes().decode()
    assert "&lt;script&gt;" in html
    assert "<script" not in html and "<img" not in html and not CONTROLS.search(html)


@pytest.mark.parametrize(
    "target",
    ["out/r.html", "link/r.html", "other/r.html", "out.batchner/r.html", "mine.html", "new.jsonl",
     "missing/r.html"],
)  # fmt: skip
def test_nothing_but_an_earlier_page_is_replaced(cli, tmp_path, target):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    out = write_output(tmp_path / "out")
    write_output(tmp_path / "other")
    (tmp_path / "link").symlink_to(out)
    (tmp_path / "mine.html").write_text("<!doctype html>\nmine")
    before = files()
    assert cli("report", out, "-o", tmp_path / target).code == 2
    assert files() == before


def test_a_page_can_be_written_again_and_is_as_private_as_the_output(cli, output, tmp_path):
    output.chmod(0o700)
    assert [cli("report", output, "-o", tmp_path / "r.html").code for _ in range(2)] == [0, 0]
    assert stat.S_IMODE((tmp_path / "r.html").stat().st_mode) == 0o600


def test_evaluate_writes_its_scores(cli, tiny_model, tmp_path):
    model = tiny_model(labels=("O", "B-station", "I-station"))
    call = ["evaluate", SAMPLE_DATA / "rail_requests.csv", "--model", model, "--compare", "--json"]
    found = cli(*call, "-o", page := tmp_path / "r.html").json
    assert f"<b>{found['f1']:.1%}</b>F1" in page.read_text()
    assert all(f">{name}</bdi>" in page.read_text() for name in found["types"])

    (gold := tmp_path / "gold.html").write_text("Oslo B-station\n")
    assert cli("evaluate", gold, "--model", model, "-o", gold).code == 2
    assert gold.read_text() == "Oslo B-station\n"


@pytest.mark.parametrize("command", ["show", "report"])
def test_a_damaged_part_gives_a_message(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    part = damage(min(write_output(tmp_path / "out").glob("part-*")))
    result = cli(command, "out")
    assert result.code
    assert f"{part.name} is damaged" in result.stderr
    with pytest.raises(BatchnerError, match=part.name):
        scan_entities("out").collect()


@pytest.mark.parametrize("lost", [0, 2])
def test_no_reader_keeps_quiet_about_a_lost_part(cli, tmp_path, monkeypatch, caplog, lost):
    monkeypatch.chdir(tmp_path)
    out = write_output(tmp_path / "out", DOCUMENTS + DOCUMENTS[:1])
    sorted(out.glob("part-*"))[lost].unlink()
    calls = [["show", "out"], ["report", "out"], ["export", "out", "-o", "x.csv"]]
    for result in (cli(*call) for call in calls):
        assert (result.code, result.stdout, "lacks 2 rows" in result.stderr) == (2, "", True)
    assert not list(tmp_path.glob("[xr]*"))
    with pytest.raises(BatchnerError, match="lacks 2 rows"):
        scan_entities("out")

    (out / "_SUCCESS").unlink()
    for result in (cli(*call) for call in calls):
        assert (result.code, "lacks at least 2 rows" in result.stderr) == (0, True)
    caplog.clear()
    assert len(scan_entities("out").collect())
    assert "lacks at least 2 rows" in caplog.text


@pytest.mark.parametrize("column", ODD_COLUMNS, ids=lambda column: str(column.type))
def test_other_columns_may_be_of_any_type(cli, tmp_path, column):
    out = write_output(tmp_path / "out", DOCUMENTS[:1], other=column)
    assert scan_entities(out).collect()["other"].null_count() == 3 * column.null_count
    assert cli("report", out, "-o", tmp_path / "r.html", "--json").json["entities"] == 3
