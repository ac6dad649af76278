import json
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from batchner.job.ray import private_ray
from tests.job.files import append, ids, is_complete, lines
from tests.job.processes import descendants, is_running, wait_until
from tests.services.servers import install_ray


@pytest.fixture(scope="module", autouse=True)
def ray_is_installed():
    install_ray()


@pytest.fixture
def cluster():
    """Two nodes of one core each."""
    with private_ray(is_local=True):
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, include_dashboard=False, node_ip_address="127.0.0.1")
            yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def launch(command):
    jobs = []

    def launch(*options):
        call = [sys.executable, "-m", "batchner", *map(str, command("--json", *options))]
        with Path("stderr.log").open("w") as log:
            jobs.append(subprocess.Popen(call, stdout=subprocess.PIPE, stderr=log))
        return jobs[-1]

    yield launch
    for job in jobs:
        job.kill()
        job.communicate()


def parts():
    return len(list(Path().glob("out/part-*")))


def test_a_node_dies_and_the_output_is_that_of_an_undisturbed_run(annotate, launch, cluster):
    append("in/a.jsonl", lines(0, 1500))
    append("in/b.jsonl.gz", lines(1500, 2000) + b"bad\n")
    job = launch("--ray", cluster.address, "--max-rejects", 1)
    wait_until(lambda: parts() > 100 or job.poll() is not None)
    cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
    printed, log = job.communicate(timeout=120)[0], Path("stderr.log").read_text()
    assert job.returncode == 0, log
    assert "A worker was lost" in log
    calm = annotate("-o", "calm", "--max-rejects", 1).json
    assert all(json.loads(printed)[key] == calm[key] for key in ("documents", "tokens", "rejected"))
    assert pq.read_table("out").equals(pq.read_table("calm"))
    assert is_complete()


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--device", "cuda"], "has none"), (["--types", "X"], "--types names X")],
)
def test_what_the_cluster_cannot_do_is_a_wrong_call(launch, cluster, options, message):
    append("in/a.jsonl", lines(0, 8))
    assert launch("--ray", cluster.address, *options).wait(120) == 2
    log = Path("stderr.log").read_text()
    assert message in log
    assert "Traceback" not in log


def test_a_cluster_without_room_says_so(launch, cluster):
    import ray

    append("in/a.jsonl", lines(0, 8))
    with ray.init(cluster.address):
        group = ray.util.placement_group([{"CPU": 1}] * 2)
        assert group.wait(60)
        assert launch("--ray", cluster.address).wait(120) == 1
    assert "started no worker" in Path("stderr.log").read_text()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_local_cluster_ends_with_the_job(launch, number):
    append("in/a.jsonl", lines(0, 8000))
    job = launch("--ray", "local")
    wait_until(lambda: parts() or job.poll() is not None)
    processes = descendants(job.pid)
    commands = [Path(f"/proc/{pid}/cmdline").read_text() for pid in processes if is_running(pid)]
    assert any("--node_ip_address=127.0.0.1" in each for each in commands)
    assert not any("dashboard.py" in each for each in commands)
    job.send_signal(number)
    assert job.wait(120) == (1 if number == signal.SIGTERM else -number)
    wait_until(lambda: not any(map(is_running, processes)))
    assert launch("--ray", "local", "--part-rows", 4000).wait(120) == 0
    assert ids() == list(range(8000))
