import gzip
import random
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import FileSelector

from batchner.corpus import storage
from batchner.corpus.discover import find_inputs
from batchner.output.files import Folder
from tests.job.files import append, lines, snapshot
from tests.job.processes import finish, set_variables, start, wait_until
from tests.services.servers import ACCESS_KEY, SECRET_KEY, S3Server

WITH_MODEL = False


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.variables.items():
            patch.setenv(name, value)
        try:
            server.start()
            yield server
        finally:
            server.stop()
            # The next module's server has another port.
            storage.filesystem.cache_clear()


class Place:
    """A prefix of one test's own, with `in` and `out` under it."""

    def __init__(self, server, command):
        self.server, self.root = server, f"bucket/{uuid.uuid4().hex}"
        self.source, self.out = f"s3://{self.root}/in", f"s3://{self.root}/out"
        self.command = partial(command, "-o", self.out, source=self.source)

    def put(self, name, data):
        self.server.put(f"{self.root}/in/{name}", data)

    def objects(self, prefix="out"):
        selector = FileSelector(f"{self.root}/{prefix}", allow_not_found=True, recursive=True)
        return sorted(
            each.path for each in self.server.files.get_file_info(selector) if each.is_file
        )

    def table(self):
        return pq.read_table(f"{self.root}/out", filesystem=self.server.files)

    def is_complete(self):
        return f"{self.root}/out/_SUCCESS" in self.objects()

    def start(self, *options, log="stderr.log"):
        return start(self.command(*options), partial(set_variables, self.server.variables), log)


@pytest.fixture
def place(server, command):
    return Place(server, command)


@pytest.fixture
def run(annotate, place):
    return partial(annotate, "-o", place.out, source=place.source)


def test_s3_gives_what_a_disk_gives(annotate, run, place, cli):
    pq.write_table(pa.table({"id": [20], "text": ["Anna"]}), stored := pa.BufferOutputStream())
    files = {
        "a.jsonl": lines(0, 9) + b"bad\n",
        "day=1/b c+d.jsonl.gz": gzip.compress(lines(9, 20)),
        "day=2/no-suffix": stored.getvalue().to_pybytes(),
        "_temporary/e.jsonl": lines(0, 1),
        "README.md": b"",
    }
    for name, data in files.items():
        place.put(name, data)
        append("staged", data)
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("staged").rename(Path("in", name))
    first, local = run(code=3), annotate(code=3)
    assert first.json["passed_over"] == local.json["passed_over"]
    assert run("--max-rejects", 1).json["documents"] == 0
    annotate("--max-rejects", 1)
    assert place.table().equals(pq.read_table("out"))
    assert [key.rpartition("/")[2] for key in place.objects()] == sorted(snapshot())
    assert cli("status", place.out, "--json").json["reject_examples"][0]["line"] == 10

    everything = [storage.Bucket().open(f"s3://{key}").read() for key in place.objects("")]
    for secret in (ACCESS_KEY, SECRET_KEY, place.server.variables["AWS_ENDPOINT_URL"]):
        assert secret not in first.stderr + first.stdout
        assert not any(secret.encode() in data for data in everything)


def test_rejected_text_goes_only_to_a_prefix_that_the_user_named(run, place):
    def holds_the_text():
        keys = [key for key in place.objects("") if "/in/" not in key]
        return [
            key for key in keys if b"private words" in storage.Bucket().open(f"s3://{key}").read()
        ]

    place.put("a.jsonl", lines(0, 1) + b"private words\n")
    assert "line 2" in run(code=3).stderr
    assert not holds_the_text()
    run("--state-dir", f"s3://{place.root}/named", code=3)
    assert [key.split("/")[2] for key in holds_the_text()] == ["named"]


def test_a_removed_object_frees_its_key(run, place):
    place.put("a.jsonl", lines(0, 2))
    run()
    place.server.files.delete_file(f"{place.root}/in/a.jsonl")
    place.put("b.jsonl", lines(2, 3))
    run()
    place.put("a.jsonl", lines(3, 4))
    run("--overwrite")
    assert place.table()["id"].to_pylist() == [0, 1, 2, 3]


def test_globs_and_single_objects(place):
    for name in ("a.jsonl", "b.csv", "sub/c.jsonl"):
        place.put(name, b"")
    expected = {
        "*.jsonl": ["a.jsonl"],
        "**/*.jsonl": ["a.jsonl", "sub/c.jsonl"],
        "b.csv": ["b.csv"],
    }
    for pattern, names in (expected | {"s?b": ["sub/c.jsonl"], "sub/": ["c.jsonl"]}).items():
        assert [file.name for file in find_inputs([f"{place.source}/{pattern}"]).files] == names


def test_reruns_do_only_what_is_new(run, place):
    place.put("a.jsonl", lines(0, 6))
    run()
    place.put("a.jsonl", lines(0, 9))
    place.put("b.jsonl", lines(9, 12, late=1))
    place.server.files.delete_dir(f"{place.root}/out.batchner")
    assert run().json["documents"] == 6
    assert run().json["skipped"] == 12
    place.put("b.jsonl", lines(20, 22, late=1))
    assert "rewritten" in run(code=2).stderr
    assert not place.is_complete()
    run("--overwrite")
    frame = pl.read_parquet(f"{place.out}/", storage_options={"aws_allow_http": "true"})
    assert frame["id"].to_list() == [*range(9), 20, 21]
    assert frame.columns == ["id", "text", "late", "entities"]


def test_more_keys_than_one_listing_holds(run, place):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: place.put(f"{n:04d}.jsonl", lines(n, n + 1)), range(1050)))
    run("--part-rows", 1)
    assert len(place.objects()) == 1051
    assert place.table()["id"].to_pylist() == list(range(1050))
    assert run().json["skipped"] == 1050


def test_a_write_that_fails_publishes_nothing(place):
    def write(sink):
        sink.write(b"half")
        raise OSError("interrupted")

    with pytest.raises(OSError, match="interrupted"):
        Folder(place.out).publish([("part", write)])
    assert not place.objects()


def test_a_second_run_stands_back_until_the_first_is_killed(run, place):
    place.put("a.jsonl", lines(0, 20_000))
    first = place.start("--part-rows", 1)
    try:
        wait_until(place.objects)
        assert "Another run" in run(code=1).stderr
    finally:
        first.kill()
    assert finish(first) == -signal.SIGKILL
    assert run("--part-rows", 20_000).json["skipped"] > 0
    assert place.table()["id"].to_pylist() == list(range(20_000))


def test_shards_share_a_prefix(place):
    place.put("a.jsonl", lines(0, 60))
    shards = [place.start("--shard", f"{i}/3", log=f"{i}.log") for i in range(3)]
    assert [finish(each) for each in shards] == [0, 0, 0]
    assert place.is_complete()
    assert place.table()["id"].to_pylist() == list(range(60))


def test_the_server_restarts_in_mid_write(run, place, server):
    noise = random.Random(0).randbytes(2000).hex()
    place.put("a.jsonl", lines(0, 800, noise=noise))
    job = place.start()
    wait_until(lambda: len(place.objects()) > 5)
    server.stop()
    assert job.is_alive()
    server.start()
    assert finish(job) in (0, 1)
    assert "Traceback" not in Path("stderr.log").read_text()
    assert run().json["skipped"] > 5
    assert place.is_complete()
    assert place.table()["id"].to_pylist() == list(range(800))


def test_wrong_credentials_are_reported_and_not_repeated(place, server):
    place.put("a.jsonl", lines(0, 3))
    wrong = server.variables | {"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"}
    assert finish(start(place.command(), partial(set_variables, wrong))) == 1
    log = Path("stderr.log").read_text()
    assert place.out in log
    assert not any(word in log for word in ("Traceback", "a-wrong-secret", ACCESS_KEY))
