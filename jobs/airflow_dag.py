"""An Airflow 3 DAG that runs a batchner job every night.

batchner lives in an environment of its own: BATCHNER_COMMAND names its executable, and
BATCHNER_CONFIG the job's TOML file.
"""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import dag, task
from airflow.sdk.exceptions import AirflowFailException

COMMAND = os.environ.get("BATCHNER_COMMAND", "/opt/batchner/.venv/bin/batchner")
CONFIG = os.environ.get("BATCHNER_CONFIG", "/srv/ner/nightly.toml")
RETRY_SECONDS = int(os.environ.get("BATCHNER_RETRY_SECONDS", "300"))
FINAL_EXITS = {2: "the call or an input is unusable", 3: "there are more rejects than allowed"}


@dag(
    schedule="15 2 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
)
def batchner_nightly() -> None:
    @task(retries=3, retry_delay=timedelta(seconds=RETRY_SECONDS))
    def annotate() -> dict[str, Any]:
        # A list of arguments, so that no shell ever reads a path.
        call = [COMMAND, "annotate", "--config", CONFIG, "--json"]
        with subprocess.Popen(call, stdout=subprocess.PIPE) as process:
            try:
                summary, _ = process.communicate()
            finally:
                process.terminate()  # a task that is stopped takes the job with it
        if reason := FINAL_EXITS.get(process.returncode):
            raise AirflowFailException(f"batchner exited {process.returncode}: {reason}.")
        if process.returncode:
            raise RuntimeError(f"batchner exited {process.returncode}; a retry resumes the job.")
        return json.loads(summary)

    annotate()


batchner_nightly()
