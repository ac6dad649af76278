"""The example DAG in real Airflow, which gets an environment of its own on first use."""

import gzip
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.job.files import append, ids, lines
from tests.job.processes import is_running, wait_until

ROOT = Path(__file__).parents[2]
ENVIRONMENT = ROOT / ".venv-airflow"
AIRFLOW = ENVIRONMENT / "bin/airflow"
NOT_RUN = ("upstream_failed", 0)


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    if not AIRFLOW.exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run([ENVIRONMENT / "bin/pip", "install", "apache-airflow>=3.2,<4"], check=True)
    home = tmp_path_factory.mktemp("airflow")
    settings = {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "jobs"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "False",
        "SCARF_ANALYTICS": "false",
        "DO_NOT_TRACK": "1",
        "BATCHNER_COMMAND": str(Path(sys.executable).with_name("batchner")),
        "BATCHNER_SHARDS": "2",
        "BATCHNER_RETRY_SECONDS": "0",
    }
    subprocess.run([AIRFLOW, "db", "migrate"], env=os.environ | settings, check=True)

    def run(config):
        """The state of each shard and of the check, and how often they were tried."""
        variables = os.environ | settings | {"BATCHNER_CONFIG": str(config)}
        subprocess.run([AIRFLOW, "dags", "test", "batchner_nightly"], env=variables, check=False)
        with closing(sqlite3.connect(home / "airflow.db")) as database:
            query = (
                "select state, try_number from task_instance where task_id != 'plan' and run_id = "
                "(select run_id from dag_run order by id desc) "
                "and state != 'up_for_retry' order by state"
            )
            return database.execute(query).fetchall()

    return run


@pytest.mark.parametrize(
    ("content", "ending"),
    [
        (gzip.compress(lines(0, 3)), [("success", 1)] * 3),
        (gzip.compress(lines(0, 3))[:-12], [("failed", 4), NOT_RUN]),
        (gzip.compress(b'{"body": "Anna"}\n'), [("failed", 1), NOT_RUN]),
        (gzip.compress(lines(0, 1) + b"bad\n"), [("failed", 1), ("success", 1), NOT_RUN]),
    ],
    ids=["exit 0", "exit 1", "exit 2", "exit 3"],
)
def test_only_exit_1_is_retried(airflow, tmp_path, content, ending):
    folder = tmp_path / "a job; with $(odd) 'signs'"
    append(folder / "job.toml", b'inputs = ["a.jsonl.gz", "b.jsonl"]\noutput = "out"\n')
    append(folder / "job.toml", b'model = "none"\npattern = "LOC=Lyon"\npart-rows = 2')
    (folder / "a.jsonl.gz").write_bytes(content)
    append(folder / "b.jsonl", lines(3, 4))
    assert airflow(folder / "job.toml") == ending
    if NOT_RUN not in ending:
        assert ids(folder / "out") == [0, 1, 2, 3]


def test_a_task_that_is_stopped_stops_its_job(airflow, tmp_path):
    job = tmp_path / "job"
    job.write_text("#!/bin/sh\necho $$ > pid.new && mv pid.new pid\nexec sleep 600")
    job.chmod(0o755)
    # Like Airflow's own handler, this one lets the task's code run on.
    task = "import signal, airflow_dag; signal.signal(15, print); airflow_dag.batchner()"
    variables = {
        "AIRFLOW_HOME": str(tmp_path),
        "BATCHNER_COMMAND": str(job),
        "PYTHONPATH": str(ROOT / "jobs"),
    }
    with subprocess.Popen(
        [ENVIRONMENT / "bin/python", "-c", task], env=os.environ | variables
    ) as run:
        wait_until(Path("pid").exists)
        run.terminate()
        assert run.wait(60) == 1
    assert not is_running(int(Path("pid").read_text()))
