import errno
import io
import os
import stat
from pathlib import Path

import pytest

from tests.job.files import append, lines

WITH_MODEL = False
OTHER_GROUP = 1 if os.geteuid() == 0 else next(iter(set(os.getgroups()) - {os.getegid()}), None)
needs_a_group = pytest.mark.skipif(OTHER_GROUP is None, reason="needs a second group")


@pytest.fixture(autouse=True)
def an_input_with_a_reject(in_empty_folder):
    umask = os.umask(0o022)
    append("in/a.jsonl", lines(0, 2) + b"bad\n")
    yield
    os.umask(umask)


def access(path):
    found = Path(path).stat()
    return stat.S_IMODE(found.st_mode), found.st_gid


def modes(*patterns):
    return {access(path)[0] for pattern in patterns for path in Path().glob(pattern)}


@pytest.mark.parametrize(
    ("path", "mode", "readers"),
    [
        ("in/a.jsonl", 0o644, 0o044),
        ("in/a.jsonl", 0o640, 0o040),
        ("in/a.jsonl", 0o600, 0),
        ("in", 0o750, 0o040),
        ("in", 0o700, 0),
    ],
)
def test_a_new_output_is_no_more_readable_than_its_inputs(annotate_to, out, path, mode, readers):
    append("in/open.jsonl", lines(2, 3))
    Path(path).chmod(mode)
    annotate_to("--max-rejects", 1)
    assert {mode & 0o044 for mode in modes(out, f"{out}/*")} == {readers}
    assert not any(mode & 0o044 & ~readers for mode in modes("*.batchner", "*.batchner/rejects/*"))


@needs_a_group
def test_a_new_output_takes_the_group_that_may_read_its_inputs(annotate_to, out):
    os.chown("in/a.jsonl", -1, OTHER_GROUP)
    Path("in/a.jsonl").chmod(0o640)
    annotate_to("--max-rejects", 1)
    assert access(out) == (0o750 if out == "out" else 0o640, OTHER_GROUP)


@needs_a_group
def test_a_folder_made_in_advance_gives_its_mode_and_group_to_its_state(annotate):
    Path("in/a.jsonl").chmod(0o600)
    Path("out").mkdir()
    os.chown("out", -1, OTHER_GROUP)
    Path("out").chmod(0o2770)
    annotate("--max-rejects", 1)
    assert access("out") == access("out.batchner") == (0o2770, OTHER_GROUP)
    assert access(next(Path("out").glob("part-*"))) == (0o640, OTHER_GROUP)
    Path("out").chmod(0o700)
    annotate()
    assert modes("out.batchner") == {0o2700}


@needs_a_group
def test_a_replaced_file_keeps_its_mode_and_group(annotate):
    annotate("-o", "out.parquet", "--max-rejects", 1)
    os.chown("out.parquet", -1, OTHER_GROUP)
    Path("out.parquet").chmod(0o660)
    append("in/a.jsonl", lines(2, 3))
    assert annotate("-o", "out.parquet").json["documents"] == 1
    assert access("out.parquet") == (0o660, OTHER_GROUP)


def test_all_who_may_write_a_shared_output_may_lock_it(annotate):
    Path("out").mkdir()
    Path("out").chmod(0o770)
    annotate("--max-rejects", 1)
    assert modes("out.batchner/lock", "out.batchner/turn") == {0o660}


def test_a_single_file_is_read_without_access_to_its_state(annotate, cli, monkeypatch):
    annotate("-o", "out.parquet", "--max-rejects", 1)

    def guarded(function):
        def call(path, *arguments, **options):
            if ".batchner/" in str(path):
                raise PermissionError(errno.EACCES, "Permission denied")
            return function(path, *arguments, **options)

        return call

    may = os.access
    monkeypatch.setattr(os, "access", lambda p, mode: may(p, mode) and not (mode and ".bat" in p))
    for owner, name in [(os, "scandir"), (os, "stat"), (io, "open")]:
        monkeypatch.setattr(owner, name, guarded(getattr(owner, name)))
    assert cli("status", "out.parquet", "--json").json["complete"]
    assert cli("show", "out.parquet").code == 0
