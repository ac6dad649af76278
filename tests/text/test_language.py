import base64
import random

import numpy as np
import pyarrow as pa
import pytest

from batchner.text.language import (
    guess_languages,
    is_foreign_letter,
    languages_of,
    unread_of,
    unread_warning,
)

ENGLISH = "The minister said that the bridge would be opened again in the spring."
GERMAN = "Die Ministerin sagte, dass die Brücke im Frühjahr wieder geöffnet wird."
SWAHILI = (
    "Waziri alisema kuwa daraja litafunguliwa tena mwezi ujao baada ya ukarabati kukamilika. "
    "Wakazi wa eneo hilo wamekuwa wakitumia mitumbwi kuvuka mto tangu mvua kubwa iliponyesha. "
    "Serikali imeahidi kujenga barabara mpya."
)
STYLE = "<style>body { font-family: serif; background: white; margin: auto }</style>" * 200


@pytest.mark.parametrize(
    ("text", "language"),
    [
        (ENGLISH, "en"),
        (GERMAN, "de"),
        ("部长说，这座桥将在明年春天重新开放。", "zh"),
        ("大臣は、橋が来年の春に再び開通すると述べた。", "ja"),
        ("Министр сказал, что мост снова откроют весной.", "ru"),
        (f'<html>{STYLE}<p class="first paragraph of the story">{GERMAN}</p></html>', "de"),
        (f"@the_morning_show #breakingnews {GERMAN} https://example.org/read/the/story", "de"),
        (f"From: someone\nSubject: about the bridge\n\n{GERMAN * 20}\nSent from my phone", "de"),
        (f"\0{GERMAN}", "de"),
        (f"{ENGLISH}\n{base64.encodebytes(random.Random(0).randbytes(2000)).decode()}", "en"),
        ("".join(f"&#{ord(each)};" for each in "部长说，这座桥将在明年春天重新开放。"), "zh"),
        (GERMAN.upper(), "de"),
        ("Olusegun Adeyemi, Priya Raghunathan, Juha Makinen, Wei Zhang, " * 8, None),
        ("".join(f"{n},{7 * n},AB-{n}XQ\n" for n in range(60)), None),
        ("<td>1</td>" * 50, None),
        (SWAHILI, "und"),
        ("រដ្ឋមន្ត្រីបាននិយាយថា ស្ពាននឹងបើកឡើងវិញ", "und"),
        ("Danke, Anna!", None),
        ("4111 1111 1111 1111, 2024-01-31, +49 30 1234567 😀😀😀😀😀😀😀😀😀😀", None),
        ("<script>" * 10_000, None),
        ("", None),
        (None, None),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_language_is_told_from_the_prose(text, language):
    assert languages_of(pa.array([text], pa.string())).to_pylist() == [language]


def test_the_texts_of_a_row_are_judged_as_one():
    texts = pa.array(["Hello", None, GERMAN, "Danke", ENGLISH])
    told = languages_of(texts, np.array([3, 3, 3, 5, 6]))
    assert told.to_pylist() == ["de", "de", "de", None, "en"]
    assert len(languages_of(texts[:0], np.zeros(0, int))) == 0


def test_a_short_text_is_guessed_only_among_the_expected():
    texts = pa.array(["Vielen Dank für alles", "Thank you so much", "Giuseppe Verdi", "王明"])
    guesses = guess_languages(texts, None, ["en", "de"])
    german, english, italian, chinese = guesses.languages
    assert (german, english, italian in ("en", "de"), chinese) == ("de", "en", True, "")
    assert not guesses.is_told.any()


def test_a_doubt_between_two_foreign_languages_does_not_hide_a_row():
    texts = pa.array(["राहुल गांधी ने दिल्ली में भाषण दिया।"])
    assert guess_languages(texts, None, ["en"]).told[0].as_py() in ("hi", "mr")


def test_a_language_is_called_as_the_caller_calls_it():
    texts = pa.array(["Menteri mengatakan bahwa jembatan itu akan dibuka kembali tahun depan."])
    assert guess_languages(texts, None, ["id", "ms"]).told.to_pylist() == ["id"]


@pytest.mark.parametrize(
    ("languages", "foreign"),
    [(["en"], "王みиαहि"), (["ja", "ru"], "aéαहि"), (["sr", "hi", "el"], "王み")],
)
def test_letters_of_other_scripts(languages, foreign):
    text = "aé\u0301 1٣,。€😀王みиαहि\x03"
    is_foreign = is_foreign_letter(np.array(list(map(ord, text))), languages)
    assert "".join(np.array(list(text))[is_foreign]) == foreign


def test_the_warning():
    counts = {"tokens": 9, "unread:de": 2, "unread:zh": 1200, "unread:fr": 0, "without_model": 2}
    assert list(unread_of(counts).items()) == [("zh", 1200), ("de", 2)]
    assert unread_warning(counts) == (
        "No model given is known to read the language of 1,202 rows (1,200 zh, 2 de). "
        "2 rows went to no model at all. "
        "Give models by language: --model zh=MODEL --model other=MODEL."
    )
    assert "--model de=MODEL" in unread_warning({"unread:und": 3, "unread:de": 2})
    assert unread_warning({"tokens": 9}) is None
