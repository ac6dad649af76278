import gzip
import sys
import zlib
from bisect import bisect_right
from random import Random

import pytest

from batchner.corpus import documents, pdf_process
from batchner.corpus.discover import find_inputs
from batchner.corpus.input_file import INPUT_FORMATS
from batchner.corpus.records import reader_of
from batchner.errors import BatchnerError, UsageError
from tests.corpus.made_documents import LOGO, SCAN, docx, lines, message, paragraph, pdf
from tests.corpus.reading import read, write

SAMPLES = {
    "a.pdf": pdf(lines("Lyon")),
    "a.docx": docx(document=paragraph("Lyon")),
    "a.html": b"<p>Lyon</p>",
    "a.md": b"Lyon",
    "a.eml": bytes(message("Lyon")),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_document_is_a_row_with_its_path_and_text(tmp_path, name):
    write(tmp_path / "in" / name, SAMPLES[name])
    (tmp_path / "in" / f"{name}.gz").write_bytes(gzip.compress(SAMPLES[name]))
    assert read(tmp_path).table.select(["path", "text"]).to_pydict() == {
        "path": [f"in/{name}", f"in/{name}.gz"],
        "text": ["Lyon"] * 2,
    }
    bare = read(tmp_path, keep_columns=(), keeps_texts=True).table
    assert bare.to_pydict() == {"text": ["Lyon"] * 2}


@pytest.mark.parametrize("name", INPUT_FORMATS)
def test_a_format_whose_rows_have_a_path_sets_is_document(name):
    """Otherwise a second file with the same bytes would count as a copy, and get no row."""
    assert INPUT_FORMATS[name].is_document == hasattr(reader_of(name), "columns")


@pytest.mark.parametrize("declared", ["Shift_JIS", "x-sjis", "Windows-31J"])
def test_an_encoding_is_known_by_the_names_that_pages_give_it(tmp_path, declared):
    html = f"<meta charset={declared}>髙橋".encode("cp932")
    assert read(write(tmp_path / "a.html", html)).texts == ["髙橋"]


def test_a_page_reads_as_a_browser_shows_it(tmp_path):
    html = """<!doctype html><title>News</title><style>p { color: red }</style>
    <script>if (a < b) write("<p>Metz</p>")</script><!-- Nice -->
    <h1>Ada\n  <b>Love</b>lace</h1><p>Malm&ouml;<br>AT&amp;T<sup>2</sup>
    <table><tr><th>Name<th>City<tr><td>Ann</td> <td>Oslo</td></tr></table><pre>a\r\nb</pre>R&D"""
    assert read(write(tmp_path / "a.htm", html)).texts == [
        "News\n\nAda Lovelace\n\nMalmö\nAT&T 2\n\nName\tCity\nAnn\tOslo\n\na\nb\n\nR&D"
    ]


@pytest.mark.parametrize(
    ("head", "saved_as", "named"),
    [
        ('<meta charset="ISO-8859-1">', "cp1252", "utf-8"),
        (
            '<meta http-equiv=Content-Type content="text/html; charset=windows-1252">',
            "cp1252",
            "utf-8",
        ),
        ('<meta charset="windows-1252">', "utf-8-sig", "utf-8"),
        ('<meta charset="utf-16">', "utf-8", "utf-8"),
        ('<meta charset="utf-8">', "utf-8", "cp1252"),
        ('<meta charset="utf-8">', "cp1252", "cp1252"),
        ("", "utf-16", "utf-16"),
        ("", "utf-16", "utf-8"),
        ("", "utf-8", "cp1252"),
        ('<meta charset="iso-8859-1">', "utf-8", "utf-8"),
        ('<?xml version="1.0" encoding="iso-8859-1"?>', "cp1252", "utf-8"),
    ],
)
def test_a_page_is_decoded_as_it_says_or_else_as_the_run_does(tmp_path, head, saved_as, named):
    path = write(tmp_path / "a.html", f"{head}Malmö’s".encode(saved_as))
    assert read(path, encoding=named).texts == ["Malmö’s"]


def test_an_entitys_page_follows_from_its_start(tmp_path):
    pages = [
        lines("Malmö is far.\nAda Love-\nlace"),
        "",
        SCAN + " " + lines("No. 17"),
        lines("Oslo"),
    ]
    [row] = read(write(tmp_path / "a.pdf", pdf(*pages))).table.to_pylist()
    assert row["text"] == "Malmö is far.\nAda Love-\nlace\n\f\n\fNo. 17\n\fOslo"
    starts = [row["text"].index(word) for word in ("Malmö", "Ada", "No.", "Oslo")]
    assert [bisect_right(row["page_starts"], start) for start in starts] == [1, 1, 3, 4]
    assert row["not_read"] == ["page 3"]


def test_a_short_letter_with_a_logo_is_no_scan_and_a_filled_form_is_read(tmp_path):
    content = pdf(LOGO + " " + lines("Name:"), annotation=lines("Ada King"))
    assert read(write(tmp_path / "a.pdf", content)).texts == ["Name: Ada King"]


def test_a_footnotes_number_is_set_off_from_the_name_before_it(tmp_path):
    page = "BT /F 9 Tf 40 700 Td (A4 of Ada Byron) Tj /F 6 Tf 3 Ts (12) Tj ET"
    assert read(write(tmp_path / "a.pdf", pdf(page))).texts == ["A4 of Ada Byron 12"]


def test_a_scan_that_went_through_ocr_is_read(tmp_path):
    content = pdf(SCAN + " " + lines("Ada Lovelace went to Lyon.\n" * 30))
    assert read(write(tmp_path / "a.pdf", content)).texts[0].count("Lyon") == 30


def test_comments_are_read_and_what_is_not_is_listed_and_counted(tmp_path):
    write(tmp_path / "a.pdf", pdf(lines("Lyon"), comment="Ask Ada", attached="b.xlsx"))
    body = paragraph("Nice") + "<w:blip/><w:blip/><w:Fallback><w:blip/></w:Fallback><w:chart/>"
    write(tmp_path / "b.docx", docx(document=body))
    write(tmp_path / "c.docx", docx(document=paragraph("Metz"), header1="<w:blip/>"))
    assert read(tmp_path).table.select(["text", "not_read"]).to_pydict() == {
        "text": ["Lyon\n\nAsk Ada", "Nice", "Metz"],
        "not_read": [["b.xlsx"], ["2 pictures", "1 chart"], []],
    }
    assert read(tmp_path, keep_columns=()).partly_read == 2


@pytest.mark.parametrize(
    ("limit", "value", "reason"),
    [("MAX_MEMORY_BYTES", 64 << 20, "64 MiB"), ("MAX_CPU_SECONDS", 0.1, "0.1 s")],
)
def test_a_small_pdf_that_unpacks_past_a_limit_is_a_reject(
    tmp_path, monkeypatch, limit, value, reason
):
    packed = zlib.compress(zlib.compress(b"q Q " * (16 << 20), 1)).hex()
    write(tmp_path / "a.pdf", pdf(packed, filters="/Filter [/AHx /Fl /Fl]"))
    pdf_process._child.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(pdf_process, limit, value)
        [reject] = read(tmp_path).rejects
    assert reason in reject.reason
    assert read(write(tmp_path / "b.pdf", SAMPLES["a.pdf"])).texts == ["Lyon"]


def test_a_pdf_whose_reader_is_killed_is_no_reject_and_can_be_tried_again(tmp_path):
    path = write(tmp_path / "a.pdf", SAMPLES["a.pdf"])
    pdf_process._child().kill()
    with pytest.raises(BatchnerError, match="Run again"):
        read(path)
    assert read(path).texts == ["Lyon"]


def test_words_tables_notes_and_headers_are_text(tmp_path):
    cells = "".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in ("Ann", "Oslo"))
    box = f"<w:txbxContent>{paragraph('Metz')}</w:txbxContent>"
    body = (
        paragraph("Ada Love", "lace")
        + f"<w:tbl>{f'<w:tr>{cells}</w:tr>' * 2}</w:tbl>"
        + "<w:p><w:pPr><w:tabs><w:tab/></w:tabs></w:pPr><w:t>Jean</w:t><w:noBreakHyphen/>"
        + "<w:delText>Paul</w:delText><w:moveFrom><w:t>Marc</w:t></w:moveFrom><w:t>Luc</w:t>"
        + f"<w:Choice>{box}</w:Choice><w:Fallback>{box}</w:Fallback></w:p>"
    )
    content = docx(header1=paragraph("Acme"), footnotes=paragraph("See Nice."), document=body)
    assert read(write(tmp_path / "a.docx", content)).texts == [
        "Ada Lovelace\n\nAnn\tOslo\nAnn\tOslo\n\nJean-Luc\n\nMetz\n\nSee Nice.\n\nAcme"
    ]


KEYS = f"/O <{'1' * 64}> /U <{'2' * 64}>"
LOCK = f"/ID [<00> <00>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 {KEYS} >>"
UNREADABLE = {
    "scan.pdf": (pdf(SCAN, SCAN + " " + lines("No. 17")), "OCR"),
    "filed.pdf": (pdf(SCAN + " " + lines("Case 20-cv-1234, Document 12, page 3\n" * 3)), "OCR"),
    "blank.pdf": (pdf(""), "no text"),
    "locked.pdf": (pdf(lines("Tilda"), trailer=LOCK), "encrypted"),
    "cut.pdf": (pdf(lines("Tilda"))[:200], "broken"),
    "empty.pdf": (b"", "broken"),
    "long.pdf": (pdf(*[lines("Tilda")] * 6), "pages"),
    "large.pdf": (b"%PDF" + b" " * 9000, "limit"),
    "locked.docx": (b"\xd0\xcf\x11\xe0Tilda", "encrypted"),
    "cut.docx": (docx(document=paragraph("Tilda"))[:90], "broken"),
    "xml.docx": (docx(document="<Tilda>"), "broken"),
    "other.docx": (docx(Tilda=""), "not a Word file"),
    "blank.docx": (docx(document=paragraph(" ")), "no text"),
    "scan.docx": (docx(document="<w:blip/>", footer1=paragraph("Tilda")), "OCR"),
    "packed.docx": (docx(document=paragraph("Tilda " * 9000)), "Unpacked"),
    "app.html": (b"<script>Tilda()</script>", "no text"),
    "open.html": (b"<p>Lyon <!-- <p>Tilda", "broken"),
    "bytes.html": (b"Tilda \xf6", "--encoding"),
    "wide.html": ("<p>Tilda".encode("utf-16-le"), "--encoding"),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_what_cannot_be_read_is_a_reject_with_its_reason(tmp_path, monkeypatch, name):
    monkeypatch.setattr(pdf_process, "MAX_PAGES", 5)
    monkeypatch.setattr(documents, "MAX_FILE_BYTES", 8000)
    monkeypatch.setattr(documents, "MAX_UNPACKED_BYTES", 8000)
    content, reason = UNREADABLE[name]
    result = read(write(tmp_path / name, content))
    [reject] = result.rejects
    assert (result.texts, reject.raw) == ([], name.encode())
    assert reason in reject.reason
    assert "Tilda" not in reject.reason


def test_word_follows_no_entity(tmp_path):
    secret = write(tmp_path / "secret", "Tilda")
    prolog = f'<!DOCTYPE x [<!ENTITY e SYSTEM "file://{secret}">]>'
    result = read(write(tmp_path / "a.docx", docx(prolog, document=paragraph("Lyon &e;"))))
    assert (result.texts, len(result.rejects)) == ([], 1)


@pytest.mark.parametrize("name", ["a.pdf", "a.docx", "a.html", "a.eml"])
def test_a_damaged_document_is_a_row_or_a_reject_and_never_an_error(tmp_path, name):
    whole = bytes(message("Lyon", SAMPLES, Subject="Malmö")) if name == "a.eml" else SAMPLES[name]
    for seed in range(100):
        random, damaged = Random(seed), bytearray(whole)
        for _ in range(random.randrange(1, 9)):
            damaged[random.randrange(len(whole))] = random.randrange(256)
        result = read(write(tmp_path / name, bytes(damaged)))
        assert result.texts or result.rejects, seed


@pytest.mark.parametrize(("name", "library"), [("a.pdf", "pypdfium2"), ("a.docx", "lxml")])
def test_without_its_library_the_extra_is_named(tmp_path, monkeypatch, name, library):
    monkeypatch.setitem(sys.modules, library, None)
    mail = bytes(message("Lyon", {name: SAMPLES[name]}))
    for path in (write(tmp_path / name, SAMPLES[name]), write(tmp_path / "a.eml", mail)):
        with pytest.raises(UsageError, match=r"batchner\[documents\]"):
            read(path)


def test_documents_beside_a_table_of_other_text_columns_are_passed_over(tmp_path):
    for name, content in (SAMPLES | {"b.csv": b"body\nLyon\n", "README.md": b"About"}).items():
        write(tmp_path / name, content)
    listing = find_inputs([str(tmp_path)], text_columns=["body"])
    assert [file.name for file in listing.files] == ["b.csv"]
    assert sorted(dict(listing.passed_over)) == ["README.md", *sorted(SAMPLES)]
    with pytest.raises(UsageError, match="the columns are 'path', 'text'"):
        read(tmp_path / "a.pdf", text_columns=("body",))


def test_a_document_has_null_in_the_text_columns_of_mail(tmp_path):
    write(tmp_path / "a.eml", bytes(message("Lyon", Subject="Nice")))
    write(tmp_path / "b.pdf", SAMPLES["a.pdf"])
    for keeps_texts in (False, True):
        result = read(tmp_path, text_columns=("subject", "text"), keeps_texts=keeps_texts)
        assert result.texts == ["Nice", "Lyon", None, "Lyon"]
