"""tests/services/test_gliner_package.py compares with the `gliner` package itself."""

import functools
import json
import pickle
import random
import re
import shutil
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from huggingface_hub import constants

from batchner import Annotator, UsageError
from tests.gpu import fake_card
from tests.tiny_gliner import TinyGliner, build_base, scores_by_span, surest_first
from tests.tiny_models import SAMPLE_TEXTS

TYPES = ["person", "drug name", "city"]
SENTENCES = [
    "Ada Byron-King paid $12.50 for aspirin in Oslo.",
    "Zoë met x_y in São Paulo, and <<ENT>> is only text.",
    "Oslo",
    "Oslo",
    "A well - known word, a well-known word.",
]


@pytest.fixture
def run(cli):
    def checked(*arguments, code=0):
        result = cli(*arguments)
        assert result.code == code, result.stderr
        return result

    return checked


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    @functools.cache
    def base(family):
        return build_base(tmp_path_factory.mktemp("base"), family)

    @functools.cache
    def build(span_mode="markerV0", family="deberta-v2", whole=True, **settings):
        model = TinyGliner(base(family), span_mode, **settings)
        return model, model.save(tmp_path_factory.mktemp("gliner"), whole)

    return build


def load(folder, types=TYPES, **options):
    return Annotator(folder, types=types, **{"device": "cpu", "precision": "fp32", **options})


def found_in(annotator, texts):
    return [scores_by_span(row) for row in annotator.annotate(texts).to_pylist()]


def assert_same(found, expected):
    assert sum(map(len, expected)) >= len(expected)
    assert found == [pytest.approx(row, abs=1e-4) for row in expected]


@pytest.mark.parametrize(
    "variant",
    [
        {"whole": False},
        {"span_mode": "marker"},
        {"span_mode": "token_level"},
        {"family": "bert", "embed_ent_token": False},
        {"family": "modernbert"},
    ],
    ids=str,
)
def test_each_variant_finds_what_the_long_way_does(tiny, variant):
    model, folder = tiny(**variant)
    annotator = load(folder, clean=False, min_score=0.3)
    assert annotator.models[0].engine == "packed encoder"
    expected = [surest_first(model.candidates(text, TYPES, 0.3)) for text in SENTENCES]
    assert_same(found_in(annotator, SENTENCES), expected)


def test_more_types_than_it_was_trained_on_run_in_groups_that_compete(tiny):
    model, folder = tiny(max_types=2)
    expected = [
        surest_first(model.candidates(text, TYPES[:2]) + model.candidates(text, TYPES[2:]))
        for text in SENTENCES
    ]
    assert_same(found_in(load(folder, clean=False), SENTENCES), expected)


def test_a_long_text_is_read_to_its_end_in_windows_of_whole_sentences(tiny):
    model, folder = tiny()
    sentence = "Ada Byron paid for aspirin in Oslo. "
    alone = surest_first(model.candidates(sentence, TYPES, 0.3))
    expected = {
        (start + shift, end + shift, name): score
        for shift in range(0, 200 * len(sentence), len(sentence))
        for (start, end, name), score in alone.items()
    }
    window = len(model.tokenizer(sentence).input_ids) + 4
    assert_same(found_in(load(folder, window=window, min_score=0.3), [sentence * 200]), [expected])


@pytest.mark.parametrize("span_mode", ["markerV0", "token_level"])
@pytest.mark.parametrize("clean", [True, False])
def test_spans_are_flat_and_exact_whatever_the_text_and_its_neighbours(tiny, span_mode, clean):
    rng = random.Random(0)
    pieces = [*SAMPLE_TEXTS[0].split(), "<p>", "</p>", "&amp;", "\n\n", "\u200b", "\u200e", "😀"]
    pieces += ["東京", "e\u0301", "\x03", "x" * 90, "“", "co-\nop"]
    texts = [" ".join(rng.choices(pieces, k=rng.choice([0, 1, 9, 120]))) for _ in range(30)]
    annotator = load(tiny(span_mode)[1], clean=clean, window=24, min_score=0)
    rows = annotator.annotate([*texts, None]).to_pylist()
    assert rows.pop() is None
    for text, entities in zip(texts, rows, strict=True):
        edges = [edge for each in entities for edge in (each["start"], each["end"])]
        assert edges == sorted(edges)
        for each in entities:
            assert each["text"] == text[each["start"] : each["end"]] == each["text"].strip() != ""
            assert not (clean and "</p>" in each["text"])
        if not clean:
            # With no least score, each word lies in some span, unless no window can hold it.
            covered = "".join(each["text"] for each in entities)
            lost = sum(map(str.isalnum, text)) - sum(map(str.isalnum, covered))
            assert 0 <= lost <= 9 * text.count("x" * 90)
    alone = [found_in(annotator, [text])[0] for text in texts[:8]]
    assert_same([scores_by_span(row) for row in rows[:8]], alone)


def test_bf16_and_a_pickled_copy_agree(tiny):
    exact = load(tiny()[1])
    (expected,) = found_in(exact, SENTENCES[:1])
    assert found_in(pickle.loads(pickle.dumps(exact)), SENTENCES[:1]) == [expected]
    (rounded,) = found_in(load(tiny()[1], precision="bf16"), SENTENCES[:1])
    surest = max(expected, key=expected.get)
    assert rounded[surest] == pytest.approx(expected[surest], abs=0.03)


def test_it_runs_on_a_card(tiny, monkeypatch):
    folder = tiny(family="bert", embed_ent_token=False)[1]
    (expected,) = found_in(load(folder, min_score=0.3), SENTENCES[:1])
    fake_card.install(monkeypatch)
    annotator = load(folder, min_score=0.3, device="cuda", precision="auto")
    assert "CUDA graphs" in annotator.models[0].engine
    assert found_in(annotator, SENTENCES)[0] == pytest.approx(expected, abs=0.01)


def test_the_types_are_a_setting_of_a_job_but_their_order_is_kept(tiny, run, tmp_path):
    source, output = tmp_path / "in.jsonl", tmp_path / "out"
    line = json.dumps({"text": SENTENCES[0]}) + "\n"
    job = ["annotate", source, "-o", output, "--model", tiny()[1], "--types"]
    source.write_text(line)
    run(*job, "person,city")
    source.write_text(line * 2)
    assert run(*job, "city,person", "--json").json["documents"] == 1
    first, second = pq.read_table(output)["entities"].to_pylist()
    assert first == second != []
    assert min(each["score"] for each in first) > 0.5
    assert "types" in run(*job, "person,drug", code=2).stderr
    run(*job, "drug", "--overwrite", "--min-score", "0")
    assert {each["label"] for each in pq.read_table(output)["entities"][0].as_py()} == {"drug"}


def test_the_other_commands_take_one(tiny, run, tmp_path):
    text, model = SENTENCES[0], ["--model", tiny()[1], "--types", ",".join(TYPES)]
    entities = Annotator(tiny()[1], types=TYPES).annotate([text])[0].as_py()
    (gold := tmp_path / "gold.jsonl").write_text(json.dumps({"text": text, "entities": entities}))
    shown = f"[{entities[0]['label']} : {entities[0]['text']}]"
    assert shown in run("show", "--text", text, *model).stdout
    assert "100.0" in run("evaluate", gold, *model).stdout
    (source := tmp_path / "in.jsonl").write_text(json.dumps({"text": text}))
    run("redact", source, "-o", tmp_path / "hidden", *model)
    (hidden,) = pq.read_table(tmp_path / "hidden")["text"].to_pylist()
    assert not any(each["text"] in hidden for each in entities if len(each["text"]) > 3)


def test_what_needs_a_tag_for_each_word_is_refused(tiny, run, tmp_path):
    folder, made = tiny()[1], tmp_path / "made"
    rows = [{"text": f"Ada {n}", "entities": [[0, 3, "PER"]]} for n in range(40)]
    (gold := tmp_path / "gold.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for command in [
        ["train", gold, "--base", folder, "-o", made],
        ["distill", gold, "--model", folder, "-o", made],
    ]:
        assert "GLiNER" in run(*command, code=2).stderr
    shown = run("show", "--text", "Ada", "--model", folder, "--types", "a", "--words", code=2)
    assert "Drop --words" in shown.stderr
    with pytest.raises(UsageError, match="gives words no tags"):
        load(folder).words(["Ada"])


def test_words_are_refused_before_a_row_of_its_language_comes(tiny, tiny_model):
    with pytest.raises(UsageError, match="Drop --words"):
        Annotator({"en": tiny_model(), "other": tiny()[1]}, types="a", words=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": None}, "--types 'person,"),
        ({"types": ["very " * 600]}, "shorter names"),
        ({"words": True}, "Drop --words"),
        ({"draft": "draft"}, "Drop --draft"),
        ({"precision": "int8"}, "does not run in int8"),
        ({"window": 510}, "--window is 510"),
    ],
)
def test_options_that_it_cannot_follow_are_refused(tiny, options, message):
    with pytest.raises(UsageError, match=message):
        load(tiny()[1], **options)


@pytest.fixture
def copy(tiny, tmp_path):
    return Path(shutil.copytree(tiny(whole=False)[1], tmp_path / "copy"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"span_mode": "markerV1"}, "span_mode 'markerV1'"),
        ({"labels_encoder": "BAAI/bge-small-en"}, "labels_encoder 'BAAI/bge-small-en'"),
        ({"words_splitter_type": "stanza"}, "words_splitter_type 'stanza'"),
        ({"encoder_config": {"model_type": "mt5"}}, "a mt5 encoder"),
        ({"span_mode": "token_level"}, "lacks scorer"),
        ({"max_width": "wide"}, "max_width"),
        ({"max_types": 0}, "max_types"),
        ({"model_name": "/no/such/base"}, "/no/such/base, the model_name"),
    ],
)
def test_other_variants_and_faulty_settings_are_refused_by_name(copy, settings, message):
    path = copy / "gliner_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    with pytest.raises(UsageError, match=message):
        load(copy)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_weights_that_are_unused_or_missing_or_hold_code_are_refused(copy):
    path = copy / "pytorch_model.bin"
    weights = torch.load(path)
    for changed, message in [
        (weights | {"cross_fuser.weight": torch.ones(1)}, "cross_fuser.weight"),
        ({name: w for name, w in weights.items() if ".layer.1." not in name}, "lacks"),
        (weights | {"code": Touch(copy / "ran")}, "pytorch_model.bin does not hold plain weights"),
    ]:
        path.unlink()
        torch.save(changed, path)
        with pytest.raises(UsageError, match=message):
            load(copy)
    assert not (copy / "ran").exists()


@pytest.mark.parametrize("name", ["gliner_config.json", "pytorch_model.bin"])
def test_a_file_that_is_cut_short_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:30])
    with pytest.raises(UsageError, match=name):
        load(copy)


def test_the_tokenizer_of_another_base_is_refused(copy, tiny_model):
    (copy / "gliner_config.json").write_text(json.dumps({"model_name": tiny_model("deberta-v2")}))
    with pytest.raises(UsageError, match="tokenizer it was trained with"):
        load(copy)


class Hub(BaseHTTPRequestHandler):
    """Serves the folders in `server.models`, each at one commit."""

    def do_GET(self):
        match = re.search(r"some/(\w+)/(resolve|revision|tree)/\w+/?([^?]*)", self.path)
        model, kind, name = match.groups()
        files = {path.name: path.read_bytes() for path in self.server.models[model].iterdir()}
        tree = [
            {"type": "file", "path": path, "size": len(data), "oid": sha1(data).hexdigest()}
            for path, data in files.items()
        ]
        listing = tree if kind == "tree" else {"id": f"some/{model}", "sha": "a" * 40}
        body = files.get(name, b"") if kind == "resolve" else json.dumps(listing).encode()
        self.server.fetched.add((model, name))
        self.send_response(200 if body else 404)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        if not body:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def test_an_older_one_on_the_hub_borrows_from_its_base_and_then_needs_no_hub(
    copy, tmp_path, monkeypatch
):
    expected = found_in(load(copy), SENTENCES)
    settings = json.loads((copy / "gliner_config.json").read_text())
    (copy / "gliner_config.json").write_text(json.dumps(settings | {"model_name": "some/base"}))
    (copy / "README.md").write_text("A card.")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.models, hub.fetched = {"gliner": copy, "base": Path(settings["model_name"])}, set()
        url = f"http://127.0.0.1:{hub.server_port}"
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        assert found_in(load("some/gliner"), SENTENCES) == expected
        hub.shutdown()
    assert {("base", "spm.model"), ("gliner", "README.md")} <= hub.fetched
    assert ("base", "model.safetensors") not in hub.fetched
    assert found_in(load("some/gliner"), SENTENCES) == expected
