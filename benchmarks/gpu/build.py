"""`./dev gpu-kit DIR`: a folder with all that a bare GPU machine lacks. Needs the network."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from functools import partial
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
import transformers

from benchmarks.annotate.corpora import read_sentences
from benchmarks.gpu.text import default_sentences, labelled_news

ROOT = Path(__file__).parents[2]
_SOURCES = ["batchner", "benchmarks", "tests/gpu", "sample_data"]
_FILES = [
    "LICENSE",
    "pyproject.toml",
    *(f"tests/{n}.py" for n in ("conftest", "parity", "tiny_models")),
]
# What annotating and the tests import beyond torch, transformers, pyarrow, click and their needs.
_WHEELS = ["msgspec", "eldc", "backports.zstd", "pytest", "pluggy", "iniconfig"]
# 0.23.2 drops all but the start of a long text that is cut into windows, as the peers do.
_WHEELS += ["tokenizers==0.23.3"]
_PLATFORMS = ["manylinux_2_28_x86_64", "manylinux2014_x86_64"]
_BERT_BASE = "google-bert/bert-base-cased"
_SMALL_BASE = "sentence-transformers/all-MiniLM-L6-v2"
_SMALL_LAYERS, _SMALL_VOCABULARY, _TRAINING_SENTENCES = 4, 12_000, 800
_MOST_TEXT_BYTES, _MOST_BYTES = 4 << 20, 45 << 20
_RUN = """#!/bin/sh
PYTHONPATH=$(dirname "$0") exec "${PYTHON:-python3}" -P -m benchmarks.gpu.run "$@"
"""


def main() -> None:
    parser = argparse.ArgumentParser(
        "./dev gpu-kit", description="Build the kit for a GPU machine."
    )
    parser.add_argument("folder", type=Path, help="a new folder, or a kit whose code to renew")
    parser.add_argument("--corpus", help="take the text from this input of batchner annotate")
    parser.add_argument("--python", default="3.12", help="the version on the GPU machine")
    arguments = parser.parse_args()
    kit = arguments.folder
    is_kit = (kit / "batchner.dist-info").exists()
    if kit.is_file() or (any(kit.glob("*")) and not is_kit):
        parser.error(f"{kit} holds something other than a kit. Name a new folder.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    copy_code(kit)
    if arguments.corpus or not (kit / "sentences.txt").exists():
        write_text(kit / "sentences.txt", arguments.corpus)
    for name, make in [
        (f"libraries-{arguments.python}.zip", partial(fetch_libraries, arguments.python)),
        ("bert-base", fetch_shape),
        ("small", train_small),
    ]:
        if not (kit / name).exists():
            print(f"Making {kit / name}", file=sys.stderr)
            with tempfile.TemporaryDirectory() as work:
                make(Path(work, name))
                shutil.move(Path(work, name), kit / name)

    size = sum(path.stat().st_size for path in kit.rglob("*"))
    if size >= _MOST_BYTES:
        sys.exit(
            f"{kit} has {size / 2**20:.1f} MiB, more than a kit may. Build it in a new folder."
        )
    print(f"{kit} has {size / 2**20:.1f} MiB. On the GPU machine: {kit.name}/run RESULTS")


def copy_code(kit: Path) -> None:
    for name in _SOURCES:
        shutil.rmtree(kit / name, ignore_errors=True)
        shutil.copytree(ROOT / name, kit / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in _FILES:
        shutil.copy(ROOT / name, kit / name)
    # Outputs record the release that wrote them.
    release = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    (kit / "batchner.dist-info").mkdir(exist_ok=True)
    metadata = f"Metadata-Version: 2.1\nName: batchner\nVersion: {release}\n"
    (kit / "batchner.dist-info/METADATA").write_text(metadata)
    (kit / "run").write_text(_RUN)
    (kit / "run").chmod(0o755)


def write_text(path: Path, corpus: str | None) -> None:
    sentences = read_sentences(corpus, _MOST_TEXT_BYTES) if corpus else default_sentences()
    path.write_bytes("\n".join(sentences).encode()[:_MOST_TEXT_BYTES].rpartition(b"\n")[0])


def fetch_libraries(python: str, archive: Path) -> None:
    """The wheels' contents, without the C sources that make up most of eldc's."""
    wheels = archive.with_name("wheels")
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
    command += ["--only-binary=:all:", "--python-version", python, "--dest", wheels]
    command += [f"--platform={platform}" for platform in _PLATFORMS]
    subprocess.run([*command, *_WHEELS], check=True)
    with zipfile.ZipFile(archive, "w") as joined:
        for wheel in map(zipfile.ZipFile, wheels.iterdir()):
            for member in wheel.infolist():
                if not member.filename.endswith((".c", ".h")):
                    joined.writestr(member, wheel.read(member))


def fetch_shape(folder: Path) -> None:
    """BERT-base's weights are too large to carry, and speed does not depend on them."""
    transformers.AutoConfig.from_pretrained(_BERT_BASE).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(_BERT_BASE).save_pretrained(folder)


def train_small(folder: Path) -> None:
    """What rounding does to spans shows only with trained weights."""
    base, gold, trained = (folder.with_name(name) for name in ("base", "gold.jsonl", "trained"))
    cut_down(base)
    gold.write_text("\n".join(map(json.dumps, labelled_news(_TRAINING_SENTENCES, seed=0))))
    command = [sys.executable, "-m", "batchner", "train", gold, "--base", base, "-o", trained]
    subprocess.run([*command, "--epochs", "1", "--device", "cpu"], check=True)
    model = transformers.AutoModelForTokenClassification.from_pretrained(trained)
    model.half().save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(trained).save_pretrained(folder)


def cut_down(folder: Path) -> None:
    """The first layers of MiniLM, with its commonest tokens and those that spell the rest."""
    ids = transformers.AutoTokenizer.from_pretrained(_SMALL_BASE).get_vocab()
    kept = [
        token
        for token in sorted(ids, key=ids.get)
        if ids[token] < _SMALL_VOCABULARY or (token.startswith("##") and len(token) == 3)
    ]
    vocabulary = {token: index for index, token in enumerate(kept)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(_SMALL_BASE, num_hidden_layers=_SMALL_LAYERS)
    table = model.get_input_embeddings()
    table.weight = torch.nn.Parameter(table.weight[[ids[token] for token in kept]])
    model.config.vocab_size = len(kept)
    model.save_pretrained(folder)


if __name__ == "__main__":
    main()
