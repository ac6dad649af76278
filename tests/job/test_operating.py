import os
import pty
import shlex
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from tests.job.conftest import RULES
from tests.job.files import append, column, ids, lines
from tests.job.processes import finish, start

JOBS = Path(__file__).parents[2] / "jobs"


def imported_by(*arguments):
    call = [sys.executable, "-X", "importtime", "-m", "batchner", *map(str, arguments)]
    log = subprocess.run(call, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_commands_import_only_what_they_need(command):
    append("in/a.jsonl", lines(0, 2))
    assert "torch" not in imported_by("annotate", "--help")
    assert imported_by(*command()) & {"torch", "polars"} == {"torch"}
    assert not imported_by(*command()) & {"torch", "transformers", "huggingface_hub"}
    assert "torch" not in imported_by(*command(*RULES, "-o", "rules"))


def test_the_example_config_runs_from_any_folder_and_flags_win(cli, tiny_model):
    append("job/inbox/a.jsonl", lines(0, 3))
    append("job/job.toml", (JOBS / "nightly.toml").read_bytes())
    result = cli("annotate", "--config", "job/job.toml", "--model", tiny_model())
    assert result.code == 0, result.stderr
    assert ids("job/annotated") == [0, 1, 2]


def test_config_values_of_each_kind(cli, command):
    append("in/a.jsonl", lines(0, 3))
    append("job.toml", b'words = true\ntypes = ["PER"]\nmin_score = 0.1\nlimit = 2\njson = true')
    assert cli(*command("--config", "job.toml")).json["documents"] == 2
    assert all(column("words"))
    append("job.toml", b"\nwindw = 5")
    result = cli(*command("--config", "job.toml"))
    assert (result.code, "Did you mean window?" in result.stderr) == (2, True)


def test_status(annotate, cli, tiny_model):
    assert cli("status", "out").code == 2
    append("in/a.jsonl", lines(0, 5))
    annotate()
    shown = cli("status", "out").stdout.splitlines()
    assert shown[:3] == ["state      complete", "done       5 rows in 2 parts", "remaining  0 rows"]
    assert f"model          {tiny_model()}" in shown


def test_a_log_gets_plain_lines(annotate, monkeypatch):
    monkeypatch.setattr("batchner.progress._FIRST_LINE_SECONDS", 0)
    append("in/a.jsonl", lines(0, 9))
    append("in/\x1b[2J.xyz", b"")
    log = annotate().stderr
    assert " of 9 documents" in log
    assert "Annotated 9 documents" in log
    assert not set(log) & set("\r\x1b")


def test_a_terminal_gets_a_bar(command):
    append("in/a.jsonl", lines(0, 9))
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    assert finish(start(command(), stderr=os.ttyname(terminal))) == 0
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "%|" in shown
    assert " left]" in shown


@pytest.mark.parametrize(
    ("redirection", "code"),
    [("2>/dev/full", 0), ("2>&-", 0), ("2>&1 | true", 0), (">&-", 0), ("--json >/dev/full", 1)],
)
def test_the_work_is_done_whatever_becomes_of_the_log(command, redirection, code):
    append("in/a.jsonl", lines(0, 3))
    call = shlex.join([sys.executable, "-m", "batchner", *map(str, command(*RULES))])
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", f"{call} {redirection}"], stderr=subprocess.PIPE
    )
    assert (done.returncode, b"Traceback" in done.stderr) == (code, False)
    assert ids() == [0, 1, 2]


def test_a_config_repeats_options_and_serves_status(cli):
    append("job/in/a.jsonl", lines(0, 1, title="Bo"))
    append("job/terms.csv", b"term,label\nBo,PER\n")
    job = 'input = "in"\noutput = "out"\nmodel = "none"\nterms = "terms.csv"\n'
    repeated = """text-column = ["title", "text"]\npattern = ['N=\\d{1,2}', "LOC=Lyon"]"""
    append("job/job.toml", (job + repeated).encode())
    assert cli("annotate", "--config", "job/job.toml", "--json").json["entities"] == 3
    assert "done       1 row in 1 part\n" in cli("status", "--config", "job/job.toml").stdout


def test_help_has_an_example_and_groups(cli):
    page = cli("annotate", "--help").stdout
    assert page.index("Example:\n  batchner annotate") < page.index("Trials:\n  --limit")
