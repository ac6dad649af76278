import re

import pyarrow as pa
import pytest

from batchner import Redactor, UsageError
from tests.redaction.redacting import ScriptedModel, redacted, redactor


def test_a_pseudonym_depends_on_the_value_and_the_key_alone():
    def token(value, label="PER", key=b"key"):
        return redacted(value, "pseudonym", key, **{label: "[^\x03]+"})

    assert re.fullmatch(r"\[PER_[0-9a-f]{16}\]", token("Ann Lee"))
    assert token("Ann Lee") == token("ANN  LEE", "private_person") != token("Ann Lea")
    assert token("Ann Lee") != token("Ann Lee", key=b"other")
    assert token("Ann\nLee") == f"{token('Ann Lee')}\n{token('Ann Lee')}"
    assert token("+44 (0)20 7946 0958", "PHONE") == token("0044 20 79460958", "PHONE")
    assert token("4111 1111", "CARD") == token("4111-1111", "CARD")


def test_pseudonyms_are_those_of_the_last_release(monkeypatch):
    monkeypatch.setenv("BATCHNER_KEY", "correct-horse-battery")
    texts = ["Zoë  Hart, ZQ@example.org, +44 (0)20 7946 0958"]
    result = Redactor("none", style="pseudonym", pattern=r"PER=Zoë +Hart").redact(texts)
    assert result.to_pylist() == [
        "[PER_d02edbd686e58a93], [EMAIL_a8bc4b343338eefe], [PHONE_0ebabddf2759e5bf]"
    ]


@pytest.mark.parametrize(
    "secret", ["1", "hunter2", "ab" * 20, "replace-this-with-a-long-random-secret"]
)
@pytest.mark.parametrize("style", ["pseudonym", "surrogate"])
def test_a_weak_secret_is_refused(monkeypatch, secret, style):
    monkeypatch.setenv("BATCHNER_KEY", secret)
    with pytest.raises(UsageError, match=r"easy to guess.*--overwrite"):
        Redactor("none", style=style)
    assert Redactor("none", style="tag").redact(["zq@example.org"]).to_pylist() == ["[EMAIL]"]


def test_numbers_count_each_type_in_each_row_and_follow_a_person():
    model = ScriptedModel({"PER": "Marta Kowalski|Piotr Nowak"})
    table = pa.table(
        {
            "a": ["Marta wrote to a@example.org and b@example.org", "b@example.org"],
            "b": ["Piotr Nowak, Dr. Marta Kowalski, marta_kowalski, A@example.org, Nowak", None],
        }
    )
    assert redactor(model, "numbered")(table, ["a", "b"]).to_pydict() == {
        "a": ["[PER_1] wrote to [EMAIL_1] and [EMAIL_2]", "[EMAIL_1]"],
        "b": ["[PER_2], [PER_1], [PER_1], [EMAIL_1], [PER_2]", None],
    }


@pytest.mark.parametrize("key", [None, b"key"])
def test_a_person_keeps_one_stand_in_word_by_word(key):
    text = "Dr. Marta Kowalski. MARTA's file is marta_kowalski; ask <b>Piotr</b> Kowalski"
    result = redacted(text, "surrogate", key, PER="Marta Kowalski|Piotr Kowalski")
    first, last, other = re.fullmatch(r"Dr\. (\w+) (\w+)\. .*<b>(\w+)</b>.*", result).groups()
    assert result == (
        f"Dr. {first} {last}. {first.upper()}'s file is {first.lower()}_{last.lower()}; "
        f"ask <b>{other}</b> {last}"
    )
    assert len({first, last, other, "Marta", "Kowalski", "Piotr"}) == 6


def test_stand_ins_hold_across_rows_only_with_the_secret():
    def stand_ins(key):
        texts = [f"Marta Kowalski, row {number}" for number in range(5)]
        return {redacted(text, "surrogate", key, PER="Marta Kowalski")[:-7] for text in texts}

    assert len(stand_ins(b"key")) == 1
    assert stand_ins(b"key") != stand_ins(b"other")
    assert len(stand_ins(None)) == 5
    assert stand_ins(None) == stand_ins(None)


def test_rows_of_one_shape_get_different_people_and_a_title_may_be_a_surname():
    surrogate = Redactor("none", style="surrogate", pattern=r"PER=Herr \w+")
    results = surrogate.redact(["Herr Lee", "Herr Lee", "Herr Herr"]).to_pylist()
    assert len(set(results)) == 3
    assert [each.count("Herr") for each in results] == [1, 1, 1]


def test_without_the_secret_a_stand_in_gives_no_clue_to_the_name():
    assert redacted("Ask Marta", "surrogate", PER="Marta") == redacted(
        "Ask Susan", "surrogate", PER="Susan"
    )


@pytest.mark.parametrize("style_key", [None, "correct-horse-battery"])
def test_a_stand_in_never_equals_what_it_hides(monkeypatch, style_key):
    monkeypatch.setenv("BATCHNER_KEY", style_key or "")
    texts = [
        f"{letter} {number}" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ" for number in range(10)
    ]
    patterns = {"PER": "[A-Z]", "ACCOUNT": r"\d"}
    results = Redactor("none", style="surrogate", pattern=patterns).redact(texts).to_pylist()
    for text, result in zip(texts, results, strict=True):
        assert re.fullmatch(rf"(?!{text[0]})[A-Z] (?!{text[2]})\d", result)


def test_other_types_get_a_value_of_their_kind_or_else_their_numbered_tag():
    text = "zq@example.org, +44 20 7946 0958, MRN QX-4471, born 4 June 1971, pin 7305"
    shape = r"\w+@example\.\w+, \d{3}-555-01\d\d, MRN [A-Z]{2}-\d{4}, born \d+ \w+ \d{4}, "
    assert re.fullmatch(shape + r"pin \[SECRET_1\]", redacted(text, "surrogate"))
