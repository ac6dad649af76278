"""Several text columns, and texts in lists, on frames."""

import datasets
import polars as pl
import pyarrow as pa
import pytest

from batchner import Annotator

ANNOTATOR = Annotator("none", pattern="PER=(Marie )?Curie", names=True)
ROWS = {
    "title": ["Curie wins", "Curie", None],
    "chat": [[{"content": None}, {"content": "Hi, Marie Curie"}], [], None],
}
COLUMNS = ["title", "chat[].content"]


def names(value):
    if isinstance(value, list):
        return list(map(names, value))
    return value and value["name"]


@pytest.mark.parametrize(
    "annotate",
    [
        lambda: ANNOTATOR(pa.table(ROWS), COLUMNS).to_pydict(),
        lambda: ANNOTATOR(pl.LazyFrame(ROWS), COLUMNS).collect().to_dict(as_series=False),
        lambda: datasets.Dataset.from_dict(ROWS).map(
            ANNOTATOR, batched=True, batch_size=1, fn_kwargs={"text_column": COLUMNS}
        )[:],
    ],
)
def test_each_column_gets_its_own_and_a_row_shares_names(annotate):
    columns = annotate()
    assert list(columns) == ["title", "chat", "title_entities", "chat_content_entities"]
    assert names(columns["title_entities"]) == [["Marie Curie"], ["Curie"], None]
    assert names(columns["chat_content_entities"]) == [[None, ["Marie Curie"]], [], None]


def test_a_row_stays_in_one_buffer(monkeypatch):
    monkeypatch.setattr(Annotator, "buffer_bytes", 10)
    table = pa.table({"parts": [["Curie, at length", "and so on", "Marie Curie"]] * 3})
    found = ANNOTATOR(table, "parts[]")["entities"].to_pylist()
    assert names(found) == [[["Marie Curie"], [], ["Marie Curie"]]] * 3


def test_half_a_surrogate_pair_in_a_batch():
    batch = ANNOTATOR({"chat": [[{"content": "\udc00 Curie"}]]}, "chat[].content")
    assert batch["entities"][0][0][0]["start"] == 2
