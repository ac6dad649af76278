"""A DAG for Airflow 3.2 or later that runs a batchner job every night, as a task for each shard.

batchner lives in an environment of its own: BATCHNER_COMMAND names its executable, and
BATCHNER_CONFIG the job's TOML file.
"""

import json
import os
import signal
import subprocess
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import dag, task
from airflow.sdk.exceptions import AirflowFailException

COMMAND = os.environ.get("BATCHNER_COMMAND", "/opt/batchner/.venv/bin/batchner")
CONFIG = os.environ.get("BATCHNER_CONFIG", "/srv/ner/nightly.toml")
RETRY_SECONDS = int(os.environ.get("BATCHNER_RETRY_SECONDS", "300"))
SHARDS = int(os.environ.get("BATCHNER_SHARDS", "4"))
FINAL_EXITS = {2: "the call or an input is unusable", 3: "there are more rejects than allowed"}


def batchner(*arguments: str) -> dict[str, Any]:
    # A list of arguments, so that no shell ever reads a path.
    call = [COMMAND, *arguments, "--config", CONFIG, "--json"]
    with subprocess.Popen(call, stdout=subprocess.PIPE) as process:
        # Airflow stops a task with SIGTERM, and its own handler lets the task's code run on.
        handler = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        try:
            summary, _ = process.communicate()
        finally:
            signal.signal(signal.SIGTERM, handler)
            process.terminate()  # after a timeout or an interrupt
    if reason := FINAL_EXITS.get(process.returncode):
        raise AirflowFailException(f"batchner exited {process.returncode}: {reason}.")
    if process.returncode:
        raise RuntimeError(f"batchner exited {process.returncode}; a retry resumes the job.")
    return json.loads(summary)


@dag(
    schedule="15 2 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 3, "retry_delay": timedelta(seconds=RETRY_SECONDS)},
)
def batchner_nightly() -> None:
    @task
    def plan() -> list[str]:
        # A quiet night needs fewer tasks, but one must still mark the output complete.
        count = min(SHARDS, max(batchner("plan")["parts"], 1))
        return [f"{index}/{count}" for index in range(count)]

    @task
    def annotate(shard: str) -> dict[str, Any]:
        return batchner("annotate", "--shard", shard)

    @task
    def check(summaries: Iterable[dict[str, Any]]) -> None:
        if not any(summary["complete"] for summary in summaries):
            raise AirflowFailException("The inputs changed during the run. Clear it to go on.")

    check(annotate.expand(shard=plan()))


batchner_nightly()
