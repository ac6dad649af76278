import pytest

from batchner import Redactor, UsageError
from batchner.redaction.cues import cues_of

ROWS = cues_of(()).searches
OWN = """
[[cue]]
type = "BOOKING"
after = ["booking reference", "PNR"]
value = '[A-Z0-9]{6}'
examples = ["PNR: «K7Q2ZD»", "the booking reference is missing"]
"""


def redacted(text, **options):
    return Redactor("none", **options).redact([text])[0].as_py()


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.cue.type)
def test_each_row_finds_just_what_its_examples_mark(row):
    assert any("«" in example for example in row.cue.examples)
    assert list(row.failed_examples()) == []


@pytest.mark.parametrize(
    "cue", ["date of birth: ", "dateOfBirth=", '"DATE_OF_BIRTH": "', "D.O.B. "]
)
def test_a_cue_counts_however_it_is_spelt(cue):
    assert redacted(f"{cue}1980-02-03") == f"{cue}[DATE]"


def test_a_cue_is_a_whole_word():
    assert redacted("spin 7305, pins 7306") == "spin 7305, pins 7306"


def test_a_long_key_is_hidden_to_its_end():
    assert redacted(f"Bearer {'a1' * 900} sent") == "Bearer [SECRET] sent"
    pem = "-----BEGIN RSA PRIVATE KEY-----\n{}-----END RSA PRIVATE KEY-----"
    assert redacted(pem.format(f"{'Qk+7' * 16}\n" * 25)) == pem.format("[SECRET]\n" * 25)


def test_a_cue_may_say_that_something_is_no_identifier():
    assert redacted("version 10.2.1.7 on 10.2.1.8") == "version 10.2.1.7 on [IP]"


def test_a_value_does_not_reach_into_the_next_text():
    texts = ["password:", "heron7", "my pin", "7305", "the number", "4 0 4 5 5"]
    assert Redactor("none").redact(texts).to_pylist() == texts


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_a_user_adds_rows(tmp_path, start):
    (path := tmp_path / "cues.toml").write_text(start + OWN, "utf-8", newline="\r\n")
    text = "bookingReference=K7Q2ZD, cvv 284"
    assert redacted(text, cues=path) == "bookingReference=[BOOKING], cvv [SECRET]"
    assert redacted(text, cues=[path], types="BOOKING") == "bookingReference=[BOOKING], cvv 284"


def test_a_users_row_needs_no_cue_and_stays_in_its_text(tmp_path):
    rows = ['type = "A"\nvalue = "EMP-[A-Z]+"', 'type = "B"\nafter = ["ref"]\nvalue = "[^,]+"']
    (path := tmp_path / "cues.toml").write_text("".join(f"[[cue]]\n{row}\n" for row in rows))
    results = Redactor("none", cues=path).redact(["ref x", "other, EMP-AB"])
    assert results.to_pylist() == ["ref [B]", "other, [A]"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[[cue]]", "[[cue", "cannot be read.*line 2"),
        ("after", "afterwards", "unknown field `afterwards`"),
        ("{6}", "(", "number 1: Its value or gap is no regular expression"),
        ("{6}", "{kode}", "no shape 'kode'. Choose from"),
        ("{6}", "{5}", "In example number 1"),
        ('"PNR"]', '"#"]', "needs a letter"),
        ('"BOOKING"', '"A]B"', "one word"),
        ("value =", 'near = ["x"]\nvalue =', "only one of"),
        ("value =", 'check = ["xx.yy"]\nvalue =', "python-stdnum"),
    ],
)
def test_a_faulty_row_is_refused_with_its_place(tmp_path, old, new, message):
    (path := tmp_path / "cues.toml").write_text(OWN.replace(old, new), "utf-8")
    with pytest.raises(UsageError, match=f"cues.toml.*{message}"):
        Redactor("none", cues=path)
