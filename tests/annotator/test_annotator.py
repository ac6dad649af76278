"""The Python interface, mostly on a real model."""

import re

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import transformers

from batchner import Annotator, UsageError
from batchner.columns import SPANS
from tests.tiny_models import SAMPLE_TEXTS, build_model


def found(annotator, *texts):
    return [[(e["text"], e["label"]) for e in row] for row in annotator.annotate(texts).to_pylist()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("😀😀 She moved to Oslo.", [("Oslo", "LOC")]),
        (
            "  From   Lyon\u00a0to Paris\tin France",
            [("Lyon", "LOC"), ("Paris", "LOC"), ("France", "LOC")],
        ),
        ("We landed in Bogota\u0301.", [("Bogota\u0301", "LOC")]),
        ("Conan O'Brien left AT&T, sadly.", [("Conan O'Brien", "PER"), ("AT&T", "ORG")]),
        ("Spain's king flew to St. Louis.", [("Spain", "LOC"), ("St. Louis", "LOC")]),
    ],
)
def test_entities(real_annotator, text, expected):
    assert found(real_annotator, text) == [expected]


@pytest.mark.parametrize(
    ("text", "name"), [("The anti-Obama rally", "Obama"), ("a Paris-based firm", "Paris")]
)
def test_a_compound_does_not_hide_a_name(real_annotator, text, name):
    assert any(name in entity for entity, _ in found(real_annotator, text)[0])


def test_a_name_stays_whole_across_every_seam(real_model):
    annotator = Annotator(real_model, window=32, overlap=8)
    filler = ("we walked on and then we had some tea . " * 6).split()
    texts = [
        " ".join([*filler[:place], "with Martin Luther King and", *filler[place:]])
        for place in range(10, 50)
    ]
    assert found(annotator, *texts) == [[("Martin Luther King", "PER")]] * len(texts)


def test_a_long_text_is_read_to_its_end(real_annotator):
    assert found(real_annotator, "it rained again . " * 2000 + "She moved to Oslo") == [
        [("Oslo", "LOC")]
    ]


@pytest.mark.parametrize(
    ("ours", "theirs"), [("first", "first"), ("max", "max"), ("token", "simple")]
)
def test_equals_the_pipeline_where_that_is_a_sound_reference(real_model, ours, theirs):
    text = "Fridtjof Nansen and Olav Bjaaland wrote to the Royal Geographical Society from Hobart"
    expected = transformers.pipeline("ner", real_model, aggregation_strategy=theirs, device="cpu")(
        text
    )
    annotator = Annotator(real_model, aggregation=ours, decode="argmax", precision="fp32")
    assert annotator.annotate([text]).to_pylist()[0] == [
        {
            "start": each["start"],
            "end": each["end"],
            "label": each["entity_group"],
            "text": text[each["start"] : each["end"]],
            "score": pytest.approx(each["score"], abs=1e-4),
        }
        for each in expected
    ]


def test_an_iob1_model_is_recognised(real_model, real_annotator, tmp_path):
    model = transformers.AutoModelForTokenClassification.from_pretrained(real_model)
    ids = model.config.label2id
    with torch.no_grad():
        for label in [label for label in ids if label.startswith("B-")]:
            begin, inside = ids[label], ids["I" + label[1:]]
            for parameter in model.classifier.parameters():
                parameter[[inside, begin]] = parameter[[begin, inside]]
            model.classifier.bias[begin] -= 20
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(real_model).save_pretrained(tmp_path)

    annotator = Annotator(tmp_path)
    assert (annotator.options.scheme, real_annotator.options.scheme) == ("iob1", "iob2")
    assert found(annotator, "She moved to Oslo.") == [[("Oslo", "LOC")]]


def test_filters(tiny_model):
    everything = Annotator(tiny_model()).annotate(SAMPLE_TEXTS).flatten().to_pylist()
    kind = everything[0]["label"]
    scores = sorted(each["score"] for each in everything if each["label"] == kind)
    least = scores[len(scores) // 2]
    kept = Annotator(tiny_model(), types=[kind], min_score=least).annotate(SAMPLE_TEXTS).flatten()
    assert kept.to_pylist() == [e for e in everything if e["label"] == kind and e["score"] >= least]
    assert 0 < len(kept) < len(everything)


@pytest.mark.parametrize("container", [list, iter, pa.array, pl.Series, pd.Series])
def test_any_column_of_strings_will_do(real_annotator, container):
    result = real_annotator.annotate(container(["In Oslo.", None, "", " \n"]))
    assert result.type == SPANS
    assert [row and len(row) for row in result.to_pylist()] == [1, None, [], []]


def test_categories_are_texts(real_annotator):
    texts = ["Oslo", None, "Oslo"]
    found = real_annotator.annotate(pl.Series(texts, dtype=pl.Categorical))
    assert found == real_annotator.annotate(texts)


def test_no_texts(real_annotator):
    assert real_annotator.annotate([]) == pa.array([], SPANS)


@pytest.mark.parametrize(
    "texts",
    ["Oslo", [1], ["Oslo", 2], [["Oslo"]], {"text": ["Oslo"]}, pd.DataFrame({"text": ["Oslo"]})],
)
def test_what_is_not_a_list_of_strings_is_refused(real_annotator, texts):
    with pytest.raises(UsageError):
        real_annotator.annotate(texts)


@pytest.mark.parametrize("container", [list, iter, lambda texts: pd.Series(texts, dtype=object)])
def test_half_a_surrogate_pair_is_repaired(real_annotator, container):
    (entity,) = real_annotator.annotate(container(["\ud83d She moved to Oslo."]))[0].as_py()
    assert (entity["start"], entity["text"]) == (15, "Oslo")


def test_identical_windows_are_computed_once(real_annotator):
    def counts(copies):
        texts = pa.array(["She moved to Oslo."] * copies)
        return real_annotator.annotate_buffer(texts, lambda *_: None, words=False).counts

    assert counts(1) == {"tokens": 7, "source_tokens": 5}
    assert counts(50) == {"tokens": 7, "source_tokens": 250}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 600}, "to 512 tokens"),
        ({"window": 16.5}, "whole number"),
        ({"window": 16, "overlap": 14}, "Lower --overlap"),
        ({"types": ["ORG"]}, "Choose from LOC, PER, creative-work"),
        ({"aggregation": "mean"}, "first, simple"),
        ({"patern": "X=a"}, "no option 'patern'"),
        ({"min_score": "0.5"}, "between 0 and 1"),
        ({"pattern": {"X": re.compile("a+")}}, "as a string"),
        ({"terms": {"Acme": "ORG"}}, "CSV files"),
        ({"labels": {"9": "O"}}, "ids 0 to 6"),
        ({"device": "cuda:99"}, "needs a GPU"),
        ({"device": "cpu", "precision": "fp8"}, "Hopper"),
    ],
)
def test_wrong_options(tiny_model, options, message):
    with pytest.raises(UsageError, match=message):
        Annotator(tiny_model(), **options)


def test_numbered_labels_need_names(tiny_model):
    model = tiny_model(labels=("LABEL_0", "LABEL_1", "LABEL_2"))
    with pytest.raises(UsageError, match="--labels"):
        Annotator(model)
    for labels in (["O", "B-X", "I-X"], {0: "O", "1": "B-X", "LABEL_2": "I-X"}):
        assert Annotator(model, labels=labels).models[0].tags.labels == ("O", "B-X", "I-X")


def test_a_checkpoint_may_record_its_own_choices(tmp_path):
    record = {"scheme": "iob1", "window": 40, "word_rule": "plain"}
    annotator = Annotator(build_model(tmp_path, batchner=record))
    assert (annotator.options.scheme, annotator.options.window) == ("iob1", 40)
    assert annotator.words(["a-b"]).flatten().field("text").to_pylist() == ["a", "-", "b"]
