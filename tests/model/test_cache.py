"""A model is prepared once. Whatever becomes of its prepared files costs only time."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from batchner import Annotator, BatchnerError
from batchner.finders.model import preparing
from batchner.model import cache, engine
from batchner.model.hardware import choose_hardware
from tests.parity import mixed_batch, relative_error
from tests.tiny_models import BIO, SAMPLE_TEXTS

pytestmark = pytest.mark.skipif(
    not choose_hardware("cpu", "auto").has_openvino, reason="needs OpenVINO and an x86 CPU"
)

WIDE = {"hidden_size": 256, "num_attention_heads": 4, "noise": 0.02}


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache/batchner/models").glob("*"))


@pytest.fixture
def model(tiny_model, tmp_path):
    return Path(shutil.copytree(tiny_model(**WIDE), tmp_path / "model"))


@pytest.fixture
def preparations(monkeypatch):
    calls, prepare = [], preparing.prepare
    monkeypatch.setattr(preparing, "prepare", lambda *each: calls.append(1) or prepare(*each))
    return calls


def words(model, **options):
    return Annotator(str(model), device="cpu", **options).words(SAMPLE_TEXTS).to_pylist()


def retrain(model, name):
    weights = load_file(model / "model.safetensors")
    weights[name] = np.ascontiguousarray(weights[name][::-1])
    before = (model / "model.safetensors").stat()
    save_file(weights, model / "new", {"format": "pt"})
    os.utime(model / "new", ns=(before.st_atime_ns, before.st_mtime_ns))
    (model / "new").replace(model / "model.safetensors")


@pytest.mark.parametrize(
    ("family", "precision"),
    [("bert", "int8"), ("roberta", "auto"), ("xlm-roberta", "fp32"), ("deberta-v2", "auto")],
)
def test_later_uses_equal_the_first(tiny_model, preparations, family, precision):
    model = tiny_model(family, **WIDE)
    first = words(model, precision=precision)
    preparations.clear()
    assert words(model, precision=precision) == first
    assert not preparations


PROGRAM = """
import sys
from batchner.cli.main import main
try:
    main()
finally:
    print(list(filter(sys.modules.get, ["torch", "transformers", "openvino_telemetry"])))
"""


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="a GPU needs torch")
@pytest.mark.parametrize(
    "arguments",
    [
        ["annotate", "in.jsonl", "-o", "out"],
        ["annotate", "in.jsonl", "-o", "out", "--shard", "0/2"],
        ["show", "--text", "Anna lives in Oslo."],
    ],
)
def test_a_later_use_needs_neither_torch_nor_transformers(model, tmp_path, entries, arguments):
    (tmp_path / "in.jsonl").write_text(json.dumps({"text": "Zyxwv lives in Oslo."}))
    words(model)
    (entry,) = entries()
    files = {path: path.read_bytes() for path in entry.iterdir()}
    command = [sys.executable, "-c", PROGRAM, *arguments, "--model", model]
    root = {"PYTHONPATH": str(Path(__file__).parents[2])}
    ended = subprocess.run(
        command, cwd=tmp_path, env=os.environ | root, capture_output=True, text=True
    )
    assert (ended.returncode, ended.stdout.splitlines()[-1]) == (0, "[]"), ended.stderr
    assert {path: path.read_bytes() for each in entries() for path in each.iterdir()} == files


def test_a_model_is_known_by_its_content(model, tmp_path, preparations):
    first = words(model)
    assert words(shutil.copytree(model, tmp_path / "copy")) == first
    assert len(preparations) == 1

    retrain(model, "bert.encoder.layer.0.output.dense.weight")
    assert words(model) != first
    labels = [label.replace("PER", "WHO") for label in BIO]
    assert "WHO" in Annotator(str(model), device="cpu", labels=labels).models[0].types
    settings = json.loads((model / "tokenizer_config.json").read_text())
    (model / "tokenizer_config.json").write_text(json.dumps(settings | {"do_lower_case": True}))
    words(model)
    assert len(preparations) == 4


@pytest.mark.parametrize("changed", ["processor", "_software"])
def test_another_processor_or_release_prepares_anew(model, monkeypatch, preparations, changed):
    words(model)
    monkeypatch.setattr(cache, changed, lambda: "another")
    words(model)
    assert len(preparations) == 2


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_damaged_entry_is_replaced(model, entries, preparations, damage):
    first = words(model)
    files = list(entries()[0].iterdir())
    for path in files:
        damage(path)
        assert words(model) == first
    assert words(model) == first
    assert len(preparations) == 1 + len(files)


def test_a_cache_that_cannot_be_written_changes_nothing(model, tmp_path, monkeypatch, caplog):
    first = words(model)
    monkeypatch.setenv("XDG_CACHE_HOME", str(model / "config.json"))
    assert words(model) == first
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_several_may_prepare_at_once(model, entries):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(words, [model] * 4))
    assert results == [words(model)] * 4
    assert len(entries()) == 1


def test_a_model_that_changes_while_it_is_prepared_is_not_kept(model, monkeypatch, entries):
    load = preparing.load_checkpoint

    def load_retrained(*arguments):
        retrain(model, "classifier.weight")
        return load(*arguments)

    monkeypatch.setattr(preparing, "load_checkpoint", load_retrained)
    words(model)
    assert not entries()


def test_a_batch_that_overflows_is_computed_again_from_the_checkpoint(model):
    def restored():
        forward = Annotator(str(model), device="cpu").models[0].network.runner.forward
        expected = forward(batch)
        forward.guarded = lambda _: np.full_like(expected, np.inf)
        return forward, expected

    if choose_hardware("cpu", "auto").precision == "fp32":
        pytest.skip("nothing is wider than fp32")
    words(model)
    batch = mixed_batch()
    (forward, expected), (too_late, _) = restored(), restored()
    assert relative_error(forward(batch), expected) < 3e-2
    retrain(model, "classifier.weight")
    with pytest.raises(BatchnerError, match="changed while it was in use"):
        too_late(batch)


def test_a_model_on_torch_is_probed_and_checked_only_once(tiny_model, monkeypatch):
    first = words(tiny_model("modernbert"))
    monkeypatch.delattr(preparing, "settle_defaults")
    monkeypatch.delattr(engine, "ParityCheck")
    assert words(tiny_model("modernbert")) == first


def test_a_path_that_failed_once_is_tried_again(model, monkeypatch, preparations):
    def engine_in_use():
        return Annotator(str(model), device="cpu").models[0].engine

    with monkeypatch.context() as patch:
        patch.setattr("batchner.model.kernels.openvino_graph.graph_of", None)
        assert engine_in_use() == "packed encoder"
    assert engine_in_use() == engine_in_use() == "packed encoder on OpenVINO"
    assert len(preparations) == 2


@pytest.mark.parametrize(
    ("most_bytes", "most_entries", "free", "kept"),
    [
        (2500, 100, 1 << 40, "ad"),
        (1 << 30, 3, 1 << 40, "acd"),
        (10, 100, 1 << 40, "d"),
        (1 << 30, 100, 1000, "ad"),
    ],
)
def test_those_that_were_last_used_stay(
    tmp_path, monkeypatch, most_bytes, most_entries, free, kept
):
    def store(name):
        cache.store(folder / name, lambda each: (each / "weights").write_bytes(bytes(1000)))

    folder = tmp_path / "entries"
    for age, name in enumerate("abc"):
        store(name)
        os.utime(folder / name, (age, age))
    assert cache.is_whole(folder / "a")
    a_moment_before = (folder / "a").stat().st_mtime - 1
    os.utime(folder / "a", (a_moment_before, a_moment_before))
    monkeypatch.setattr(cache, "_MOST_BYTES", most_bytes)
    monkeypatch.setattr(cache, "_MOST_ENTRIES", most_entries)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    store("d")
    assert "".join(sorted(path.name for path in folder.iterdir())) == kept


def test_every_piece_of_a_large_file_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PIECE_BYTES", 10)
    monkeypatch.setattr(cache, "_BLOCK_BYTES", 4)
    entries = set()
    for place in range(35):
        (tmp_path / "model.safetensors").write_bytes(bytes(place) + b"x" + bytes(34 - place))
        entries.add(cache.entry_for(tmp_path))
    assert len(entries) == 35
