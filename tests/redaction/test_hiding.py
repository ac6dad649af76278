"""What is hidden, given what a model found."""

import pyarrow as pa
import pytest

from batchner import UsageError
from tests.redaction.redacting import ScriptedModel, redacted, redactor


def test_overlapping_spans_are_united_under_the_longest():
    assert redacted("to Ann Lee Harbour, now", PER="Ann Lee", LOC="Lee Harbour") == "to [LOC], now"


def test_a_models_span_grows_to_whole_words_and_sheds_punctuation():
    assert redacted("Hi, Fridtjof! Bye", private_person=", Frid") == "Hi, [PER]! Bye"


def test_a_model_takes_neither_a_caption_nor_what_a_pattern_has_found():
    assert redacted("see MRN: 4471", account_number="MRN: 4471") == "see MRN: [ACCOUNT]"
    assert redacted("Ann ann@example.org", PER="Ann.*org") == "[PER] [EMAIL]"


def test_organisations_stay_unless_they_are_asked_for():
    found = {"private_person": "Ann", "ORG": "Acme", "LOC": "Oslo"}
    assert redacted("Ann of Acme in Oslo", **found) == "[PER] of Acme in [LOC]"
    assert (
        redacted("Ann of Acme, 5 Oslo", types=("PER", "ORG"), **found) == "[PER] of [ORG], 5 Oslo"
    )


@pytest.mark.parametrize("name", ["ADDRESS", "private_address"])
def test_a_type_is_chosen_by_either_of_its_names(name):
    found = {"private_person": "Ann", "private_address": "Elmhof"}
    assert redacted("Ann, at Elmhof", types=(name,), **found) == "Ann, at [ADDRESS]"
    with pytest.raises(UsageError, match=r"names ADRESS.*Choose from ACCOUNT, ADDRESS"):
        redacted("Ann", types=("ADRESS",), **found)


def test_an_allowed_term_shows_only_itself():
    def allowing_jordan(text, **found):
        return redactor(ScriptedModel(found), pattern="O=Jordan").redact([text])[0].as_py()

    assert allowing_jordan("Jordan is", LOC="Jordan") == "Jordan is"
    assert allowing_jordan("Ann Jordan is", PER="Ann Jordan") == "[PER] is"


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ("ZOE HART, hart's, Zoe\u0308", "[PER], [PER]'s, [PER]"),
        ("zoe_hart.pdf #ZoeHart2 %20Hart", "[PER].pdf #[PER]2 %20[PER]"),
        ("Hartley, zoetrope, chart", "Hartley, zoetrope, chart"),
        ("Will de Vos will de-ice Vos", "[PER] will de-ice [PER]"),
        ("A stone for Stone: stone_1.pdf, @stone", "A stone for [PER]: [PER]_1.pdf, @[PER]"),
        ("7711-4402, 4402", "[ACCOUNT], 4402"),
    ],
)
def test_what_is_found_once_is_hidden_all_over_its_row(other, expected):
    first = "Zoë Hart, Will de Vos, Ida Stone, 7711 4402"
    model = ScriptedModel({"PER": "Zoë Hart|Will de Vos|Ida Stone", "ACCOUNT": "7711 4402"})
    table = redactor(model)(pa.table({"a": [first, None], "b": [other, other]}), ["a", "b"])
    assert table["b"].to_pylist() == [expected, other]


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("Jos&eacute; and José", "José", "[PER] and [PER]"),
        ("José, Jos%C3%A9 and Jos&#233;.", "José", "[PER], [PER] and [PER]."),
        (r"Nancy, C:\nancy and Hi\tNancy", "Nancy", r"[PER], C:\[PER] and Hi\t[PER]"),
        ("Weiß, WEISS, weiss_1.pdf", "Weiß", "[PER], [PER], [PER]_1.pdf"),
        ("Søren Müller, soren, MUELLER", "Søren Müller", "[PER], [PER], [PER]"),
        ("Łukasz, lukasz_cv", "Łukasz", "[PER], [PER]_cv"),
        ("René, Ren=C3=A9, Re=\nne", "René", "[PER], [PER], [PER]=\n[PER]"),
    ],
)
def test_a_name_recurs_however_it_is_written(text, name, expected):
    assert redacted(text, PER=name) == expected


def test_a_name_recurs_before_a_korean_particle():
    assert redacted("김민수, 김민수가", types=("EMAIL",), PER="") == "김민수, 김민수가"
    model = ScriptedModel({"PER": "김민수"})
    model.reach = type(model.reach)((), frozenset({"ko"}))
    assert redactor(model).redact(["김민수, 김민수가"]).to_pylist() == ["[PER], [PER]가"]


def test_the_words_of_a_name_recur_under_any_label_for_people():
    assert redacted("Ann Lee, or Lee", PERSON="Ann Lee") == "[PERSON], or [PERSON]"


def test_a_value_recurs_across_the_blocks_of_a_long_text(monkeypatch):
    monkeypatch.setattr("batchner.redaction.recurrence._BLOCK", 7)
    assert redacted("Fridtjof, é " * 20, PER="Fridtjof") == "[PER], é " * 20


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("It is a painter.", "is a painter", "It is a painter."),
        ("Thanks, mark", "mark", "Thanks, [PER]"),
        ("Ask mr stone", "mr stone", "Ask [PER]"),
        ("ask stone", "stone", "ask [PER]"),
    ],
)
def test_ordinary_words_are_no_name_where_names_have_capitals(text, name, expected):
    assert redacted(text, PER=name) == expected


@pytest.mark.parametrize(
    ("text", "found", "expected"),
    [
        ("at 12b Elm Grove, Flat 3\nLeeds LS6 2QT. Ring", {}, "at [ADDRESS]\n[ADDRESS]. Ring"),
        ("in Kerkstraat 7 te 1017 Amsterdam", {"LOC": "Amsterdam"}, "in [ADDRESS]"),
        ("to PO Box 77, Nome AK 99762", {"LOC": "Nome"}, "to [ADDRESS]"),
        ("4 Elm St. Please call 112", {}, "[ADDRESS]. Please call 112"),
        ("4 Elm St\nTel: 112", {"private_address": "Elm St"}, "[ADDRESS]\nTel: 112"),
        ("4 Elm St, 020 7946 0958", {"LOC": "Elm"}, "[ADDRESS], [PHONE]"),
        ("Order 552 left for Oslo on 3 May", {"LOC": "Oslo"}, "Order 552 left for [LOC] on 3 May"),
        ("to Ann Lee, 4 Elm St", {"PER": "Ann Lee", "LOC": "Elm"}, "to [PER], [ADDRESS]"),
        ("<i>4 Elm St</i><br>LS1 4AP</p>", {}, "<i>[ADDRESS]</i><br>[ADDRESS]</p>"),
        ("<td>4 Elm St</td><td>5</td>", {}, "<td>[ADDRESS]</td><td>5</td>"),
        ("4 Elm St,12\n5 Oak St,13", {}, "[ADDRESS],12\n[ADDRESS],13"),
        ("Oslo and Bergen won 3 games", {"LOC": "Oslo|Bergen"}, "[LOC] and [LOC] won 3 games"),
    ],
)
def test_the_pieces_of_an_address_are_joined(text, found, expected):
    assert redacted(text, **found) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ask Вера и Олег, please", "Ask [UNREAD], please"),
        ("请打13812345678 or 王", "[UNREAD]13812345678 or [UNREAD]"),
        ('{"to": "\\u738b\\u82b3", "n": "Νίκος"}', '{"to": "[UNREAD]", "n": "[UNREAD]"}'),
        ("生于1990年3月7日, IL-1β, IL-1α", "[UNREAD], IL-1β, IL-1α"),
        ("TNF-α rose by 5 μg, as did Ω", "TNF-α rose by 5 μg, as did Ω"),
    ],
)
def test_words_in_a_script_that_no_model_reads_are_hidden(text, expected):
    assert redacted(text, PER="") == expected
    assert redacted(text, types=("PER",), PER="") == expected


def test_a_row_that_no_model_is_given_for_is_hidden():
    german = "Der Zug nach Hamburg kommt heute leider eine halbe Stunde später an."
    english = "The train to the coast is running half an hour late again this morning."
    results = redactor(ScriptedModel({"PER": ""}, given=("en",))).redact([german, english])
    assert results.to_pylist() == ["[UNREAD].", english]


def test_a_model_leans_against_every_tag_that_would_let_a_word_stay():
    tagger = ScriptedModel({"PER": "", "LOC": "", "ORG": ""})
    redactor(tagger, caution=8).redact(["Hello"])
    redactor(tagger, types=("PER",)).redact(["Hello"])
    assert tagger.leanings == [{"O": 2, "ORG": 2}, {"O": 1, "LOC": 1, "ORG": 1}]
    privacy_filter = ScriptedModel({"private_person": "", "secret": ""})
    redactor(privacy_filter).redact(["Hello"])
    assert privacy_filter.leanings == [{"O": 4}]


def test_a_model_is_spared_long_runs_of_ordinary_words_unless_caution_is_raised():
    prose = "and then the parcel came back to the shop once more " * 10
    text = f"{prose}so ask Ingrid about it {prose}or mark"
    model = ScriptedModel({"PER": "Ingrid|mark"})
    expected = text.replace("Ingrid", "[PER]").replace("mark", "[PER]")
    assert redactor(model).redact([text, prose[:400]]).to_pylist() == [expected, prose[:400]]
    skimmed = "once more so ask Ingrid about it and then shop once more or mark"
    assert model.read == [skimmed, prose[:400]]
    redactor(model, caution=5).redact([text])
    assert model.read[-1] == text


def test_a_model_reads_a_repeated_attribute_once_and_it_is_hidden_everywhere():
    model = ScriptedModel({"PER": "Ingrid"})
    assert redactor(model).redact(['<b title="Ingrid">x</b>' * 3])[0].as_py() == (
        '<b title="[PER]">x</b>' * 3
    )
    assert "".join(model.read).count("Ingrid") == 1


@pytest.mark.parametrize("text", ["", "...", "\n", "\u200b", "<b>", "{}", "\x03"])
@pytest.mark.parametrize("style", ["tag", "mask", "numbered", "surrogate"])
def test_texts_without_words(text, style):
    assert redacted(text, style, PER="") == text
