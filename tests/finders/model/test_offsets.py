"""Properties that hold for any weights, under WordPiece, byte BPE and Unigram."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pytest

from batchner import Annotator
from batchner.model.checkpoint import load_checkpoint, load_stock_tokenizer
from batchner.text.characters import Characters
from batchner.text.words import find_words
from tests.random_text import random_markup, random_texts

TOKENIZER_FAMILIES = ["bert", "roberta", "xlm-roberta"]


@pytest.mark.parametrize("family", TOKENIZER_FAMILIES)
@pytest.mark.parametrize("aggregation", ["first", "average", "max", "token"])
@pytest.mark.parametrize("reading", ["words", "raw"])
def test_spans_are_clean_slices_of_the_text(tiny_model, family, aggregation, reading):
    annotator = Annotator(tiny_model(family), reading=reading, aggregation=aggregation, window=24)
    seed = f"{family} {aggregation} {reading}"
    texts = random_texts(seed, count=20) + random_markup(seed, count=20)
    for column in (annotator.annotate(texts), annotator.words(texts)):
        assert len(column.flatten()) > 100
        for text, spans in zip(texts, column.to_pylist(), strict=True):
            position = 0
            for span in spans:
                assert position <= span["start"] < span["end"]
                position = span["end"]
                assert text[span["start"] : position] == span["text"] == span["text"].strip()
                assert not unicodedata.combining(span["text"][0])
                assert not unicodedata.combining(text[position : position + 1] or " ")
                assert 0 < span["score"] <= 1


@pytest.mark.parametrize("family", [*TOKENIZER_FAMILIES, "deberta-v2"])
def test_a_text_gets_the_same_spans_alone_and_among_others(tiny_model, family):
    annotator = Annotator(tiny_model(family), precision="fp32", window=32)
    texts = random_texts(1, count=15) + random_markup(1, count=15)

    def places(texts):
        rows = annotator.annotate(texts).to_pylist()
        return [[(span["start"], span["end"], span["label"]) for span in row] for row in rows]

    assert places(texts) == [places([text])[0] for text in texts]


def token_ids(folder, text):
    characters = Characters.of(pa.array([text]))
    return (
        load_checkpoint(folder).tokenizer.by_word(characters, find_words(characters)).ids.tolist()
    )


@pytest.mark.parametrize("family", TOKENIZER_FAMILIES)
def test_plain_words_get_the_tokenizers_own_ids_whatever_the_white_space(tiny_model, family):
    stock = load_stock_tokenizer(tiny_model(family))
    expected = stock("Scott met Scott in Tasmania", add_special_tokens=False).input_ids
    assert token_ids(tiny_model(family), " Scott\nmet  Scott\u00a0in\tTasmania ") == expected


@pytest.mark.parametrize("family", TOKENIZER_FAMILIES)
def test_the_raw_reading_gives_exactly_the_tokenizers_own_ids(tiny_model, family):
    stock = load_stock_tokenizer(tiny_model(family))
    texts = random_texts(2) + random_markup(2)
    expected = stock(texts, add_special_tokens=False, split_special_tokens=True).input_ids
    tagger = Annotator(tiny_model(family), reading="raw").models[0]
    tokens = tagger.preprocessor(Characters.of(pa.array(texts))).tokens
    assert [ids.tolist() for ids in np.split(tokens.ids, tokens.text_offsets[1:-1])] == expected


@pytest.mark.parametrize("family", TOKENIZER_FAMILIES)
@pytest.mark.parametrize("labels", [("O", "B-X", "I-X"), ("O", "B-X", "I-X", "E-X", "S-X")])
@pytest.mark.parametrize("reading", ["words", "raw"])
def test_no_entity_crosses_a_break_or_is_only_punctuation(tiny_model, family, labels, reading):
    annotator = Annotator(tiny_model(family, labels=labels), reading=reading)
    seed = f"{family} {labels} {reading}"
    texts = random_texts(seed, count=25) + random_markup(seed, count=25)
    rows = zip(texts, annotator.annotate(texts).to_pylist(), strict=True)
    entities = [(text, span["text"]) for text, spans in rows for span in spans]
    assert len(entities) > 100
    for text, entity in entities:
        # In HTML, a line end with its indentation is only a space.
        shown = re.sub(r"[^\S\n]*\n[^\S\n]*", "\n", entity) if "<" in text else entity
        assert "<" in entity or not re.search(r"\t|\n *\n", shown)
        assert any(character.isalnum() for character in entity)


@pytest.mark.parametrize("family", TOKENIZER_FAMILIES)
def test_special_tokens_in_a_text_are_text(tiny_model, family):
    stock = load_stock_tokenizer(tiny_model(family))
    special = set(stock.all_special_ids) - {stock.unk_token_id}
    assert not special & set(token_ids(tiny_model(family), " ".join(stock.all_special_tokens)))


@pytest.mark.parametrize("family", TOKENIZER_FAMILIES)
def test_a_word_longer_than_many_windows_stays_one_word(tiny_model, family):
    (words,) = (
        Annotator(tiny_model(family), aggregation="first")
        .words(["in " + "ab" * 20_000 + " now"])
        .to_pylist()
    )
    assert [(word["start"], word["end"]) for word in words] == [
        (0, 2),
        (3, 40_003),
        (40_004, 40_007),
    ]


@pytest.mark.parametrize("family", TOKENIZER_FAMILIES)
@pytest.mark.parametrize("labels", [("B-X", "I-X"), ("B-X", "I-X", "E-X", "S-X")])
def test_without_spaces_each_character_is_a_word_and_the_tags_spell_the_entities(
    tiny_model, family, labels
):
    annotator = Annotator(tiny_model(family, labels=labels), aggregation="first", clean=False)
    text = "北京 กรุงเทพ。タワー"
    (words,), (entities,) = (f([text]).to_pylist() for f in (annotator.words, annotator.annotate))
    assert "|".join(word["text"] for word in words) == "北|京|ก|รุ|ง|เ|ท|พ|。|タ|ワ|ー"
    assert [w["start"] for w in words if w["label"][0] in "BS"] == [e["start"] for e in entities]
    if "E-X" in labels:
        assert [w["end"] for w in words if w["label"][0] in "ES"] == [e["end"] for e in entities]
