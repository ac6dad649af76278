import json
from pathlib import Path
from random import Random

import pytest

from batchner.corpus import stream
from batchner.job import estimate

WORDS = ["Ann", "went", "from", "Lyon", "to", "Nice", "and", "met", "Bob", "1234,", "x-ray."]


def write_corpus(name, count, words):
    random = Random(name)
    texts = (" ".join(random.choices(WORDS, k=random.randrange(words))) for _ in range(count))
    Path("in").mkdir(exist_ok=True)
    rows = ({"id": random.randbytes(8).hex(), "text": text} for text in texts)
    Path("in", name).write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def plan(cli, command):
    def run(*options):
        result = cli("plan", *command("--estimate", "--part-rows", 500, *options)[1:])
        assert result.code == 0, result.stderr
        return result

    return run


def test_a_sample_foretells_the_tokens_and_the_size(plan, annotate, monkeypatch):
    monkeypatch.setattr(stream, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(estimate, "_BYTES_READ", 60_000)
    write_corpus("a.jsonl", 1500, words=10)
    write_corpus("b.jsonl", 80, words=600)
    found = plan("--json").json
    assert list(Path().iterdir()) == [Path("in")]
    done = annotate("--part-rows", 500).json
    size = sum(path.stat().st_size for path in Path("out").iterdir())
    assert found["tokens"] == pytest.approx(done["tokens"], rel=0.2)
    assert found["output_bytes"] == pytest.approx(size, rel=0.2)
    assert found["hours"] > 0
    assert plan("--json").json["tokens"] == 0


@pytest.mark.parametrize("words", [1, 10])
def test_an_output_of_one_file_can_be_estimated_even_without_text(plan, words):
    write_corpus("a.jsonl", 3, words)
    lines = plan("-o", "out.parquet").stdout.splitlines()
    assert [line.split()[:2] for line in lines[-3:]] == [
        ["tokens", "about"],
        ["time", "about"],
        ["output", "about"],
    ]
