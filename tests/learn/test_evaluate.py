import json
import random
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from seqeval.metrics import accuracy_score, classification_report
from seqeval.scheme import BILOU, IOB2, IOBES

from batchner import Annotator
from batchner.learn.evaluate import evaluate
from batchner.learn.gold.examples import Example, Span
from batchner.learn.gold.tagged_words import Sentence, examples_of
from batchner.learn.leaks import score_hiding
from batchner.learn.scores import find_mistakes, score, word_accuracy
from tests.tiny_gliner import TinyGliner, build_base
from tests.tiny_models import SAMPLE_DATA, SAMPLE_TEXTS

GOLD = "Anna B-PER\nlives O\nin O\nOslo B-LOC\n. O\n\nAsk O\nSiemens B-ORG\n. O\n"


def examples(tags):
    return list(examples_of([Sentence(["w"] * len(row), row, "here") for row in tags]))


@pytest.mark.parametrize("prefixes", ["BI", "I", "BIES"])
@pytest.mark.parametrize("seed", range(25))
def test_scores_equal_seqeval_on_any_tags(prefixes, seed):
    rng = random.Random(seed)
    names = ["O", "O", *(f"{p}-{name}" for p in prefixes for name in ("PER", "creative-work"))]
    gold = [rng.choices(names, k=rng.randint(1, 9)) for _ in range(12)]
    found = [[t if rng.random() < 0.7 else rng.choice(names) for t in row] for row in gold]
    overall, types = score(examples(gold), [each.spans for each in examples(found)])
    report = classification_report(gold, found, output_dict=True, zero_division=0)
    assert set(types) == {name for name in report if not name.endswith(" avg")}
    for name, ours in (types | {"micro avg": overall}).items():
        figures = [ours.precision, ours.recall, ours.f1, ours.support]
        assert figures == pytest.approx(list(report[name].values()))
        assert ours.f1_interval[0] - 1e-9 <= ours.f1 <= ours.f1_interval[1] + 1e-9


SCHEMES = [("BI", IOB2), ("BIES", IOBES), ("BILU", BILOU)]


@pytest.mark.parametrize(("prefixes", "scheme"), SCHEMES)
@pytest.mark.parametrize("decode", ["argmax", "viterbi"])
def test_strict_scores_equal_seqeval(cli, tiny_model, tmp_path, prefixes, scheme, decode):
    rng = random.Random(0)
    names = ("O", *(f"{prefix}-{name}" for prefix in prefixes for name in ("PER", "LOC")))
    vocabulary = sorted(set(re.findall(r"[A-Za-z]{2,}", " ".join(SAMPLE_TEXTS))))
    sentences = [rng.choices(vocabulary, k=rng.randint(1, 9)) for _ in range(150)]
    model = tiny_model(labels=names)
    options = {"decode": decode, "precision": "fp32", "reading": "words", "aggregation": "first"}
    options["scheme"] = {IOB2: "iob2", IOBES: "bioes", BILOU: "bilou"}[scheme]
    tagged = Annotator(model, clean=False, **options).words(list(map(" ".join, sentences)))
    found = [[word["label"] for word in words] for words in tagged.to_pylist()]
    gold = [[tag if rng.random() < 0.7 else rng.choice(names) for tag in row] for row in found]
    rows = [{"tokens": words, "tags": tags} for words, tags in zip(sentences, gold, strict=True)]
    (path := tmp_path / "a.json").write_text(json.dumps(rows))

    flags = [f"--{name}={value}" for name, value in options.items()]
    strict = cli("evaluate", path, "--model", model, *flags, "--json", "--strict").json
    report = classification_report(gold, found, mode="strict", scheme=scheme, output_dict=True)
    figures = [strict[name] for name in ("precision", "recall", "f1", "support")]
    assert figures == pytest.approx(list(report["micro avg"].values()))
    lenient = cli("evaluate", path, "--model", model, *flags, "--json").json
    assert 0 < strict["support"] < lenient["support"]
    assert (strict["predicted"] < lenient["predicted"]) == (decode == "argmax")


def test_strict_reading_keeps_the_entities_of_iob1():
    sentence = Sentence(list("abcd"), ["I-A", "B-A", "O", "I-B"], "here")
    assert len(next(examples_of([sentence], strict=True)).spans) == 3


def test_token_accuracy_equals_seqeval():
    gold, found = [["B-A", "I-A", "O", "B-B", "O"]], [["B-A", "B-A", "B-B", "I-B", "O"]]
    [wanted], [got] = examples(gold), examples(found)
    ends = [np.array(wanted.words)[:, 1]]
    assert word_accuracy([wanted], [got.spans], ends) == pytest.approx(accuracy_score(gold, found))


def test_a_few_right_answers_are_no_certainty():
    few, many = (examples([["B-A"]] * count) for count in (10, 3000))
    assert score(few, [each.spans for each in few])[0].f1_interval[0] < 0.9
    assert score(many, [each.spans for each in many])[0].f1_interval[0] > 0.99


def test_mistakes_are_classed_and_counted():
    gold = examples([["B-A", "B-A", "B-A", "I-A", "B-A", "O"]] * 2)
    found = examples([["B-A", "B-B", "B-A", "O", "O", "B-B"]] * 2)
    confusion, mistakes = find_mistakes(gold, [each.spans for each in found])
    assert confusion == {"(none)": {"B": 2}, "A": {"A": 2, "B": 2, "(edges)": 2, "(none)": 2}}
    kinds = ["wrong type", "wrong edges", "missed", "spurious"]
    assert [(each.kind, each.count) for each in mistakes] == [(kind, 2) for kind in kinds]


def test_a_model_scores_full_marks_on_its_own_output(cli, tiny_model, tmp_path):
    options = ["--model", tiny_model(), "--window", 24, "--precision", "fp32", "--decode", "argmax"]
    assert not cli("annotate", SAMPLE_DATA / "documents.jsonl", "-o", tmp_path / "o", *options).code
    assert cli("evaluate", tmp_path / "o", *options, "--json").json["f1"] == 1


def test_compare_equals_separate_runs_for_one_pass(tiny_model):
    def annotator(**options):
        return Annotator(tiny_model("roberta"), precision="fp32", **options)

    gold = own_output(annotator(), SAMPLE_TEXTS)
    together = evaluate(annotator(), gold, compare=True)
    assert len(together.comparison) == 8
    for variant in together.comparison:
        alone = evaluate(annotator(aggregation=variant.aggregation, decode=variant.decode), gold)
        assert (variant.overall, together.tokens) == (alone.overall, alone.tokens)


@pytest.mark.parametrize("aggregation", ["first", "max", "token"])
def test_presplit_words_are_never_cut(tiny_model, aggregation):
    words = ["anti-Trump", "北京市", "U.S.", "@name", "x_y"]
    gold = list(examples_of([Sentence([word], ["B-PER"], "here") for word in words]))
    model = tiny_model(labels=("B-PER", "I-PER"))
    assert evaluate(Annotator(model, aggregation=aggregation), gold).overall.f1 == 1


def test_differing_types_are_named_and_can_be_left_out(cli, tiny_model, tmp_path):
    (path := tmp_path / "a.conll").write_text(GOLD)
    result = cli("evaluate", path, "--model", tiny_model(), "--json")
    assert "Only the gold has ORG" in result.stderr
    assert "--types LOC,PER" in result.stderr
    assert result.json["support"] == 3
    narrowed = cli("evaluate", path, "--model", tiny_model(), "--json", "--types", "LOC,PER")
    assert (set(narrowed.json["types"]), narrowed.json["support"]) == ({"LOC", "PER"}, 2)

    path.write_text("Anna B-person\n")
    refused = cli("evaluate", path, "--model", tiny_model())
    assert refused.code == 2
    assert "--labels" in refused.stderr
    renamed = cli("evaluate", path, "--model", tiny_model(), "--json", "--rename", "person=PER")
    assert renamed.json["types"]["PER"]["support"] == 1
    assert "among person" in cli("evaluate", path, "--rename", "PER=person").stderr


def test_a_real_model_on_sentences_and_documents(real_model, cli, tmp_path):
    (path := tmp_path / "a.conll").write_text(f"-DOCSTART- O\n\n{GOLD}")
    result = cli("evaluate", path, "--model", real_model, "--documents", "--json").json
    assert (result["examples"], result["presplit_examples"]) == (1, 0)
    assert result["types"]["LOC"]["f1"] == 1


def test_the_report_keeps_control_characters_off_the_terminal(cli, tiny_model, tmp_path):
    row = {"text": "Annabel \x1b[2J went", "label": [[0, 4, "PER"]]}
    (path := tmp_path / "a.jsonl").write_text(json.dumps(row))
    result = cli("evaluate", path, "--model", tiny_model(), "--compare")
    assert "\\x1b[2J" in result.stdout
    assert "\x1b" not in result.stdout
    assert "cut a word" in result.stderr


ENGLISH = "The minister said in London that the bridge would be opened again in the spring."
GERMAN = "Die Ministerin sagte in Köln, dass die Brücke im Frühjahr wieder geöffnet wird."
FRENCH = "Le ministre a déclaré à Lyon que le pont serait rouvert au printemps prochain."


def own_output(annotator, texts):
    rows = zip(texts, annotator.annotate(texts).to_pylist(), strict=True)
    return [
        Example(text, tuple(Span(e["start"], e["end"], e["label"]) for e in found or ()), "here")
        for text, found in rows
    ]


def test_each_example_is_scored_with_the_model_for_its_language(tiny_model):
    english, german = (tiny_model(labels=("O", f"B-{name}", f"I-{name}")) for name in "AB")
    annotator = Annotator([f"en={english}", f"de={german}"], pattern="X=Lyon", precision="fp32")
    gold = own_output(annotator, [GERMAN, ENGLISH, FRENCH, GERMAN, ENGLISH])
    gold[2] = Example(FRENCH, (Span(24, 28, "X"),), "here")
    result = evaluate(annotator, gold)
    assert {name: each.f1 for name, each in result.types.items()} == {"A": 1, "B": 1, "X": 0}
    assert result.unread == {"fr": 1}
    assert "1 fr" in result.notes[-1]


def test_a_gliner_scores_full_marks_on_its_own_output(cli, tmp_path):
    model = TinyGliner(build_base(tmp_path / "base", "bert")).save(tmp_path / "gliner")
    gold = own_output(Annotator(model, types=["person", "a city"], precision="fp32"), SAMPLE_TEXTS)
    rows = [{"text": e.text, "label": [(*s[:2], s.label.upper()) for s in e.spans]} for e in gold]
    (path := tmp_path / "a.json").write_text(json.dumps(rows))
    names = {span.label for each in gold for span in each.spans}
    options = ["--model", model, "--types", "person,a city", "--precision", "fp32", "--json"]
    options += [f"--rename={name.upper()}={name}" for name in names]
    result = cli("evaluate", path, *options, "--compare").json
    assert (result["f1"], result["comparison"]) == (1, [])
    hidden = cli("evaluate", path, *options, "--redact").json
    assert hidden["identifiers"] == result["support"]
    assert hidden["hidden_whole"] > 0.5


def test_an_identifier_is_hidden_only_if_all_its_letters_and_digits_are():
    text = "Ada-Li, 555-01 of Acme in Oslo"
    spans = (Span(0, 6, "NAME"), Span(8, 14, "PHONE"), Span(18, 22, "FIRM"))
    hidden = [(0, 3, "PER"), (4, 6, "PER"), (8, 13, "PHONE"), (18, 25, "LOC")]
    result = score_hiding([Example(text, spans, "here")], [hidden], ["NAME", "PHONE"])
    assert (result.hidden_whole, result.identifiers) == (0.5, 2)
    assert [(leak.text, leak.left) for leak in result.leaks] == [("555-01", "*****1")]
    assert (result.lost, result.lost_to) == (2 / 8, {"LOC": 2 / 8})


def test_a_redaction_is_scored_on_what_redact_writes(cli, tiny_model, tmp_path):
    text = f"{ENGLISH} Write to bo@example.org."
    words = [[*match.span(), "WORD"] for match in re.finditer(r"\w+", text)]
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"text": text, "label": words}))
    options = ["--model", tiny_model(), "--precision", "fp32", "--caution", 0]
    assert not cli("redact", path, "-o", tmp_path / "a.parquet", "--style", "mask", *options).code
    [masked] = pq.read_table(tmp_path / "a.parquet")["text"].to_pylist()
    left = [masked[start:end] for start, end, _ in words if masked[start:end].strip("*")]
    leaks = cli("evaluate", path, "--redact", "--json", *options).json["leaks"]
    assert [leak["left"] for leak in leaks] == left
    assert 0 < len(left) < len(words)


def test_types_choose_the_identifiers_and_not_what_is_hidden(cli, tmp_path):
    (path := tmp_path / "a.txt").write_text("[NAME : Bo] has [MAIL : bo@example.org] at 10.1.2.3")
    command = ["evaluate", path, "--redact", "--model", "none"]
    assert "NAME: [Bo] has" in cli(*command).stdout
    result = cli(*command, "--types", "MAIL", "--json").json
    assert (result["hidden_whole"], result["lost"], result["leaks"]) == (1, 0.5, [])
    assert "Choose from MAIL, NAME" in cli(*command, "--types", "EMAIL").stderr
    assert "Add --redact" in cli("evaluate", path, "--caution", 2).stderr
