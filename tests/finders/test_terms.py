import gzip
import random
import re
import unicodedata

import pytest

from batchner import UsageError
from batchner.finders.terms import finder
from tests.finders.finding import found, rules, write_terms


@pytest.mark.parametrize(
    ("term", "text", "expected"),
    [
        ("Acme", "Acme, Acmes, MyAcme, Acme2 and (Acme)", ["Acme", "Acme"]),
        ("Acme", "ACME, acme, Acme's, Acme-made", ["Acme", "Acme"]),
        ("acme", "ACME, acme, AcMe", ["ACME", "acme", "AcMe"]),
        ("iPhone 15", "iphone 15, iPhone 150, iPhone 15.", ["iPhone 15"]),
        ("straße", "İİ ßß ﬁ STRASSE und Straße", ["STRASSE", "Straße"]),
        ("istanbul", "İSTANBUL, İstanbul", ["İSTANBUL", "İstanbul"]),
        ("οδός", "ΟΔΌΣ", ["ΟΔΌΣ"]),
        ("Café", "😀 Cafe\u0301, Cafe, Café", ["Cafe\u0301", "Café"]),
        ("Cafe", "Cafe\u0301, Café", []),
        (
            "New York",
            "New\r\n  York, New\u00a0York, New\n\nYork",
            ["New\r\n  York", "New\u00a0York"],
        ),
        (" New   York\u200b", "in New York", ["New York"]),
        ("O'Brien", "O’Brien and O'Brien", ["O’Brien", "O'Brien"]),
        ("L’Oréal", "L'Oréal", ["L'Oréal"]),
        ("Copenhagen", "Copen\u00adhagen\u200e.", ["Copen\u00adhagen"]),
        ("A & B", "<p id='A & B'>A &amp; <b>B</b></p>", ["A &amp; <b>B"]),
        ("Rolls-Royce", "Rolls-\nRoyce, Rolls Royce", ["Rolls-\nRoyce"]),
        ("anti-viral", "anti-\nviral, anti- \r\nviral", ["anti-\nviral", "anti- \r\nviral"]),
        ("COVID-19", "COVID-\n19", ["COVID-\n19"]),
        ("aspirin", "> ASPI-\n> RIN, aspi\u00ad\nrin", ["ASPI-\n> RIN", "aspi\u00ad\nrin"]),
        ("Acme", "Acme-\nbased, www.Acme.org [a](/Acme)", ["Acme", "Acme"]),
        ("New York", "*New* York, [New](a) York, New\n>\n> York", ["New* York", "New](a) York"]),
        ("a_b & c", "a\\_b \\& c", ["a\\_b \\& c"]),
        ("Acme® Pro", "Acme Pro, Acme™ Pro", ["Acme Pro", "Acme™ Pro"]),
        ("C", "C++, C++11, C#, C&A, B&C, Ctrl+C, C+D, C & D", ["C", "C", "C"]),
        ("at&t", "AT&T", ["AT&T"]),
        ("Don", "Don't ask Don's friend", ["Don"]),
        ("C++", "C++, C++11, C", ["C++"]),
        (".NET", "ASP.NET and .NET", [".NET"]),
        ("北京", "我在北京工作，北\n京", ["北京", "北\n京"]),
        ("NTT", "日本のＮＴＴとNTTドコモ", ["ＮＴＴ", "NTT"]),
        ("トヨタ", "ﾄﾖﾀとトヨダとToyotaトヨタ", ["ﾄﾖﾀ", "トヨタ"]),
        ("กรุงเทพ", "ไปกรุงเทพมหานคร", ["กรุงเทพ"]),
        ("मोद", "मोदी", []),
    ],
)
def test_what_a_term_matches(tmp_path, term, text, expected):
    assert found(rules(terms=write_terms(tmp_path, (term, "X"))), text) == expected


def test_a_term_never_runs_from_one_text_into_the_next(tmp_path):
    annotator = rules(terms=write_terms(tmp_path, ("New York", "LOC")))
    assert annotator.annotate(["New", "York", None, "New ", " York"]).flatten().to_pylist() == []


def test_the_longer_term_wins_and_then_the_one_with_capitals(tmp_path):
    rows = [("apple", "FRUIT"), ("Apple", "ORG"), ("New York", "LOC"), ("York Times Co", "ORG")]
    annotator = rules(terms=write_terms(tmp_path, *rows))
    assert found(annotator, "Apple apple New York Times Co", "label") == ["ORG", "FRUIT", "ORG"]


@pytest.mark.parametrize("seed", range(5))
def test_equals_a_plain_search_across_every_stretch(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(finder, "_STRETCH", 50)
    monkeypatch.setattr(finder, "_SLACK", 8)
    words = ["éa", "Éa", "b", "B", "éab", "😀"]
    text = "".join(random.Random(seed).choices([*words, " ", " ", " ", ", "], k=2000))
    annotator = rules(terms=write_terms(tmp_path, ("éa b", "X"), ("Éab", "X")))
    expected = [match.span() for match in re.finditer(r"\b(?:(?i:éa +b)|Éab)\b", text)]
    assert expected
    assert found(annotator, text, "start", "end") == expected
    assert len(found(annotator, unicodedata.normalize("NFD", text))) == len(expected)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffTerm;Label\r\nAcme, Inc.;ORG\r\n;\r\n",
        'label, term, notes\nORG , "Acme, Inc.", ours\n\n',
        "term\tlabel\tname\nAcme, Inc.\tORG\t\n",
        'term,label,name\n"Acme, Inc.",ORG\n',
    ],
)
def test_lists_as_people_save_them(tmp_path, content):
    (tmp_path / "list.csv.gz").write_bytes(gzip.compress(content.encode()))
    annotator = rules(terms=tmp_path / "list.csv.gz", names=True)
    assert found(annotator, "at Acme, Inc. now", "name", "label") == [("Acme, Inc.", "ORG")]


def test_of_two_rows_for_one_term_the_first_counts(tmp_path, caplog):
    annotator = rules(terms=write_terms(tmp_path, ("Paris", "LOC"), ("Paris", "PER")))
    assert found(annotator, "Paris", "label") == ["LOC"]
    assert "line 3" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Acme,ORG\nBeta,ORG\n", "must name the columns"),
        (b"term,label\n", "No terms"),
        (b"term,label\nAcme,ORG\nBeta,\n", "Line 3 has no label"),
        (b"term,label\n ,ORG\n", "Line 2 has no term"),
        (b"term,label\nAcme, Inc.,ORG\n", "Line 2.*quotes"),
        (b"term,label,name\nBig Blue, org,IBM\nSmith, John, PER\n", "Line 3.*quotes"),
        (b"term,label\nCaf\xe9,ORG\n", "Save it as UTF-8"),
    ],
)
def test_a_broken_list_is_refused(tmp_path, content, message):
    (tmp_path / "terms.csv").write_bytes(content)
    with pytest.raises(UsageError, match=f"terms.csv.*{message}"):
        rules(terms=tmp_path / "terms.csv")


def test_a_missing_list_is_refused(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        rules(terms=tmp_path / "terms.csv")


def test_markup_in_one_text_hides_nothing_in_another(tmp_path):
    annotator = rules(terms=write_terms(tmp_path, ("Acme", "ORG")))
    assert len(annotator.annotate(["<p>Hello</p>", "<script> fails Acme"]).flatten()) == 1


def test_a_long_script_holds_no_term(tmp_path, monkeypatch):
    monkeypatch.setattr("batchner.finders.terms.finder._STRETCH", 64)
    monkeypatch.setattr("batchner.finders.terms.finder._SLACK", 16)
    page = f"<p>Acme</p><script>{'run(Acme); ' * 50}</script>Acme"
    annotator = rules(terms=write_terms(tmp_path, ("Acme", "ORG")))
    assert found(annotator, page, "start") == [3, len(page) - 4]


def test_a_korean_particle_may_follow_a_term(tmp_path):
    annotator = rules(terms=write_terms(tmp_path, ("서울", "LOC"), ("LG", "ORG")))
    assert found(annotator, "서울에서 LG는 서울") == ["서울", "LG", "서울"]
    assert found(annotator, "서울대학교 동서울") == []
