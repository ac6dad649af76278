"""The manual's examples run and print what it shows, and its links lead somewhere.

A `console` block shows each command's output below it, and a `text` block straight after an `sh`
or `python` block shows that block's. All of stdout must be there, and any of stderr may be.
`...` stands for the rest of a line or, alone, for any lines. Scores and timings may differ.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.conftest import Result

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Placeholders, set-up, benchmarks, and what needs a cluster.
NOT_RUNNABLE = re.compile(r"\b(CORPUS|GOLD|DIR)\b|\./dev|pip install|benchmarks|s3://")
# What the pages take for granted, made the way they describe.
GIVEN = {
    "output.md": "batchner annotate sample_data/notes.parquet -o out",
    "unattended.md": "batchner annotate sample_data/notes.parquet -o out",
    "scaling.md": r"""printf 'inputs = "sample_data/notes.parquet"\noutput = "out"' > job.toml""",
}

BLOCK = re.compile(
    r"^(?P<skip><!-- not run.*\n+)?```(?P<kind>python|sh|console)\n(?P<code>(?s:.*?))^```\n"
    r"(?:\n```text\n(?P<shown>(?s:.*?))^```)?",
    re.MULTILINE,
)
# A command goes on after a backslash, and to the end of a here-document.
COMMAND = re.compile(
    r"^\$ (?P<code>.*<<-?'?(?P<end>\w+)'?.*\n(?s:.*?)^(?P=end)\n|(?:.*\\\n)*.*\n)"
    r"(?P<shown>(?:(?!\$ ).*\n)*)",
    re.MULTILINE,
)
VARIES = re.compile(r"\b[01]\.\d\d+\b|[\d.,]+ (?:s|min|[kMG]B|\w+/s)\b")


class Example(NamedTuple):
    is_python: bool
    code: str
    #: None where the page shows no output.
    shown: str | None = None


def examples(markdown):
    for block in BLOCK.finditer(markdown):
        if block["skip"] or NOT_RUNNABLE.search(block["code"]):
            continue
        if block["kind"] == "console":
            for command in COMMAND.finditer(block["code"]):
                yield Example(False, command["code"], command["shown"].strip("\n") or None)
        else:
            yield Example(block["kind"] == "python", block["code"], block["shown"])


def shows(shown, stdout, stderr=""):
    def lines(text):
        tidied = (
            " ".join(VARIES.sub("#", line).split()) for line in text.lstrip("\ufeff").splitlines()
        )
        return [line for line in tidied if line]

    def pattern(line):
        return "(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"

    printed, logged = ("".join(f"{line}\n" for line in lines(text)) for text in (stdout, stderr))
    wanted = [
        pattern(line)
        for line in lines(shown)
        if line == "..." or not re.search(f"^{pattern(line)}", logged, re.MULTILINE)
    ]
    return bool(re.fullmatch("".join(wanted), printed))


@pytest.fixture
def run(cli, capsys, monkeypatch, tmp_path):
    """Python and plain `batchner` commands run in this process, which has torch loaded already."""
    shutil.copytree(ROOT / "sample_data", tmp_path / "sample_data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}

    def in_python(code):
        capsys.readouterr()
        exec(code, names)
        return Result(0, *capsys.readouterr())

    def in_shell(code):
        lines = code.replace("\\\n", "").strip().splitlines()
        unquoted = re.sub(r"""'[^']*'|"[^"$]*\"""", "", code)
        if re.search(r"[|<>*$&;~`]", unquoted) or not all(s.startswith("batchner ") for s in lines):
            return in_bash(code)
        results = [cli(*shlex.split(line, comments=True)[1:]) for line in lines]
        streams = (
            "".join(getattr(each, name) for each in results) for name in ("stdout", "stderr")
        )
        return Result(max(each.code for each in results), *streams)

    def in_bash(code):
        done = subprocess.run(
            ["bash", "-ec", f"{code}\nenv -0 > .env"], capture_output=True, text=True
        )
        if not done.returncode:
            for setting in filter(None, Path(".env").read_text().split("\0")):
                monkeypatch.setenv(*setting.split("=", 1))
        return Result(done.returncode, done.stdout, done.stderr)

    return lambda example: (in_python if example.is_python else in_shell)(example.code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_print_what_the_page_shows(page, run):
    given = [Example(False, GIVEN[page.name])] if page.name in GIVEN else []
    for example in [*given, *examples(page.read_text())]:
        result = run(example)
        report = f"{example.code}\nshows:\n{example.shown}\ngives:\n{result.stderr}{result.stdout}"
        shows_error = re.search(r"^Error: ", example.shown or "", re.MULTILINE)
        assert bool(result.code) == bool(shows_error), report
        assert example.shown is None or shows(example.shown, result.stdout, result.stderr), report


def test_wrong_output_is_noticed():
    stdout, stderr = "Oslo 0.98\n\n3 rows\n", "Loading.\nDone in 1.5 s.\n"
    assert shows("Done in 20.1 s.\nOslo  0.99\n3 rows", stdout, stderr)
    assert shows("Oslo ...\n...", stdout)
    for wrong in ("Oslo 0.98", "Oslo 0.98\n4 rows", "3 rows\nOslo 0.98", "...\nFailed."):
        assert not shows(wrong, stdout, stderr)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
