"""Models trained in each common way, by transformers alone, are read as they were trained."""

import json
import random
import re
import shutil
from functools import partial

import pytest
import torch
import transformers

from batchner import Annotator
from benchmarks.zoo.scoring import annotator_f1, pipeline_f1s
from benchmarks.zoo.training import train_tagger
from tests.tiny_models import build_model, train_tokenizer

SYLLABLES = ["ka", "ri", "to", "bel", "man", "su", "ne", "dor", "vi", "la", "fen", "gu"]
PROSE = ["{PER} flew to {LOC}.", "In {LOC}, we met {PER} today.", "My name is {PER} of {LOC}"]
FORMS = ["Guests:\n{PER}\n{PER}\n{PER}", "Mail: {EMAIL}\nCity: {LOC}.", "{PER} at {EMAIL}"]
ENDINGS = ["{LOC}ssa asuu {PER}", "{PER}lle kirje {LOC}sta", "{PER} on {LOC}"]


def generated(frames, count, seed):
    rng = random.Random(seed)

    def word():
        return "".join(rng.choices(SYLLABLES, k=rng.randint(2, 4)))

    values = {
        "PER": lambda: f"{word().title()} " * rng.randint(0, 1) + word().title() + "sen",
        "LOC": lambda: word().title() + "po",
        "EMAIL": lambda: f"{word()}+{word()}@example.com",
    }
    for _ in range(count):
        text, spans = "", []
        for place, piece in enumerate(re.split(r"[{}]", rng.choice(frames))):
            start, text = len(text), text + (values[piece]() if place % 2 else piece)
            spans += [(start, len(text), piece)] * (place % 2)
        yield text, spans


def tokenizer_of_syllables():
    """No token holds a stem and its ending."""
    later = [*SYLLABLES, "po", "sen", "ssa", "lle", "sta"]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens += sorted(set(re.findall(r"\b[IMa-z][a-z]*\b|[.,]", " ".join(PROSE + ENDINGS))))
    tokens += [*map(str.title, SYLLABLES), *(f"##{syllable}" for syllable in later)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False)


@pytest.mark.parametrize(
    ("kind", "labelling", "scheme", "frames"),
    [
        ("WordPiece", "first", "iob2", PROSE),
        ("WordPiece", "all", "mixed", PROSE),
        ("WordPiece", "raw", "iob2", ENDINGS),
        ("byte BPE", "first", "iob1", PROSE),
        ("byte BPE", "raw", "iob2", FORMS),
        ("SentencePiece", "first", "bioes", PROSE),
        ("SentencePiece", "raw", "bioes", PROSE + FORMS[1:]),
    ],
)
def test_defaults_do_as_well_as_the_best_pipeline(tmp_path, kind, labelling, scheme, frames):
    training, test = list(generated(frames, 480, 0)), list(generated(frames, 50, 1))
    if kind == "WordPiece":
        tokenizer = tokenizer_of_syllables()
    else:
        make = transformers.XLMRobertaTokenizer
        if kind == "byte BPE":
            make = partial(transformers.RobertaTokenizer, add_prefix_space=labelling != "raw")
        tokenizer = train_tokenizer(make, [text for text, _ in training], 330)
    train_tagger(tmp_path, tokenizer, training, labelling, scheme, steps=200)

    score = annotator_f1(Annotator(tmp_path), test)
    assert score > 80
    assert score >= max(pipeline_f1s(str(tmp_path), test, 128).values()) - 0.5
    if scheme == "bioes":
        usable = ["first"] if labelling == "first" else ["first", "average", "max", "token"]
        prose = list(generated(PROSE, 50, 2))
        for aggregation in usable:
            assert annotator_f1(Annotator(tmp_path, aggregation=aggregation), prose) > 80


def scripted(folder, tag_of):
    """A model without context: `tag_of` gives each token of its vocabulary a tag."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "we", "to", "took", "gab", "##ap"]
    tokens += [
        "##in",
        "Ankara",
        "'",
        "dan",
        "서",
        "##울",
        "##에",
        "https",
        ":",
        "/",
        "a",
        ".",
        "no",
    ]
    labels = ["O", "B-X", "I-X"]
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=4,
        intermediate_size=4,
        num_attention_heads=1,
        num_hidden_layers=1,
        id2label=dict(enumerate(labels)),
    )
    model = transformers.BertForTokenClassification(config).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.fill_(name.endswith("LayerNorm.weight"))
    tags = [labels.index(tag_of.get(token, "O")) for token in tokens]
    model.bert.embeddings.word_embeddings.weight.copy_(torch.eye(4)[tags])
    model.classifier.weight.copy_(5 * torch.eye(4)[:3])
    model.save_pretrained(folder)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(folder)
    return Annotator(folder)


@pytest.mark.parametrize(
    ("tag_of", "text", "expected"),
    [
        ({"gab": "B-X"}, "we took gabapin", ["gabapin"]),
        ({"Ankara": "B-X"}, "to Ankara'dan", ["Ankara"]),
        ({"서": "B-X", "##울": "I-X"}, "서울에", ["서울"]),
    ],
)
def test_a_model_that_leaves_the_probe_in_doubt(tmp_path, tag_of, text, expected):
    annotator = scripted(tmp_path, tag_of)
    assert annotator.models[0].defaults.word_rule == "stems"
    assert annotator.annotate([text]).flatten().field("text").to_pylist() == expected


def test_a_model_that_tags_links_by_their_first_token_gets_them_whole(tmp_path):
    annotator = scripted(tmp_path, {"https": "B-X", "##ap": "B-X", "##in": "B-X"})
    found = annotator.annotate(["to https://a.no/to ."]).flatten().field("text")
    assert found.to_pylist() == ["https://a.no/to"]


def test_a_type_that_opens_with_inside_is_not_lost(real_model, real_annotator, tmp_path):
    model = transformers.AutoModelForTokenClassification.from_pretrained(real_model)
    begin, inside = (model.config.label2id[label] for label in ("B-LOC", "I-LOC"))
    with torch.no_grad():
        for parameter in model.classifier.parameters():
            parameter[inside] = parameter[begin]
        model.classifier.bias[begin] -= 20
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(real_model).save_pretrained(tmp_path)

    texts = ["Ada Berg left Norway for Chile."]
    expected = real_annotator.annotate(texts).flatten().field("label")
    annotator = Annotator(tmp_path)
    assert (annotator.options.scheme, annotator.models[0].defaults.iob1_types) == (
        "mixed",
        ("LOC",),
    )
    for each in (annotator, Annotator(tmp_path, scheme="iob2")):
        assert each.annotate(texts).flatten().field("label") == expected


def test_a_model_with_types_for_addresses_gets_them(tiny_model):
    def words_read(*types):
        labels = ("O", *(f"{prefix}-{name}" for name in types for prefix in "BI"))
        annotator = Annotator(tiny_model(labels=labels), reading="words", aggregation="first")
        return "".join(annotator.words(["<p>At https://a.no</p>"]).flatten().field("text").tolist())

    assert words_read("PER") == "At"
    assert words_read("PER", "URL") == "Athttps://a.no"


def test_only_an_address_may_cross_a_break(tiny_model):
    def found(name):
        annotator = Annotator(tiny_model(labels=(f"I-{name}",)))
        return annotator.annotate(["Ada Road\n\nOslo"]).flatten().field("text").to_pylist()

    assert found("home_address") == ["Ada Road\n\nOslo"]
    assert found("EMAIL_ADDRESS") == ["Ada Road", "Oslo"]


def test_a_model_trained_by_the_first_release_reads_as_before(tmp_path):
    record = {"scheme": "iob2", "window": 64, "word_rule": "compound"}
    options = Annotator(build_model(tmp_path / "old", batchner=record)).options
    found = (options.reading, options.aggregation, options.clean, options.window, options.overlap)
    assert found == ("words", "first", False, 64, 8)


@pytest.mark.parametrize("entry", [{"reading": "bytes"}, {"cleaning": ["all"]}, {"window": "a"}])
def test_a_wrong_record_is_refused(cli, tiny_model, tmp_path, entry):
    config = shutil.copytree(tiny_model(), tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"batchner": entry}))
    result = cli("show", "--text", "Oslo", "--model", config.parent)
    assert (result.code, "Correct the entry" in result.stderr) == (2, True)
