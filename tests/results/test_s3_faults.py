"""Reading an output on S3, with a local folder in the place of the server."""

from itertools import count

import pytest
from pyarrow import fs

from batchner.corpus import storage
from tests.results.outputs import write_output


class FailingStore:
    """Answers so many requests, and fails all that follow."""

    def __init__(self, folder, requests):
        self._files = fs.SubTreeFileSystem(str(folder), fs.LocalFileSystem())
        self._left, self.has_failed = requests, False

    def __getattr__(self, name):
        self._left -= 1
        if self._left < 0:
            self.has_failed = True
            raise OSError("AWS Error ACCESS_DENIED")
        return getattr(self._files, name)


@pytest.mark.parametrize("command", ["show", "report", "status", "export -o x.csv"])
def test_a_fault_at_any_request_gives_a_message(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write_output(tmp_path / "bucket" / "out", part_rows=3)
    for requests in count():
        store = FailingStore(tmp_path, requests)
        monkeypatch.setattr(storage, "filesystem", lambda store=store: store)
        result = cli(*command.split(), "s3://bucket/out")
        if not store.has_failed:
            break
        assert result.code == 1
        assert "Cannot read" in result.stderr
        assert "ACCESS_DENIED" in result.stderr
        assert "Traceback" not in result.stderr
    assert (result.code, requests > 2) == (0, True)
