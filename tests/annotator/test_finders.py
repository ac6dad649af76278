"""Models, terms and patterns in one annotator."""

import pickle
import subprocess
import sys

import msgspec
import pyarrow as pa
import pytest

from batchner import Annotator, UsageError
from batchner.text.characters import Characters
from tests.finders.finding import found, write_terms
from tests.tiny_models import SAMPLE_TEXTS


def test_terms_and_patterns_come_before_the_model(real_model, tmp_path):
    terms = write_terms(tmp_path, ("Oslo", "CITY"), ("Hobart", "O"))
    annotator = Annotator(real_model, terms=terms, patterns="EMAIL", names=True)
    text = "Fridtjof Nansen left Oslo for Hobart. Write to Nansen at Nansen@Fram.no"
    assert found(annotator, text, "text", "label", "name") == [
        ("Fridtjof Nansen", "PER", "Fridtjof Nansen"),
        ("Oslo", "CITY", "Oslo"),
        ("Nansen", "PER", "Fridtjof Nansen"),
        ("Nansen@Fram.no", "EMAIL", "Nansen@Fram.no"),
    ]
    assert annotator.options.model == real_model


def test_a_later_model_fills_the_gaps_of_an_earlier_one(tiny_model):
    models = [tiny_model(), tiny_model("roberta", labels=("O", "B-X", "I-X"))]
    both = Annotator(models, words=True)
    first, second = map(Annotator, models)
    for text in SAMPLE_TEXTS:
        kept = found(first, text, "start", "end", "label")
        added = [
            span
            for span in found(second, text, "start", "end", "label")
            if all(span[1] <= start or end <= span[0] for start, end, _ in kept)
        ]
        assert found(both, text, "start", "end", "label") == sorted(kept + added)
    assert both.words(SAMPLE_TEXTS) == first.words(SAMPLE_TEXTS)
    assert both.types == (*first.types, "X")


def test_a_copy_works_from_any_folder_and_changes_with_its_terms(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(write_terms(tmp_path, ("Oslo", "CITY")).parent)
    annotator = Annotator([tiny_model(), tiny_model("roberta")], terms="terms.csv", names=True)
    pickled = pickle.dumps(annotator)
    monkeypatch.chdir("/")
    texts = [*SAMPLE_TEXTS, "Oslo"]
    assert pickle.loads(pickled).annotate(texts) == annotator.annotate(texts)

    before = pickle.dumps(Annotator("none", terms=tmp_path / "terms.csv"))
    changed = write_terms(tmp_path, ("Bergen", "CITY"))
    assert pickle.dumps(Annotator("none", terms=changed)) != before


def test_rules_alone_load_no_torch(tmp_path):
    program = f"""
import sys, batchner
terms = {str(write_terms(tmp_path, ("Oslo", "CITY")))!r}
annotator = batchner.Annotator(None, terms=terms, patterns="all", names=True)
assert len(annotator.annotate(["Oslo, jo@example.org"]).flatten()) == 2
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("none", {}, "nothing to find with"),
        (["none", "other"], {}, "no model at all"),
        ("none", {"patterns": "all", "words": True}, "--words needs a model"),
        ("none", {"patterns": "EMAIL", "types": "URL"}, "Choose from EMAIL"),
    ],
)
def test_wrong_combinations(model, options, message):
    with pytest.raises(UsageError, match=message):
        Annotator(model, **options)


def test_leaning_moves_words_into_entities_and_away_from_a_named_type(tiny_model):
    annotator = Annotator(tiny_model(), clean=False)
    characters = Characters.of(pa.array(SAMPLE_TEXTS))

    def labels(leaning):
        words = annotator.find(characters, lambda *_: None, True, leaning=lambda _: leaning).words
        return [words.label_names[label] for label in words.labels]

    assert labels({}) == labels(dict.fromkeys(["O", *annotator.types], 2))
    assert labels({"O": -2}).count("O") > labels({}).count("O") >= labels({"O": 50}).count("O") == 0
    assert "B-LOC" in labels({})
    assert "B-LOC" not in labels({"LOC": 50})


def test_subwords_spell_their_words(tiny_model):
    (words, nothing) = Annotator(tiny_model()).words(["In Zürichberg.", None], True).to_pylist()
    spelt = [[each["text"] for each in word["subwords"]] for word in words]
    assert list(map("".join, spelt)) == ["In", "Zürichberg", "."]
    assert (len(spelt[1]) > 1, nothing) == (True, None)


def test_types_that_a_model_is_asked_for_do_not_filter_the_patterns(tiny_model):
    annotator = Annotator(tiny_model(), patterns="EMAIL", types="PER")
    assert "EMAIL" not in found(annotator, "jo@example.org", "label")
    model = annotator.models[0]
    model.defaults = msgspec.structs.replace(model.defaults, types=("PER",))
    assert found(annotator, "jo@example.org", "label") == ["EMAIL"]
