"""`Redactor`, as a program uses it."""

import pickle

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from batchner import Redactor, UsageError

COLUMNS = {"id": [1, 2], "text": ["Mail zq@example.org", None]}


def test_texts_and_their_hidden_spans():
    redactor = pickle.loads(pickle.dumps(Redactor("none")))
    assert redactor.redact(COLUMNS["text"]).to_pylist() == ["Mail [EMAIL]", None]
    assert redactor.hidden_spans(COLUMNS["text"]).to_pylist() == [
        [{"start": 5, "end": 19, "label": "EMAIL", "text": "zq@example.org", "score": 1.0}],
        None,
    ]
    assert len(redactor.redact([])) == 0


@pytest.mark.parametrize("kind", [pa.table, pl.DataFrame, pl.LazyFrame, pd.DataFrame])
def test_a_table_comes_back_with_its_texts_replaced(kind):
    table = kind(COLUMNS)
    result = Redactor("none")(table)
    assert type(result) is type(table)
    result = pa.table(result.collect() if kind is pl.LazyFrame else result)
    assert result.to_pydict() == {"id": [1, 2], "text": ["Mail [EMAIL]", None]}


def test_a_star_means_every_string():
    table = pa.table({"to": ["zq@example.org"], "chat": [[{"n": 1, "says": "pin 7305"}]]})
    assert Redactor("none")(table, "*").to_pylist() == [
        {"to": "[EMAIL]", "chat": [{"n": 1, "says": "pin [SECRET]"}]}
    ]


def test_the_name_of_a_field_is_a_cue():
    rows = [{"mrn": "448812", "user": {"Password": ["heron"], "dob": ""}, "qty": "448813"}]
    assert Redactor("none")(pa.Table.from_pylist(rows), "*").to_pylist() == [
        {"mrn": "[ACCOUNT]", "user": {"Password": ["[SECRET]"], "dob": ""}, "qty": "448813"}
    ]


def test_more_caution_hides_more(real_model):
    texts = ["Thanks to Sunny and to Boeing. It runs on Watson, says the Guardian.", "ask biscuit"]
    counts = [
        len(Redactor(real_model, caution=caution).hidden_spans(texts).flatten())
        for caution in (0, 12)
    ]
    assert counts[0] < counts[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stile": "tag"}, "no option 'stile'. Choose from style"),
        ({"types": "ACCOUNTS"}, "Choose from ACCOUNT, ADDRESS"),
        ({"style": "stars"}, "Use one of tag"),
        ({"caution": -1}, "from 0 to 12"),
        ({"caution": "high"}, "from 0 to 12"),
        ({"cues": "absent.toml"}, "absent.toml cannot be read"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(UsageError, match=message):
        Redactor("none", **options)
