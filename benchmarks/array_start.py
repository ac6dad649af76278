"""How long the shards of an array wait for each other on S3, in a simulation.

python -m benchmarks.array_start [--shards 256] [--latency 0.04] [--load-seconds 5]

Each shard is a thread that runs the real job, with a pattern in place of a model. S3 is a
dictionary whose every request takes the given latency.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyarrow.fs import FileInfo, FileType

from batchner.corpus import s3
from batchner.job.execute import Worker
from batchner.job.request import Job, Shard
from batchner.job.run import run_job
from batchner.options import Options


class SlowBucket:
    def __init__(self, latency: float) -> None:
        self._latency = latency
        self._objects: dict[str, tuple[bytes, FileInfo]] = {}
        self.requests = 0

    def put(self, url: str, data: bytes) -> None:
        self._wait()
        key, data = url.removeprefix(s3.SCHEME), bytes(data)
        found = FileInfo(key, FileType.File, size=len(data), mtime_ns=time.time_ns())
        self._objects[url] = data, found

    def delete(self, url: str) -> None:
        self._wait()
        self._objects.pop(url, None)

    def info(self, url: str) -> FileInfo:
        self._wait()
        return self._objects.get(url, (b"", FileInfo(url, FileType.NotFound)))[1]

    def objects(self, url: str) -> list[FileInfo]:
        self._wait()
        prefix = f"{url}/"
        return [each[1] for key, each in self._objects.copy().items() if key.startswith(prefix)]

    def open_object(self, url: str) -> pa.NativeFile:
        self._wait(requests=2)
        if url not in self._objects:
            raise FileNotFoundError(url)
        return pa.BufferReader(self._objects[url][0])

    def _wait(self, requests: int = 1) -> None:
        self.requests += requests
        time.sleep(requests * self._latency)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=256)
    parser.add_argument("--latency", type=float, default=0.04)
    parser.add_argument("--load-seconds", type=float, default=5, help="that a model would take")
    arguments = parser.parse_args()
    bucket, load = SlowBucket(arguments.latency), Worker.load
    for name in ("put", "delete", "info", "objects", "open_object"):
        setattr(s3, name, getattr(bucket, name))
    Worker.load = lambda *given: time.sleep(arguments.load_seconds) or load(*given)

    with TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.shards) as threads:
        corpus = Path(folder, "corpus.jsonl")
        corpus.write_text((json.dumps({"text": "Lyon"}) + "\n") * arguments.shards)
        options, started = Options("none", pattern=("LOC=Lyon",)), time.monotonic()
        shards = (Shard(number, arguments.shards) for number in range(arguments.shards))
        jobs = (Job((str(corpus),), "s3://b/out", options, part_rows=1, shard=s) for s in shards)
        summaries = list(threads.map(lambda job: run_job(job, started), jobs))
    assert any(summary.complete for summary in summaries)
    print(
        f"The last of {arguments.shards} shards was ready after "
        f"{max(summary.startup_seconds for summary in summaries):.1f} s, and all had ended after "
        f"{time.monotonic() - started:.1f} s and {bucket.requests:,} requests."
    )


if __name__ == "__main__":
    main()
