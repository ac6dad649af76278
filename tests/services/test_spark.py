"""The manual's example in real Spark, which is installed beside the project on first use."""

import os
import shutil
import subprocess
import sys

import pyarrow.parquet as pq

from batchner import Annotator
from tests.services.servers import ROOT
from tests.test_docs import BLOCK

PACKAGES = ROOT / ".venv-spark"


def test_the_manuals_example_gives_the_annotators_entities(tmp_path):
    assert shutil.which("java"), "Install Java 17 or later."
    if not PACKAGES.exists():
        install = [sys.executable, "-m", "pip", "install", "--target", PACKAGES, "pyspark>=4"]
        subprocess.run(install, check=True)
    blocks = BLOCK.finditer((ROOT / "docs/results.md").read_text())
    (code,) = (block["code"] for block in blocks if "mapInArrow" in block["code"])
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    settings = {
        "PYTHONPATH": os.pathsep.join(map(str, [PACKAGES, ROOT])),
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_SUBMIT_ARGS": "--master local[1] --conf spark.ui.enabled=false pyspark-shell",
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | settings, check=True
    )

    def spans(entities):
        return [[(e["start"], e["end"], e["label"]) for e in own] for own in entities.to_pylist()]

    written = pq.read_table(tmp_path / "annotated")
    assert written.column_names == ["id", "text", "topic", "entities"]
    assert spans(written["entities"]) == spans(Annotator().annotate(written["text"].to_pylist()))
    assert written["entities"][0][0]["text"].as_py() == "Marie Curie"
