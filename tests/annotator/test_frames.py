import multiprocessing
import pickle
import shutil
from pathlib import Path

import datasets
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from batchner import Annotator, UsageError
from batchner.columns import SPANS
from batchner.model.hardware import torch_threads
from tests.tiny_models import SAMPLE_TEXTS, build_model

# The first batch has no entity to infer a type from.
TEXTS = ["", None, *SAMPLE_TEXTS]


@pytest.fixture(scope="module")
def annotator(tiny_model):
    return Annotator(tiny_model(), device="cpu", precision="fp32")


@pytest.fixture(scope="module")
def expected(annotator):
    found = without_scores(annotator.annotate(TEXTS).to_pylist())
    assert any(found)
    return found


def without_scores(column):
    return [spans and [(s["start"], s["end"], s["label"]) for s in spans] for spans in column]


@pytest.mark.parametrize(
    ("make", "to_arrow"),
    [
        (pa.table, pa.table),
        (pa.record_batch, pa.table),
        (pl.DataFrame, pl.DataFrame.to_arrow),
        (pl.LazyFrame, lambda frame: frame.collect(engine="streaming").to_arrow()),
    ],
)
def test_tables_of_each_kind(annotator, expected, make, to_arrow):
    data = make({"Text": TEXTS, "page": [{"body": text} for text in TEXTS]})
    both = annotator(annotator(data), "page.body", "names")
    assert type(both) is type(data)
    table = to_arrow(both)
    assert table.column_names == ["Text", "page", "entities", "names"]
    assert without_scores(table["entities"].to_pylist()) == expected
    assert without_scores(table["names"].to_pylist()) == expected
    assert to_arrow(annotator(data.slice(0, 0))).num_rows == 0


@pytest.mark.parametrize("make", [pa.table, pl.LazyFrame, pd.DataFrame, dict])
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"body": ["a"]}, "the columns are 'body'"),
        ({"text": [1]}, "not strings"),
        ({"text": ["a"], "entities": [1]}, "another output_column"),
    ],
)
def test_unusable_columns(annotator, make, columns, message):
    with pytest.raises(UsageError, match=message):
        annotator(make(columns))


def test_a_pandas_frame_keeps_its_index_and_can_be_saved(annotator, expected, tmp_path):
    frame = pd.DataFrame({"Text": TEXTS, 0: 1.5}, index=["same"] * len(TEXTS))
    found = annotator(frame)
    assert (list(frame), list(found)) == (["Text", 0], ["Text", 0, "entities"])
    assert found.index.equals(frame.index)
    assert without_scores(found["entities"]) == expected
    found.drop(columns=0).to_parquet(tmp_path / "found.parquet")
    assert list(pd.read_parquet(tmp_path / "found.parquet")["entities"].iloc[2]) == found.iat[2, 2]
    assert list(annotator(frame.iloc[:0])) == list(found)


@pytest.mark.parametrize("texts", [[], [float("nan")] * 2])
def test_a_pandas_column_without_any_text(annotator, texts):
    frame = pd.DataFrame({"text": texts})
    found = annotator(frame)["entities"]
    assert (found.tolist(), found.dtype) == ([None] * len(texts), object)
    assert annotator.annotate(frame["text"]).null_count == len(texts)


def test_a_pandas_column_needs_a_name_of_its_own(annotator):
    with pytest.raises(UsageError, match="text_column is 0"):
        annotator(pd.DataFrame({0: ["a"], "text": ["b"]}), 0)
    with pytest.raises(UsageError, match="Duplicate column names"):
        annotator(pd.DataFrame([["a", "b"]], columns=["text", "text"]))


def test_the_schema_is_that_of_the_result(tiny_model):
    annotator = Annotator({"en": tiny_model()}, words=True, names=True)
    batch = pa.record_batch({"id": [1], "chat": [[{"content": "in Oslo"}]]})
    schema = annotator.schema(batch.schema, "chat[].content", "found")
    assert schema == annotator(batch, "chat[].content", "found").schema
    assert schema.names == ["id", "chat", "found", "words", "language"]


def test_words_come_too(tiny_model):
    frame = Annotator(tiny_model(), words=True)(pl.DataFrame({"text": ["in Oslo"]}))
    assert [word["text"] for word in frame["words"][0]] == ["in", "Oslo"]


@pytest.mark.parametrize("make", [pa.table, pl.DataFrame, dict])
def test_words_and_entities_come_from_one_pass(tiny_model, make):
    annotator, passes = Annotator(tiny_model(), words=True), []
    find = annotator.models[0].find
    annotator.models[0].find = lambda *arguments: passes.append(1) or find(*arguments)
    table = pa.table(annotator(make({"text": TEXTS})))
    assert len(passes) == 1
    assert table.column_names[-2:] == ["entities", "words"]
    assert table["entities"].to_pylist() == annotator.annotate(TEXTS).to_pylist()
    assert table["words"].to_pylist() == annotator.words(TEXTS).to_pylist()


def test_a_later_filter_spares_the_model_its_rows(tiny_model):
    annotator, seen = Annotator(tiny_model()), []
    annotate = annotator.annotate_buffer
    annotator.annotate_buffer = lambda texts, *rest: seen.extend(texts) or annotate(texts, *rest)
    frame = pl.LazyFrame({"id": [1, 2], "text": ["in Oslo", "in Bergen"]})
    assert annotator(frame).filter(pl.col("id") == 2).collect().columns[-1] == "entities"
    assert [text.as_py() for text in seen] == ["in Bergen"]


@pytest.mark.parametrize("num_proc", [None, 2])
def test_datasets_map(annotator, expected, num_proc):
    rows = datasets.Dataset.from_dict({"text": TEXTS})
    mapped = rows.map(annotator, batched=True, batch_size=2, num_proc=num_proc)
    assert mapped.data.schema.field("entities").type == SPANS
    assert without_scores(mapped["entities"]) == expected


def test_map_must_be_batched(annotator):
    with pytest.raises(UsageError, match="batched=True"):
        datasets.Dataset.from_dict({"text": ["Oslo"]}).map(annotator)


def test_the_fingerprint_follows_the_model(tiny_model, tmp_path):
    def fingerprint(**options):
        return datasets.fingerprint.Hasher.hash(Annotator(folder, **options))

    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    first = fingerprint()
    assert first == fingerprint() != fingerprint(aggregation="max")
    build_model(folder, seed=1)
    assert fingerprint() != first


def test_a_pickle_is_small_and_works_from_another_folder(tiny_model, expected, monkeypatch):
    monkeypatch.chdir(Path(tiny_model()).parent)
    pickled = pickle.dumps(Annotator(Path(tiny_model()).name, device="cpu", precision="fp32"))
    monkeypatch.chdir("/")
    assert len(pickled) < 2000
    assert without_scores(pickle.loads(pickled).annotate(TEXTS).to_pylist()) == expected


@pytest.mark.parametrize("is_inherited", [True, False])
def test_annotating_after_a_fork(annotator, expected, tiny_model, is_inherited):
    def work():
        own = annotator if is_inherited else Annotator(model, device="cpu", precision="fp32")
        results.put(own.annotate(TEXTS).to_pylist())

    model = tiny_model()
    context = multiprocessing.get_context("fork")
    results, child = context.Queue(), context.Process(target=work, daemon=True)
    with torch_threads(2):
        torch.ones(1 << 22).exp()  # starts this thread's OpenMP team
        child.start()
    assert without_scores(results.get(timeout=60)) == expected
    child.join()
