"""The manual's examples run and print what it shows, and its links lead somewhere.

A `console` block shows each command's output below it, and a `text` block straight after an `sh`
or `python` block shows that block's. All of stdout must be shown, and any of stderr may be.
`...` stands for any text in a line or, alone, for any lines. Timings may differ, and scores a bit.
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
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Placeholders, set-up, benchmarks, and what needs a cluster.
NOT_RUNNABLE = re.compile(r"\b(CORPUS|GOLD|DIR)\b|\./dev|pip install|benchmarks|s3://")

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
TIMING = re.compile(r"[\d.,]+ (?:s|tokens/s)\b")
SCORE = re.compile(r"\b([01]\.\d\d+)\b")
# bf16 moves an unsure score by a few hundredths.
SCORE_TOLERANCE = 0.05


class Example(NamedTuple):
    is_python: bool
    code: str
    shown: str


def examples(markdown):
    for block in BLOCK.finditer(markdown):
        if block["skip"] or NOT_RUNNABLE.search(block["code"]):
            continue
        if block["kind"] == "console":
            for command in COMMAND.finditer(block["code"]):
                yield Example(False, command["code"], command["shown"])
        else:
            yield Example(block["kind"] == "python", block["code"], block["shown"] or "")


def lines_of(text):
    lines = TIMING.sub("TIMING", text.lstrip("\ufeff")).splitlines()
    return [" ".join(line.split()) for line in lines if line.strip()]


def is_same_line(shown, line):
    pieces = SCORE.split(shown)
    between_scores = (".*".join(map(re.escape, piece.split("..."))) for piece in pieces[::2])
    match = re.fullmatch(SCORE.pattern.join(between_scores), line)
    scores = zip(pieces[1::2], match.groups(), strict=True) if match else ()
    return bool(match) and all(abs(float(a) - float(b)) <= SCORE_TOLERANCE for a, b in scores)


def shows(shown, stdout, stderr=""):
    def fits(wanted, printed, logged):
        if not wanted:
            return not printed
        first, *rest = wanted
        if first == "...":
            return any(fits(rest, printed[skip:], logged) for skip in range(len(printed) + 1))
        if printed and is_same_line(first, printed[0]):
            return fits(rest, printed[1:], logged)
        for number, line in enumerate(logged, 1):
            if is_same_line(first, line):
                return fits(rest, printed, logged[number:])
        return False

    return fits(lines_of(shown), lines_of(stdout), lines_of(stderr))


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


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_examples_print_what_the_page_shows(page, run):
    for example in examples(page.read_text()):
        result = run(example)
        report = f"{example.code}\nshows:\n{example.shown}\ngives:\n{result.stderr}{result.stdout}"
        shows_error = re.search(r"^Error: ", example.shown, re.MULTILINE)
        assert bool(result.code) == bool(shows_error), report
        assert shows(example.shown, result.stdout, result.stderr), report


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_no_shown_output_is_passed_over(page):
    markdown = page.read_text()
    checked = [example.shown for example in examples(markdown)]
    for shown in re.findall(r"^```text\n(.*?)^```", markdown, re.MULTILINE | re.DOTALL):
        assert shown in checked
    for block in BLOCK.finditer(markdown):
        if block["kind"] == "console" and NOT_RUNNABLE.search(block["code"]) and not block["skip"]:
            assert not any(command["shown"] for command in COMMAND.finditer(block["code"]))


def test_wrong_output_is_noticed():
    stdout, stderr = "Oslo 0.98\n\n3 rows\n", "Loading.\nDone in 1.5 s.\n"
    assert shows("Done in 20.1 s.\nOslo  0.99\n3 rows", stdout, stderr)
    assert shows("Oslo ...\n...", stdout)
    for wrong in (
        "",
        "Oslo 0.98",
        "Oslo 0.98\n4 rows",
        "Oslo 0.58\n3 rows",
        "3 rows\nOslo 0.98",
        "...\nFailed.",
        "Done in 1.5 s.\nLoading.\n...",
    ):
        assert not shows(wrong, stdout, stderr)


def test_every_option_is_in_the_manual(cli):
    option = re.compile(r"--[a-z-]+")
    commands = re.findall(r"^  (\w+)  ", cli("--help").stdout.partition("Commands:")[2], re.M)
    helps = "".join(cli(command, "--help").stdout for command in commands)
    # A line may be wrapped at the hyphen of an option.
    offered = set(option.findall(re.sub(r"(?<=\w-)\n +", "", helps)))
    described = {name for page in MANUAL for name in option.findall(page.read_text())}
    assert "--least-sure" in offered
    assert offered - described <= {"--help"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
