"""A real model, on text as people store it."""

import pyarrow as pa
import pytest

from batchner import Annotator


def names(annotator, text):
    return [entity["text"] for entity in annotator.annotate([text]).to_pylist()[0]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Present:\nMaria\nPeter\nSusan\n", ["Maria", "Peter", "Susan"]),
        ("Thanks,\nSusan\n\nPeter will call you.", ["Susan", "Peter"]),
        ("We had lunch with Martin Luther\nKing in the park.", ["Martin Luther\nKing"]),
        ("<li>Norway</li><li>Sweden</li>", ["Norway", "Sweden"]),
        ("She joined <i>Johnson &amp; Johnson</i> in May.", ["Johnson &amp; Johnson"]),
        ('<img alt="Rome"> See https://example.com/Madrid/Lisbon for Vienna.', ["Vienna"]),
        ("They sailed from Liver-\npool in the spring.", ["Liver-\npool"]),
        ("He left Rome.Then he saw Vienna.Peter stayed.", ["Rome", "Vienna", "Peter"]),
        ("He was born in Newcastle-upon-Tyne.", ["Newcastle-upon-Tyne"]),
        ("SIEMENS BUILDS A FACTORY IN POLAND", ["SIEMENS", "POLAND"]),
        ("we drove from berlin to prague", ["berlin", "prague"]),
    ],
)
def test_names(real_annotator, text, expected):
    assert names(real_annotator, text) == expected


def test_cleaning_can_be_turned_off(real_model):
    annotator = Annotator(real_model, clean=False)
    assert "<" in annotator.words(["<b>Oslo</b>"]).flatten().field("text").to_pylist()
    assert annotator.options.overlap == 16


def test_windows_of_sentences_cost_few_extra_tokens(real_annotator):
    text = " ".join(f"On day {day} the ship lay still in the ice." for day in range(40))
    counts = real_annotator.annotate_buffer(pa.array([text]), lambda *_: None, False).counts
    assert counts["tokens"] <= 1.04 * counts["source_tokens"]
