import functools
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from batchner.startup import tune_process

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Spinning threads make tiny models very slow on a machine that is busy with something else.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
if not Path("/dev/nvidiactl").exists():
    # Triton reads this once, at import.
    os.environ["TRITON_INTERPRET"] = "1"
    # A tiny model's operations take less time than waking a second thread does.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
# The command line's settings for memory make the tests quicker too.
tune_process()

REAL_MODEL = "dslim/distilbert-NER"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """`tiny_model(family, ...)` gives the folder of a checkpoint with seeded random weights."""
    from tests.tiny_models import build_model

    @functools.cache
    def build(family="bert", **options):
        return build_model(tmp_path_factory.mktemp(family), family, **options)

    return build


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """For batchner's own files only: downloaded models stay where they are."""
    with pytest.MonkeyPatch.context() as patch:
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(cache_home / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_model():
    return REAL_MODEL


@pytest.fixture(scope="session")
def real_annotator():
    from batchner import Annotator

    return Annotator(REAL_MODEL, device="cpu")


@pytest.fixture
def forked_workers(monkeypatch):
    """Spares each worker the import of torch. They do not see the test's environment variables."""
    from tests.job.processes import CONTEXT

    monkeypatch.setattr("batchner.job.workers.CONTEXT", CONTEXT)


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the real entry point in this process, which spares each call the import of torch."""
    from batchner.cli.main import main

    def run(*arguments):
        logger = logging.getLogger("batchner")
        level = logger.level
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr("sys.argv", ["batchner", *map(str, arguments)])
            patch.setattr("signal.signal", lambda *_: None)
            patch.setattr(logger, "handlers", [])
            patch.setattr(logger, "propagate", True)
            with pytest.raises(SystemExit) as ending:
                main()
        logger.setLevel(level)
        return Result(ending.value.code, *capsys.readouterr())

    return run
