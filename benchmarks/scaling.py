"""Measure what scaling out costs. Run from the repository root, on an idle Linux machine.

python -m benchmarks.scaling CORPUS.jsonl workers ray s3 files rows
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.services.servers import QUIET, S3Server

COMMAND = [sys.executable, "-m", "batchner"]
CORES = sorted(os.sched_getaffinity(0))[:2]


class Benchmark:
    def __init__(self, corpus: Path, model: str, part_rows: int) -> None:
        self._corpus, self._model, self._part_rows = corpus, model, part_rows
        with corpus.open() as lines:
            self._text = json.loads(next(lines))["text"]

    def workers(self) -> None:
        one = self._rate("one worker, one core", cores=CORES[:1])
        self._rate("two workers, two cores", "--device", "cpu,cpu", baseline=one)

    def ray(self) -> None:
        self._rate("Ray", "--ray", "local", baseline=self._rate("plain"))

    def s3(self) -> None:
        Path("server").mkdir()
        server = S3Server("server")
        os.environ.update(server.variables)
        try:
            server.start()
            server.put(f"bucket/in/{self._corpus.name}", self._corpus.read_bytes())
            plain = self._rate("plain")
            self._rate("S3", "-o", "s3://bucket/out", source="s3://bucket/in", baseline=plain)
        finally:
            server.stop()

    def files(self) -> None:
        for number in range(100_000):
            record = json.dumps({"id": number, "text": self._text})
            path = Path(f"files/{number // 1000}/{number}.jsonl")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(record + "\n")
        self._start_up("100,000 files", "files", shards=8)

    def rows(self) -> None:
        """One text of 1,000 bytes, repeated: small on disk, and a terabyte to the plan."""
        text = pa.array([(self._text * 1000).encode()[:1000].decode(errors="ignore")])
        column = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), 10**6), text)
        pq.write_table(pa.table({"text": column}), "rows.parquet", store_schema=False)
        Path("rows").mkdir()
        for number in range(1000):
            Path(f"rows/{number}.parquet").write_bytes(Path("rows.parquet").read_bytes())
        self._start_up("a billion rows", "rows", shards=64)

    def _rate(
        self,
        label: str,
        *options: str,
        source: str | None = None,
        cores: Sequence[int] = CORES,
        baseline: float | None = None,
    ) -> float:
        """Tokens a second, from when the model is ready to the end of the run."""
        call = ["taskset", "-c", ",".join(map(str, cores)), *COMMAND, "annotate", "--json"]
        call += [source or str(self._corpus), "-o", uuid.uuid4().hex, "--model", self._model]
        call += ["--part-rows", str(self._part_rows), *options]
        summary = json.loads(subprocess.run(call, stdout=subprocess.PIPE, check=True).stdout)
        rate = summary["tokens"] / (summary["seconds"] - summary["startup_seconds"])
        ratio = f", {rate / baseline:.2f}x" if baseline else ""
        print(f"{label}: {rate:,.0f} tokens/s{ratio}; start-up {summary['startup_seconds']:.1f} s")
        return rate

    def _start_up(self, label: str, source: str, shards: int) -> None:
        job = [source, "-o", f"{source}-out", "--model", self._model]
        print(f"{label}, plan: {_until_line('remaining', 'plan', *job)}")
        shard = _until_line("windows of", "annotate", *job, "--shard", f"1/{shards}", kill=True)
        print(f"{label}, shard 1/{shards} ready: {shard}")
        small = [str(self._corpus), "-o", f"{source}-small", "--model", self._model]
        print(f"a small job ready: {_until_line('windows of', 'annotate', *small, kill=True)}")


def _until_line(mark: str, *arguments: str, kill: bool = False) -> str:
    """The time and the peak memory of a command, up to the line that holds `mark`."""
    started = time.monotonic()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*COMMAND, *arguments], **pipes) as process:
        line = next(line for line in process.stdout if mark in line)
        seconds, status = (
            time.monotonic() - started,
            Path(f"/proc/{process.pid}/status").read_text(),
        )
        if kill:
            process.kill()
        process.communicate()
    peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) >> 10
    return f"{seconds:.1f} s, {peak:,} MiB ({' '.join(line.split())})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="JSONL with about 20 seconds of work")
    parser.add_argument("names", nargs="+", choices=["workers", "ray", "s3", "files", "rows"])
    parser.add_argument("--model", default="dslim/distilbert-NER")
    parser.add_argument("--part-rows", type=int, default=100, help="enough for 20 parts or more")
    arguments = parser.parse_args()
    os.environ.update(QUIET)
    benchmark = Benchmark(arguments.corpus.resolve(), arguments.model, arguments.part_rows)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in arguments.names:
            getattr(benchmark, name)()


if __name__ == "__main__":
    main()
