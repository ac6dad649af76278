"""Models by language, and the rows that none is known to read."""

import functools
import pickle
import random
import shutil

import numpy as np
import pyarrow as pa
import pytest

from batchner import Annotator, UsageError
from batchner.options import Options
from batchner.text.characters import Characters
from tests.tiny_models import build_model

ENGLISH = "The minister said in London that the bridge would be opened again in the spring."
GERMAN = "Die Ministerin sagte in Köln, dass die Brücke im Frühjahr wieder geöffnet wird."
FRENCH = "Le ministre a déclaré à Lyon que le pont serait rouvert au printemps prochain."
CHINESE = "部长在北京说，这座桥将在明年春天重新开放。"


@pytest.fixture(scope="module")
def models(tiny_model):
    """Each is known by its only type."""
    return {name: tiny_model(labels=("O", f"B-{name}", f"I-{name}")) for name in "ABC"}


@pytest.fixture(scope="module")
def annotator(models):
    @functools.cache
    def load(*given, **options):
        named = [each[:-1] + models[each[-1]] for each in given]
        return Annotator(named, device="cpu", precision="fp32", **options)

    return load


def spans(found):
    return [row and [(e["start"], e["end"], e["label"]) for e in row] for row in found.to_pylist()]


def counts_of(annotator, *texts):
    return annotator.route(pa.array(texts, pa.string())).counts


@pytest.mark.parametrize("seed", range(3))
def test_each_row_gets_what_its_own_model_gives_alone(annotator, seed):
    model_of = {ENGLISH: "A", GERMAN: "B", FRENCH: "C", CHINESE: "C", None: "A", "": "A"}
    texts = random.Random(seed).choices(list(model_of), k=20)
    routed = annotator("en=A", "de=B", "other=C")
    for method in (Annotator.annotate, Annotator.words):
        expected = [spans(method(annotator(model_of[text]), [text]))[0] for text in texts]
        assert spans(method(routed, texts)) == expected
        assert any(expected)


@pytest.mark.parametrize(
    ("given", "text", "readers"),
    [
        (["en=A", "de=B"], FRENCH, ""),
        (["en=A", "de,fr=B"], FRENCH, "B"),
        (["de=A", "de=B", "other=C"], GERMAN, "AB"),
        (["A", "de=B"], GERMAN, "AB"),
        (["A", "de=B"], "Thank you so much", "A"),
        # Too short to tell: the closest, or else other, or else the first.
        (["en=A", "de=B", "other=C"], "Vielen Dank für alles", "B"),
        (["en=A", "de=B", "other=C"], "王明", "C"),
        (["de=A", "other=B"], "Thank you so much", "B"),
        (["en=A", "de=B"], "王明", "A"),
        # However long, a list of names or a table of figures is in no language.
        (["en=A"], "Giuseppe Verdi\nLucia Esposito\nFrancesca di Rimini\n" * 8, "A"),
        (["en=A"], "<tr><td>1</td><td>2</td></tr>" * 30, "A"),
    ],
)
def test_where_a_row_goes(annotator, given, text, readers):
    routed = annotator(*given)
    (reads,) = routed.route(pa.array([text])).readers
    assert "".join(np.array(routed.types)[reads]) == readers


def test_a_row_without_a_model_is_null_and_counted_once(annotator):
    routed = annotator("en=A", "de=B", patterns="EMAIL", words=True)
    chats = [["Hello", GERMAN], [f"{FRENCH} jo@example.org", "Merci"], [], ["Hello"], [ENGLISH]]
    table = routed(pa.table({"chat": chats}), "chat[]")
    assert table["language"].to_pylist() == ["de", "fr", None, None, "en"]
    assert table["entities"][1].as_py() == table["words"][1].as_py() == [None, None]
    assert {each["label"] for text in table["entities"][0].as_py() for each in text} == {"B"}

    shares = []
    texts, rows = pa.array([FRENCH, "Merci", GERMAN]), np.array([0, 0, 1])
    found = routed.annotate_buffer(texts, lambda _, share: shares.append(share), False, rows)
    assert (found.counts["unread:fr"], found.counts["without_model"]) == (1, 1)
    assert sum(shares) == pytest.approx(1)


def test_a_language_column_is_not_overwritten(annotator):
    table = pa.table({"text": [GERMAN], "Language": ["German"]})
    assert annotator("A")(table).column_names == ["text", "Language", "entities"]
    with pytest.raises(UsageError, match="'language' already"):
        annotator("de=A")(table)


def test_an_english_model_says_what_it_cannot_read(real_annotator):
    counts = counts_of(real_annotator, ENGLISH, GERMAN, CHINESE, CHINESE, "Danke!", None)
    assert counts == {"unread:de": 1, "unread:zh": 2}
    assert not counts_of(Annotator("none", patterns="all"), GERMAN)


@pytest.mark.parametrize(
    ("card", "unread"),
    [
        ("---\nlanguage: de\n---\n", "en no"),
        ("\ufeff---\r\nlanguage:\r\n- multilingual\r\n- de-CH\r\n- no\r\n---\r\n", "en"),
        ("---\nlanguage: [EN, nb]\n---\n", "de"),
        # The vocabulary decides.
        ("---\nlanguage: multilingual\n---\n", "de no"),
        ("---\nlanguage: [de\n---\n", "de no"),
        ("# language: de\n", "de no"),
    ],
)
def test_a_card_comes_before_the_vocabulary(models, tmp_path, card, unread):
    folder = shutil.copytree(models["A"], tmp_path / "model")
    (folder / "README.md").write_bytes(card.encode())
    norwegian = (
        "Statsråden sa at broen ikke blir åpnet igjen før etter påske, og ble møtt av sinne."
    )
    counts = counts_of(Annotator(folder), ENGLISH, GERMAN, norwegian)
    assert sorted(counts) == [f"unread:{code}" for code in unread.split()]


def test_a_vocabulary_shows_its_language(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.tiny_models.SAMPLE_TEXTS", [GERMAN] * 5)
    assert counts_of(Annotator(build_model(tmp_path)), ENGLISH, GERMAN) == {"unread:en": 1}


def test_a_model_is_taken_to_read_the_language_that_it_is_given_for(annotator):
    assert counts_of(annotator("de=A", "other=B"), GERMAN, ENGLISH, FRENCH) == {"unread:fr": 1}


def test_the_characters_that_no_model_reads(annotator):
    texts = pa.array([f"{ENGLISH} 王明 é", CHINESE, FRENCH])
    characters = Characters.of(texts)
    is_unread = annotator("en=A", "zh=B").route(texts).unread(characters)
    assert "".join(map(chr, characters.code_points[is_unread])) == f"王明{FRENCH}\x03"
    assert not Annotator("none", patterns="all").route(texts).unread(characters).any()


def test_a_copy_keeps_the_languages(annotator):
    routed, texts = annotator("en=A", "de=B"), [GERMAN, ENGLISH, FRENCH]
    assert pickle.loads(pickle.dumps(routed)).annotate(texts) == routed.annotate(texts)


def test_one_spelling_for_models_by_language(tmp_path, monkeypatch):
    options = Options(["NL=b", "a", "de=b", "other=c"])
    assert (options.models, options.languages) == (("b", "a", "c"), ("de,nl", "", "other"))
    assert Options({"de,nl": "b"}) == Options("nl,de=b") == options.each_model()[0]
    assert Options(["de=a", "a"]) == Options("a")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lr=3").mkdir()
    assert Options("lr=3").models == ("lr=3",)


def test_a_folder_under_two_spellings_is_one_model(models):
    folder = models["A"]
    assert Annotator([folder, f"{folder}/."]).options.models == (folder,)
    assert Options([f"en={folder}", f"de={folder}/"]) == Options(f"de, en={folder}")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("sw=a", "other=MODEL"),
        ("ger=a", "da de el"),
        ("german=a", "two letters"),
        ("pt-BR=a", "two letters"),
        ("de=", "no model"),
        ("de=none", "no model"),
    ],
)
def test_a_slip_shows_before_a_model_is_loaded(model, message):
    with pytest.raises(UsageError, match=message):
        Annotator(model)
