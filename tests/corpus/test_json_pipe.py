"""Records keep their own bytes while their texts are replaced."""

import json
import os
from random import Random

import pyarrow.compute as pc
import pytest

from batchner.corpus.json_pipe import JsonPipe
from batchner.corpus.records import ReadOptions
from batchner.errors import UsageError
from tests.corpus.random_records import random_records
from tests.corpus.reading import write


@pytest.fixture
def piped(tmp_path):
    def run(content, *text_columns, keep=None, old="Ann", new="[PER]"):
        with write(tmp_path / "stdin", content).open() as stdin:
            pipe = JsonPipe(stdin.fileno(), ReadOptions(text_columns, keep, keeps_texts=True), None)
            chunk = pipe.chunk_of(records := pipe.read())
        texts = pc.replace_substring(chunk.texts, old, new)
        return pipe.lines_of(records, chunk.row_texts.replaced_in(chunk.table, texts)).decode()

    return run


def test_only_the_replaced_characters_of_any_records_change(piped):
    for seed in range(60):
        random = Random(seed)
        style = {
            "ensure_ascii": seed % 2,
            "separators": random.choice([(",", ":"), (" , ", " : ")]),
        }
        lines = [json.dumps(record, **style) + "\n" for record in random_records(random, 9)]
        content = "".join(lines)
        assert piped(content, "*", old=";", new="[X]") == content.replace(";", "[X]"), seed


def test_named_texts_are_replaced_and_their_equals_elsewhere_are_not(piped):
    line = (
        r' {"Ann": "Ann", "n": 1.10, "chat": [{"Content": "caf\u00E9 \/ %s"}, null, {}], "t": "%s"}'
    )
    written = piped(line % ("Ann", r"\u0041nn"), "chat[].content", "t", new='"')
    assert written == line % (r"\"", r"\"") + "\n"


@pytest.mark.parametrize("column", ["text", "*"])
def test_a_value_under_a_key_that_occurs_again_is_emptied(piped, column):
    assert (
        piped('{"text": "Ann", "text": "Ann Lee"}', column) == '{"text": "", "text": "[PER] Lee"}\n'
    )


@pytest.mark.parametrize(
    ("column", "keep", "written"),
    [
        ("chat[].text", (), '{"chat": [{"text": "[PER]"}, null]}'),
        (
            "chat[].text",
            ("chat[].n", "ID"),
            '{"id": 1.0, "chat": [{"n":2.50, "text": "[PER]"}, null]}',
        ),
        ("*", (), '{"chat": [{"text": "[PER]", "by": "[PER]"}, null]}'),
    ],
)
def test_with_columns_to_keep_nothing_else_stays_but_the_texts(piped, column, keep, written):
    line = '{"id": 1.0, "chat": [{"n":2.50, "text": "Ann", "by": "Ann"}, null], "pin": 1234}'
    assert piped(line, column, keep=keep) == written + "\n"


def test_a_wrong_text_column_lets_no_record_through():
    source, sink = os.pipe()
    os.write(sink, b'{"Tilda": "Ann"}\n')
    with pytest.raises(UsageError, match="No text column") as caught:
        JsonPipe(source, ReadOptions(keeps_texts=True), None).read()
    assert "Tilda" not in caught.value.sealed
    os.close(source)
    os.close(sink)
