import functools
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Spinning threads make tiny models very slow on a machine that is busy with something else.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Triton reads this once, at import.
if not Path("/dev/nvidiactl").exists():
    os.environ["TRITON_INTERPRET"] = "1"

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
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr("sys.argv", ["batchner", *map(str, arguments)])
            patch.setattr("signal.signal", lambda *_: None)
            patch.setattr(logger, "handlers", [])
            patch.setattr(logger, "propagate", True)
            with pytest.raises(SystemExit) as ending:
                main()
        return Result(ending.value.code, *capsys.readouterr())

    return run
