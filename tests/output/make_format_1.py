"""Made format_1.tar.xz. Run it with batchner 0.1.0 and its tests on the path, in an empty folder:

python make_format_1.py && tar cJf format_1.tar.xz --owner 0 --group 0 *
"""

import json
import os
import random
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq

from batchner.cli.main import main
from tests.job.files import append, lines
from tests.tiny_models import SAMPLE_TEXTS, build_model


def batchner(*arguments):
    sys.argv = ["batchner", *map(str, arguments)]
    with suppress(SystemExit):
        main()


def annotate(output, *options, command="annotate", source="in"):
    fixed = ["--model", "model", "--part-rows", 2, "--max-rejects", 2]
    batchner(command, source, "-o", output, *fixed, *options)


def stopped_after(parts, output, **options):
    """As by a kill: no later part arrives, and nothing is cleared up."""
    replace = os.replace

    def count(source, target):
        nonlocal parts
        parts -= Path(target).name.startswith("part-")
        if parts < 0:
            raise KeyboardInterrupt
        replace(source, target)

    with patch.object(Path, "replace", count):
        annotate(output, **options)


def make():
    build_model("model", hidden_size=12, intermediate_size=12)
    words = " ".join(SAMPLE_TEXTS).split()
    texts = (" ".join(random.Random(seed).sample(words, 60)) for seed in range(120))
    append("texts.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts).encode())
    batchner("distill", "texts.jsonl", "--model", "model", "-o", "draft", "--epochs", 1)
    Path("texts.jsonl").unlink()

    finished = ("finished", "finished.parquet")
    append("in/a.jsonl", lines(0, 3) + b"bad\n" + lines(3, 4)[:-9])
    append("in/b.jsonl.gz", lines(10, 13))
    append("in/gone.jsonl", lines(90, 91) + b"worse\n")
    for output in finished:
        annotate(output, "--max-rejects", 3)
    Path("in/gone.jsonl").unlink()
    append("in/a.jsonl", lines(3, 4)[-9:] + lines(4, 6))
    append("in/b.jsonl.gz", lines(13, 15))
    append("in/c.csv", b'key,text\nc1,Anna\nc2,"Bo\nin Lyon"\n')
    append("in/d.txt", b"Anna met Bo.")
    pq.write_table(pa.table({"id": [20, 21, 22], "text": ["Anna", None, ""]}), "in/e.parquet")
    for output in finished:
        annotate(output)

    stopped_after(3, "half")
    stopped_after(3, "half.parquet")
    annotate("sharded", command="plan")
    annotate("sharded", "--shard", "1/2")
    annotate("drafted", "--draft", "draft", "--words", "--types", "PER", "--window", 32)

    append("twins/a.jsonl", lines(0, 2))
    shutil.copy("twins/a.jsonl", "twins/b.jsonl")
    stopped_after(1, "twins-half", source="twins")
    make_partitioned()


def make_partitioned():
    for day in range(3):
        append(f"days/day={day}/a.csv", b"key,text\n1,Anna\n2,Bo\n")
        append(f"days/day={day}/a.jsonl.gz", lines(0, 2))
    annotate("partitioned", source="days")
    stopped_after(1, "partitioned-half", source="days")


if __name__ == "__main__":
    make()
