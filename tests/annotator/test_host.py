"""The annotator as a guest in a program of the user's."""

import os
import subprocess
import sys

HOST = """
import csv, gc, os, signal, sys

def settings():
    return {*os.environ.items(), gc.get_threshold(), gc.get_freeze_count(), csv.field_size_limit()}

before = settings()
from batchner import Annotator

def labels(annotator):
    return annotator.words(["Anna lives in Oslo."]).flatten().field("label")

options = {"model": sys.argv[1], "device": "cpu", "precision": "fp32"}
labels(Annotator(**options))
annotator = Annotator(**options)
expected = labels(annotator)
if not os.fork():
    signal.alarm(120)
    sys.exit(not labels(annotator) == labels(Annotator(**options)) == expected)
assert os.wait()[1] == 0
assert settings() == before, settings() ^ before
"""


def test_a_host_keeps_its_settings_and_may_fork(tiny_model):
    # Wide enough to run on OpenVINO, where that is installed.
    model = tiny_model(hidden_size=256, num_attention_heads=4, noise=0.02)
    # With none of the variables that this process has set.
    names = ("PATH", "PYTHONPATH", "HOME", "XDG_CACHE_HOME", "OMP_WAIT_POLICY")
    environment = {name: os.environ[name] for name in names if name in os.environ}
    command = [sys.executable, "-c", HOST, model]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
