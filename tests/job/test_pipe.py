import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from batchner.corpus import json_pipe

RULES = ["--model", "none", "--pattern", "LOC=Lyon"]
LYON = '[{"start":0,"end":4,"label":"LOC","text":"Lyon","score":1.0}]'


@pytest.fixture
def pipe(cli, monkeypatch):
    def run(content, *options, code=0, finders=RULES):
        Path("stdin").write_bytes(content.encode() if isinstance(content, str) else content)
        with Path("stdin").open() as stdin:
            monkeypatch.setattr("sys.stdin", stdin)
            result = cli("annotate", "-", "-o", "-", *finders, *options)
        assert result.code == code, result.stderr
        return result

    return run


def test_each_line_keeps_its_own_bytes(pipe):
    content = '\ufeff{"n": 1.50, "text": "Lyon"} \r\n\n{"n": "é", "text": null}\n{ }'
    assert pipe(content).stdout.splitlines() == [
        '{"n": 1.50, "text": "Lyon","entities":' + LYON + "}",
        '{"n": "é", "text": null,"entities":null}',
        '{"entities":null}',
    ]


@pytest.mark.parametrize("options", [[], ["--keep-columns", "n,deep,note"]])
@pytest.mark.parametrize("half", ["", r"\ud83d"])
def test_kept_and_repaired_values_keep_their_bytes(pipe, options, half):
    kept = r'"n" : 1.10, "deep": [{"}":12345678901234567890.123},NaN,1e999], "note": "%s"'
    note = r"\u00e9 \ud83d\ude00 \\ud83d "
    line = '\ufeff{ "text": "Lyon", ' + kept % (note + half) + " }"
    written = kept % (note + "\ufffd" * bool(half)) + ',"entities":' + LYON + "}\n"
    assert pipe(line, *options).stdout == ("{" if options else '{"text": "Lyon", ') + written


def test_the_rows_are_those_of_a_job(pipe, cli, tiny_model, monkeypatch):
    monkeypatch.setattr(json_pipe, "BLOCK_BYTES", 150)
    rows = [
        {"id": n, "title": f"😀 Lyon {n}", "chat": [{"content": "Ann went to Nice"}, None][: n % 3]}
        for n in range(20)
    ]
    content = "".join(json.dumps(row) + "\n" for row in rows)
    options = ["--text-column", "title", "--text-column", "chat[].content", "--words", "--names"]
    finders = ["--model", tiny_model(), "--precision", "fp32"]
    Path("a.jsonl").write_text(content)
    assert cli("annotate", "a.jsonl", "-o", "out", *finders, *options).code == 0

    def without_scores(line):
        return json.loads(line, object_hook=lambda row: row | {"score": None})

    lines = pipe(content, *options, finders=finders).stdout.splitlines()
    stored = map(json.dumps, pq.read_table("out").to_pylist())
    assert list(map(without_scores, lines)) == list(map(without_scores, stored))


def test_a_bad_line_is_named_and_the_others_go_on(pipe):
    content = '{"text": "Lyon"}\n{"text": \n{"text": 7}\n{"text": "Lyon \\ud800"}\n'
    result = pipe(content, code=3)
    assert [json.loads(line)["text"] for line in result.stdout.splitlines()] == ["Lyon", "Lyon �"]
    assert "line 2 of stdin: Not valid JSON" in result.stderr
    assert "line 3 of stdin" in result.stderr
    assert pipe(content, "--max-rejects", "50%").stdout == result.stdout


def test_the_options_for_reading_hold(pipe):
    content = '{"id": "é", "text": "Lyon"}\n'.encode("utf-16") + "{}\n".encode("utf-16-le")
    result = pipe(content, "--encoding", "utf-16", "--keep-columns", "ID", "--limit", 1)
    assert result.stdout == '{"id": "é","entities":' + LYON + "}\n"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('{"body": "Lyon"}', [], "the columns are 'body'"),
        ('{"text": "Lyon", "Entities": 1}', [], "--output-column"),
        ("", ["--text-column", "*"], "Name the columns"),
        ("", ["--json"], "--json cannot"),
        ("", ["--shard", "0/2"], "--shard cannot"),
        ("", ["-o", "out"], "batchner annotate - -o -"),
        ("", ["a.jsonl"], "batchner annotate - -o -"),
    ],
)
def test_a_wrong_call_writes_nothing(pipe, content, options, message):
    result = pipe(content, *options, code=2)
    assert message in result.stderr
    assert (result.stdout, list(Path().iterdir())) == ("", [Path("stdin")])


def test_an_answer_does_not_wait_for_the_next_line_and_a_closed_reader_is_no_traceback():
    command = [sys.executable, "-m", "batchner", "annotate", "-", "-o", "-", *RULES]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **streams) as process:
        for piece in (b'{"text": "Lyon"}\n{"te', b'xt": "Lyon"}\n'):
            process.stdin.write(piece)
            assert json.loads(process.stdout.readline())["entities"] == json.loads(LYON)
        process.stdout.close()
        process.stdin.write(b'{"text": "Lyon"}\n')
        assert b"Traceback" not in process.stderr.read()


def test_a_write_that_is_cut_short_is_a_failure_even_without_buffering():
    Path("stdin").write_text('{"text": "Lyon"}\n' * 100)
    command = [sys.executable, "-u", "-m", "batchner", "annotate", "-", "-o", "-", *RULES]
    script = 'ulimit -f 1; exec "$@" < stdin > stdout'
    ended = subprocess.run(["sh", "-c", script, "sh", *command], capture_output=True)
    assert (ended.returncode, b"File too large" in ended.stderr) == (1, True)
