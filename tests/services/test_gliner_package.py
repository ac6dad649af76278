"""The `gliner` package is the reference. It needs an older transformers, and so its own venv."""

import json
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from batchner import Annotator
from tests.tiny_gliner import build_base, scores_by_span
from tests.tiny_models import SAMPLE_TEXTS

PACKAGE = "gliner==0.2.29"
TYPES = ["person", "drug name", "Company", "e-mail address", "città"]
# Low enough that each random model finds many spans.
MIN_SCORE = 0.35
SENTENCES = [
    *(s for text in SAMPLE_TEXTS for s in re.split(r"(?<=[.!?])\s+", text) if 0 < len(s) < 200),
    "Dr. Zoë O'Neil-Smith (née Ångström) paid $1,250.50 to x_y@example.org on 3/4/21!",
    # Nothing that SentencePiece respells, such as "…": the package's transformers skips that step.
    "Москва и 北京 не похожи на São Paulo?",
    "  Tabs\tand\nline ends <<ENT>> [SEP] stay text.",
    "Oslo",
    "Ada went to Oslo, " * 18,
]
#: Each with its encoder's family, its layout on disk, and its settings.
VARIANTS = {
    "markerV0": ("deberta-v2", "v2.1", {}),
    "marker": ("deberta-v2", "v2.1", {"span_mode": "marker", "hidden_size": 48}),
    "token-level": ("deberta-v2", "torch", {"span_mode": "token_level"}),
    "two LSTM layers": ("deberta-v2", "safetensors", {"num_rnn_layers": 2, "max_width": 3}),
    "no LSTM": ("bert", "torch", {"num_rnn_layers": 0, "embed_ent_token": False}),
    "ModernBERT": ("modernbert", "safetensors", {"span_mode": "token_level"}),
    "XLM-R": ("xlm-roberta", "v2.1", {}),
}


@pytest.fixture(scope="module")
def package_python(tmp_path_factory):
    """It sees our packages behind its own, so that torch is not installed a second time."""
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, symlinks=True)
    own = sysconfig.get_path("purelib", "venv", {"base": folder})
    Path(own, "behind.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin/python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-compile"]
    subprocess.run([*install, "--no-warn-conflicts", PACKAGE], check=True)
    return python


@pytest.fixture(scope="module")
def models(package_python, tmp_path_factory):
    """The folder of checkpoints that the package has saved, each beside what it finds."""
    folder = tmp_path_factory.mktemp("models")
    families = {family for family, _, _ in VARIANTS.values()}
    bases = {family: build_base(folder / f"base-{family}", family) for family in families}
    models = [
        (str(folder / name), {"model_name": bases[family], "hidden_size": 32, **settings}, layout)
        for name, (family, layout, settings) in VARIANTS.items()
    ]
    request = json.dumps({"models": models, "texts": SENTENCES, "types": TYPES, "least": MIN_SCORE})
    script = Path(__file__).with_name("gliner_reference.py")
    subprocess.run([package_python, "-P", script], input=request, text=True, check=True)
    return folder


def scores_in(rows):
    by_row = enumerate(map(scores_by_span, rows))
    return {(row, *span): score for row, scores in by_row for span, score in scores.items()}


@pytest.mark.parametrize("variant", VARIANTS)
def test_spans_and_scores_are_the_packages(models, variant):
    exactly = {"clean": False, "device": "cpu", "precision": "fp32"}
    annotator = Annotator(models / variant, types=TYPES, min_score=MIN_SCORE, **exactly)
    ours = scores_in(annotator.annotate(SENTENCES).to_pylist())
    theirs = scores_in(json.loads((models / f"{variant}.json").read_text()))
    shared = ours.keys() & theirs.keys()
    print(f"{variant}: {len(shared)} shared of {len(ours)} and {len(theirs)}")
    assert len(theirs) > 50
    assert len(shared) >= 0.995 * max(len(ours), len(theirs))
    assert max(abs(ours[span] - theirs[span]) for span in shared) < 1e-4
