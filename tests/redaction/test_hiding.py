"""What is hidden, given what the finders found."""

import random
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from batchner.annotator.finders import Candidates
from batchner.redaction.hiding import spans_to_hide
from batchner.redaction.styles import replaced, replacements
from batchner.text.characters import Characters
from batchner.text.spans import Spans
from tests.finders.test_merge import spans_of
from tests.random_text import random_texts


def redacted(*texts, rows=None, types=None, style="tag", key=b"key", **found):
    """`found` gives the stretches that a model found, or for O a term, at their first place."""
    whole, characters = "\0".join(texts), Characters.of(pa.array(texts))
    spans = spans_of(
        [
            (whole.index(value), whole.index(value) + len(value), label)
            for label, values in found.items()
            for value in values.split("|")
        ]
    )
    is_rule = spans.has_label(["O", "PHONE", "CARD"])
    candidates = Candidates([spans.picked(is_rule)], [spans.picked(~is_rule)], None, Counter())
    rows = np.array(rows or range(len(texts)))
    hidden = spans_to_hide(candidates, characters, rows, types)
    new = replacements(hidden, characters, style, key)
    results = replaced(characters, hidden, new, pa.array(texts).is_null()).to_pylist()
    return results if len(texts) > 1 else results[0]


def test_overlapping_spans_are_united_under_the_longest():
    assert redacted("to Ann Lee Harbour, now", PER="Ann Lee", LOC="Lee Harbour") == "to [LOC], now"


def test_a_models_span_grows_to_whole_words_and_sheds_punctuation():
    assert (
        redacted("Hi, Fridtjof! 张伟来了", private_person=", Frid|张伟") == "Hi, [PER]! [PER]来了"
    )


def test_organisations_stay_unless_they_are_asked_for():
    found = {"private_person": "Ann", "ORG": "Acme", "LOC": "Oslo"}
    assert redacted("Ann of Acme in Oslo", **found) == "[PER] of Acme in [LOC]"
    assert (
        redacted("Ann of Acme, 5 Oslo", types=["PER", "ORG"], **found) == "[PER] of [ORG], 5 Oslo"
    )


def test_an_allowed_term_shows_only_itself():
    assert redacted("Jordan is", LOC="Jordan", O="Jordan") == "Jordan is"
    assert redacted("Ann Jordan is", PER="Ann Jordan", O="Jordan") == "[PER] is"


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ("ZOE HART, hart's, Zoe\u0308", "[PER], [PER]'s, [PER]"),
        ("zoe_hart.pdf #ZoeHart2 %20Hart", "[PER].pdf #[PER]2 %20[PER]"),
        ("Hartley, zoetrope, chart", "Hartley, zoetrope, chart"),
        ("Will de Vos will de-ice Vos", "[PER] will de-ice [PER]"),
        ("4111-1111-1111-1111, 1111", "[CARD], 1111"),
    ],
)
def test_what_is_found_once_is_hidden_all_over_its_row(other, expected):
    first = "Zoë Hart, Will de Vos, 4111 1111 1111 1111"
    found = {"PER": "Zoë Hart|Will de Vos", "CARD": "4111 1111 1111 1111"}
    assert redacted(first, other, other, rows=[0, 0, 1], **found)[1:] == [expected, other]


@pytest.mark.parametrize(
    ("text", "found", "expected"),
    [
        (
            "at 12b Elm Grove, Flat 3\nLeeds LS6 2QT. Ring",
            {"LOC": "Elm Grove"},
            "at [ADDRESS]. Ring",
        ),
        ("in Kerkstraat 7 te 1017 Amsterdam", {"LOC": "Amsterdam"}, "in [ADDRESS]"),
        ("to PO Box 77, Nome AK 99762", {"LOC": "Nome"}, "to [ADDRESS]"),
        (
            "4 Elm St. Please call 112",
            {"private_address": "4 Elm St"},
            "[ADDRESS]. Please call 112",
        ),
        ("4 Elm St\nTel: 112", {"private_address": "Elm St"}, "[ADDRESS]\nTel: 112"),
        ("4 Elm St 020 7946 0958", {"LOC": "Elm", "PHONE": "020 7946 0958"}, "[ADDRESS] [PHONE]"),
        ("Order 552 left for Oslo on 3 May", {"LOC": "Oslo"}, "Order 552 left for [LOC] on 3 May"),
        ("to Ann Lee, 4 Elm St", {"PER": "Ann Lee", "LOC": "Elm"}, "to [PER], [ADDRESS]"),
        ("<i>4 Elm St</i><br>Leeds<br>LS1 4AP</p>", {"LOC": "Leeds"}, "<i>[ADDRESS]</p>"),
        ("<td>Hauptstraße</td><td>5</td>", {"LOC": "Hauptstraße"}, "<td>[ADDRESS]</td>"),
        ("Oslo and Bergen won 3 games", {"LOC": "Oslo|Bergen"}, "[LOC] and [LOC] won 3 games"),
    ],
)
def test_the_pieces_of_an_address_are_joined(text, found, expected):
    assert redacted(text, **found) == expected


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("Jos&eacute; and José", "Jos&eacute;", "[PER] and [PER]"),
        ("José, Jos%C3%A9 and Jos&#233;.", "José", "[PER], [PER] and [PER]."),
        (r"Nancy, C:\nancy, Hi\tNancy", "Nancy", r"[PER], C:\[PER], Hi\t[PER]"),
        ("Weiß, WEISS, weiss_1.pdf", "Weiß", "[PER], [PER], [PER]_1.pdf"),
        ("Søren Müller, soren, MUELLER", "Søren Müller", "[PER], [PER], [PER]"),
        ("Łukasz, lukasz_cv", "Łukasz", "[PER], [PER]_cv"),
        ("René, Ren=C3=A9, Re=\nne", "René", "[PER], [PER], [PER]"),
        ("김민수, 김민수가", "김민수", "[PER], [PER]가"),
    ],
)
def test_a_name_recurs_however_it_is_written(text, name, expected):
    assert redacted(text, PER=name) == expected


def test_the_words_of_a_name_recur_under_any_label_for_people():
    assert redacted("Ann Lee, or Lee", PERSON="Ann Lee") == "[PERSON], or [PERSON]"


def test_a_value_recurs_across_the_blocks_of_a_long_text(monkeypatch):
    monkeypatch.setattr("batchner.redaction.recurrence._BLOCK", 7)
    assert redacted("Fridtjof, é " * 20, PER="Fridtjof") == "[PER], é " * 20


def test_a_pseudonym_depends_on_the_value_and_the_key_alone():
    def token(value, label="PER", key=b"key"):
        return redacted(value, style="pseudonym", key=key, **{label: value})

    assert re.fullmatch(r"\[PER_[0-9a-f]{16}\]", token("Ann Lee"))
    assert token("Ann Lee") == token("ANN\n LEE", "private_person") != token("Ann Lea")
    assert token("Ann Lee") != token("Ann Lee", key=b"other")
    assert token("Ann Lee") == token("Ann&nbsp;<b>Lee") == token("Ann%20Lee")
    assert token("<ada>", "PHONE") != token("<bo>", "PHONE")
    assert token("+44 (0)20 7946", "PHONE") == token("0044 207946", "PHONE")
    assert token("4111 1111", "CARD") == token("4111-1111", "CARD")


@pytest.mark.parametrize("seed", range(10))
def test_a_mask_changes_the_hidden_characters_and_no_others(seed):
    pick, texts = random.Random(seed), [None, *random_texts(seed), ""]
    characters, expected, edges = Characters.of(pa.array(texts)), [], []
    for origin, text in zip(characters.text_offsets, texts, strict=False):
        cuts = sorted(pick.sample(range(len(text or "") + 1), min(4, len(text or "")) // 2 * 2))
        for start, end in zip(cuts[0::2], cuts[1::2], strict=True):
            text = text[:start] + "*" * (end - start) + text[end:]
            edges.append((origin + start, origin + end))
        expected.append(text)
    hidden = Spans.labelled("X", *np.array(edges).T)
    new = replacements(hidden, characters, "mask", b"")
    assert replaced(characters, hidden, new, pa.array(texts).is_null()).to_pylist() == expected


@pytest.mark.parametrize("texts", [("", ""), ("...", "\n")])
def test_texts_without_words(texts):
    assert redacted(*texts) == list(texts)
