"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Placeholders, set-up, benchmarks, and what needs a cluster.
NOT_RUNNABLE = re.compile(r"\b(CORPUS|GOLD|DIR)\b|\./dev|pip install|benchmarks|s3://")
# What the pages take for granted, made the way they describe.
GIVEN = {
    "output.md": "batchner annotate sample_data/notes.parquet -o out",
    "unattended.md": "batchner annotate sample_data/notes.parquet -o out",
    "results.md": r"printf 'Oslo B-LOC\nsleeps O\n' > gold.conll",
    "scaling.md": r"""printf 'inputs = "sample_data/notes.parquet"\noutput = "out"' > job.toml""",
}


def examples(page):
    blocks = re.findall(r"^```(python|sh|console)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [(kind, code) for kind, code in blocks if not NOT_RUNNABLE.search(code)]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for kind, code in [("sh", GIVEN.get(page.name, "")), *examples(page)]:
        if kind == "console":
            code = "\n".join(re.findall(r"^\$ (.*)", code, re.M))
        command = [sys.executable, "-c"] if kind == "python" else ["bash", "-ec"]
        done = subprocess.run(
            [*command, code],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{code}\n{done.stderr}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
