"""How long the shards of an array wait for each other on S3, in a simulation.

python -m benchmarks.array_start [--shards 256] [--latency 0.04] [--load-seconds 5]

Each shard is a thread that runs the real job, with a pattern in place of a model. S3 is a
dictionary whose every request takes the given latency.
"""

import argparse
import io
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSelector, FileType

from batchner.corpus import storage
from batchner.job.execute import Worker
from batchner.job.request import Job, Shard
from batchner.job.run import run_job
from batchner.options import Options


class SlowBucket:
    """As much of Arrow's file system for S3 as a job uses."""

    def __init__(self, latency: float) -> None:
        self._latency = latency
        self._objects: dict[str, tuple[bytes, FileInfo]] = {}
        self.requests = 0

    @contextmanager
    def open_output_stream(self, key: str, compression: None) -> Iterator[io.BytesIO]:
        yield (stream := io.BytesIO())
        self._wait()
        found = FileInfo(key, FileType.File, size=stream.tell(), mtime_ns=time.time_ns())
        self._objects[key] = stream.getvalue(), found

    def delete_file(self, key: str) -> None:
        self._wait()
        self._objects.pop(key, None)

    def get_file_info(self, wanted: str | FileSelector) -> FileInfo | list[FileInfo]:
        self._wait()
        if isinstance(wanted, str):
            return self._objects.get(wanted, (b"", FileInfo(wanted, FileType.NotFound)))[1]
        prefix = f"{wanted.base_dir}/"
        return [each[1] for key, each in self._objects.copy().items() if key.startswith(prefix)]

    def open_input_file(self, key: str) -> pa.NativeFile:
        self._wait(requests=2)
        if key not in self._objects:
            raise FileNotFoundError(key)
        return pa.BufferReader(self._objects[key][0])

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
    storage.filesystem = lambda: bucket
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
