"""Made format_2.tar.xz. Run it with batchner 0.2.0 and its tests on the path, in a folder where
format_1.tar.xz is unpacked:

python make_format_2.py && tar cJf format_2.tar.xz --owner 0 --group 0 2-* in
"""

import os
import shutil
from pathlib import Path

import deltalake
import pyarrow as pa

from tests.job.files import append, lines
from tests.output.make_format_1 import annotate, batchner

RULES = ["--model", "none", "--pattern", "LOC=Lyon", "--part-rows", 2, "--keep-columns", "id"]
KEY = "3f1c9a7be2d84056a1b7c3e9f0d2468a"


def make():
    for suffix in ("", ".batchner"):
        shutil.copytree(f"finished{suffix}", f"2-from-1{suffix}")
    append("in/b.jsonl.gz", lines(15, 16))
    append("in/c.csv", b"c3,Cy\n")
    append("in/a.jsonl", lines(6, 7, late=1))
    annotate("2-from-1")

    append("2-in/day=mon/a.jsonl", lines(0, 5))
    append("2-in/b.jsonl.gz", lines(5, 7))
    table = pa.table({"id": [7, 8], "text": ["Lyon", "Bo"]})
    deltalake.write_deltalake("2-in/table", table)
    os.environ["BATCHNER_KEY"] = KEY
    for command, options in [("annotate", []), ("redact", ["--style", "pseudonym"])]:
        job = [command, "2-in", *RULES, *options]
        batchner(*job, "-o", f"2-{command}-finished")
        batchner(*job, "-o", f"2-{command}-finished.parquet")
        batchner(*job, "-o", f"2-{command}-sharded", "--shard", "1/2")
        batchner(*job, "-o", f"2-{command}-half")
        for name in sorted(Path(f"2-{command}-half").iterdir())[::2]:
            name.unlink()


if __name__ == "__main__":
    make()
