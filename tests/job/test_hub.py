import errno
import hashlib
import json
import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

from batchner import BatchnerError
from batchner.model.locate import locate
from tests.job.files import append, column, lines

OLD, NEW = "a" * 40, "b" * 40
MODEL = ["--model", "some/tagger"]


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        match = re.search(r"tagger/(resolve|revision|tree)/(\w+)/?([^?]*)", self.path)
        if not match:
            self.send_error(404)
            return
        kind, commit = match[1], self.server.main if match[2] == "main" else match[2]
        files = {path.name: path.read_bytes() for path in self.server.commits[commit].iterdir()}
        if kind == "resolve" and match[3] in self.server.refused:
            self.send_error(400)
            return
        if kind == "resolve":
            body = files[match[3]]
        elif kind == "tree":
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": tag_of(data)}
                for name, data in files.items()
            ]
            body = json.dumps(tree).encode()
        else:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "some/tagger", "sha": commit, "siblings": siblings}).encode()
        self.send_response(200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", tag_of(body))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *arguments):
        self.server.agents.add(self.headers["User-Agent"])


def tag_of(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def hub(tiny_model, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commits = {OLD: Path(tiny_model()), NEW: Path(tiny_model(seed=1))}
        server.main, server.requests, server.agents, server.refused = OLD, [], set(), []
        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        append("in/a.jsonl", lines(0, 1))
        yield server
        server.shutdown()


@pytest.mark.parametrize("options", [[], ["--revision", "main"]])
def test_a_hub_update_does_not_change_the_nightly_job(annotate, hub, options):
    annotate(*MODEL, *options)
    hub.main = NEW
    append("in/a.jsonl", lines(0, 1))
    assert annotate(*MODEL, *options).json["documents"] == 1
    first, second = column("entities")
    assert first == second
    assert "revision bbbb" in annotate(*MODEL, "--revision", NEW, code=2).stderr


def test_a_cached_model_needs_no_hub(annotate, hub):
    annotate(*MODEL)
    hub.shutdown()
    hub.server_close()
    assert annotate(*MODEL, "-o", "again").json["documents"] == 1


def offer(hub, tmp_path, *names):
    hub.commits[OLD] = Path(shutil.copytree(hub.commits[OLD], tmp_path / "offered"))
    for name in names:
        (hub.commits[OLD] / name).write_text(name)


def test_a_failed_download_is_made_up_and_never_passed_over(hub, monkeypatch):
    hub.refused = ["tokenizer_config.json"]
    for is_offline in (False, False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        with pytest.raises(BatchnerError, match="whole in the cache") as failure:
            locate("some/tagger")
        assert failure.value.exit_code == 1
    hub.refused = []
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert (locate("some/tagger") / "tokenizer_config.json").is_file()


def test_a_cache_that_cannot_be_written_is_named(hub, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "makedirs", refuse)
    with pytest.raises(BatchnerError, match=r"Permission denied\. Set HF_HOME"):
        locate("some/tagger")


def test_a_cache_without_a_list_of_files_serves_offline_if_it_is_usable(hub):
    folder = locate("some/tagger")
    shutil.rmtree(folder.parent.parent / "trees")
    hub.shutdown()
    hub.server_close()
    shutil.move(constants.HF_HUB_CACHE, "moved")  # the client also remembers lists by their path
    constants.HF_HUB_CACHE = str(Path("moved").resolve())
    folder = locate("some/tagger")
    (folder / "tokenizer_config.json").unlink()
    with pytest.raises(BatchnerError, match="whole in the cache"):
        locate("some/tagger")


def test_one_format_of_weights_is_fetched_and_a_pinned_model_asks_nothing_more(hub, tmp_path):
    offer(hub, tmp_path, "pytorch_model.bin", "tf_model.h5", "model.onnx", "trainer_state.json")
    fetched = {path.name for path in locate("some/tagger").iterdir()}
    assert fetched == {
        "config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    }
    hub.requests.clear()
    locate("some/tagger", OLD)
    assert not hub.requests


def test_weights_that_are_only_in_torchs_format_are_fetched(hub, tmp_path):
    offer(hub, tmp_path, "pytorch_model.bin")
    (hub.commits[OLD] / "model.safetensors").unlink()
    assert (locate("some/tagger") / "pytorch_model.bin").is_file()


def test_the_hub_hears_only_of_the_files_wanted(annotate, hub):
    annotate(*MODEL)
    assert all("some/tagger" in path for path in hub.requests)
    assert not any("torch" in agent for agent in hub.agents)
    assert "No such model" in annotate("--model", "some/other", "-o", "again", code=2).stderr


@pytest.mark.parametrize(("model_type", "code"), [("bert", 0), ("homemade", 2)])
def test_code_in_a_checkpoint_never_runs(annotate, tiny_model, tmp_path, model_type, code):
    append("in/a.jsonl", lines(0, 1))
    config = Path(shutil.copytree(tiny_model(), "model"), "config.json")
    classes = dict.fromkeys(["AutoConfig", "AutoModelForTokenClassification"], "own.Own")
    changes = {"auto_map": classes, "model_type": model_type}
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    Path("model/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    annotate("--model", "model", code=code)
    assert not Path("ran").exists()
