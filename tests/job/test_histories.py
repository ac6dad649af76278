"""Random histories of an input folder, against the manual's rules for reruns.

The oracle knows only the ids of rows, and what the test itself did to the files.
"""

import gzip
import json
import random
import shutil
import signal
from functools import partial
from itertools import count
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.job.files import column, is_complete
from tests.job.processes import finish, signal_at_step, start

TABLE = "in/table"
NAMES = ("a.jsonl", "b.jsonl", "c.csv", "d.tsv", "e.parquet", "f.txt")


def begins_with(rows, other):
    return rows[: len(other)] == other


def text_of(id):
    return f"Row {id} is about Lyon"


def encoded(suffix, rows):
    texts = list(map(text_of, rows))
    if suffix == "parquet":
        pq.write_table(pa.table({"text": texts}), sink := pa.BufferOutputStream())
        return sink.getvalue().to_pybytes()
    if suffix == "jsonl":
        texts = [json.dumps({"text": text}) for text in texts]
    elif suffix != "txt":
        texts = ["text", *texts]
    return "".join(f"{line}\n" for line in texts).encode()


def suffix_of(path):
    return path.split(".")[1]


class Manual:
    """What the output must hold. A file's content is the tuple of its rows' ids."""

    def __init__(self):
        self.annotated, self.last_seen, self.table = set(), {}, set()

    def rewritten(self, inbox, given):
        """Rule 2: what had other content put in its place, and lives on nowhere else."""
        inputs = [inbox.files[path] for path in given if path != TABLE]
        return {
            old
            for path, old in self.last_seen.items()
            if path in given
            and path not in inbox.rotated_onto
            and old in self.annotated
            and not any(begins_with(rows, old) for rows in inputs)
        }

    def run(self, inbox, given, word):
        if word == "--overwrite":
            self.annotated -= self.rewritten(inbox, given)
        if TABLE in given:
            self.table = set(inbox.table)
        seen = {path: inbox.files[path] for path in given if path != TABLE}
        # Rule 1: rows with which a file begins are done, wherever they were before.
        contents = self.annotated | set(seen.values())
        self.annotated = {a for a in contents if sum(begins_with(b, a) for b in contents) == 1}
        self.last_seen = {
            path: rows
            for path, rows in (self.last_seen | seen).items()
            if path in inbox.files and any(begins_with(each, rows) for each in self.annotated)
        }

    def rows(self):
        return sorted({row for rows in self.annotated for row in rows} | self.table)


class Inbox:
    """Each change does nothing where it does not apply."""

    def __init__(self, choices, manual):
        self._choices, self._manual, self._ids = choices, manual, count()
        self.files, self.table = {}, []
        self.has_table_changed = False
        #: Since the last run: where a rotation has put a log, and the paths that `mv` has left.
        self.rotated_onto, self.moved_from = set(), set()
        Path("in").mkdir()

    def add(self, _):
        path = f"in/{self._choices.choice(NAMES)}"
        if path not in self.files and path not in self.moved_from:
            self._write(path, self._new_rows(path))

    def append(self, path):
        if suffix_of(path) not in ("parquet", "txt"):
            self._write(path, self.files[path] + self._new_rows(path))

    def rewrite(self, path):
        self.rotated_onto.discard(path)
        self._write(path, self._new_rows(path))

    def remove(self, path):
        self.rotated_onto.discard(path)
        Path(path).unlink()
        del self.files[path]

    def rotate(self, path):
        logs = [path, f"{path}.1", f"{path}.2"]
        is_log = path.endswith(("jsonl", "csv")) and not self.rotated_onto
        if is_log and all(self._is_annotated(log) for log in logs if log in self.files):
            for newer, older in [logs[1:], logs[:2]]:
                if newer in self.files:
                    self._move(newer, older)
                    self.rotated_onto.add(older)
            self._write(path, self._new_rows(path))

    def displace(self, path):
        alike = [other for other in self.files if other.partition(".")[2] == suffix_of(path)]
        if path in alike and suffix_of(path) != "txt" and not self.rotated_onto:
            self._move(path, self._choices.choice(sorted(alike)))
            self.moved_from.add(path)

    def compress(self, path):
        if not path.endswith(("gz", "parquet", "txt")) and f"{path}.gz" not in self.files:
            self._write(f"{path}.gz", self.files[path])
            self.remove(path)
            self.moved_from.add(path)

    def copy(self, path):
        # Identical files that arrive together are all input, which another test shows.
        if self.files[path] == self._manual.last_seen.get(path) and suffix_of(path) != "txt":
            self._write(f"in/copy{next(self._ids)}.{suffix_of(path)}", self.files[path])

    def append_to_table(self, _):
        rows = self._new_rows("table.parquet")
        texts = pa.table({"text": [text_of(row) for row in rows]})
        deltalake.write_deltalake(TABLE, texts, mode="append")
        self.table += rows

    def change_table(self, _):
        if not (annotated := sorted(self._manual.table.intersection(self.table))):
            return
        table, row = deltalake.DeltaTable(TABLE), self._choices.choice(annotated)
        table.delete(f"text = '{text_of(row)}'")
        self.table.remove(row)
        if self._choices.random() < 0.5:
            table.optimize.compact()
            table.vacuum(0, dry_run=False, enforce_retention_duration=False)
        self.has_table_changed = True

    def inputs(self):
        return sorted(self.files) + [TABLE] * Path(TABLE).exists()

    def _is_annotated(self, path):
        seen = self._manual.last_seen
        return path in seen and begins_with(self.files[path], seen[path])

    def _new_rows(self, path):
        length = 1 if suffix_of(path) == "txt" else self._choices.randint(1, 6)
        return tuple(next(self._ids) for _ in range(length))

    def _write(self, path, rows):
        data = encoded(suffix_of(path), rows)
        Path(path).write_bytes(gzip.compress(data) if path.endswith(".gz") else data)
        self.files[path] = rows

    def _move(self, path, target):
        Path(path).rename(target)
        self.files[target] = self.files.pop(path)

    def change(self, has_state):
        changes = ["add", "add", "append", "rotate", "compress", "copy"]
        changes += ["append_to_table", "change_table"]
        # Only the state folder knows where a file was renamed to.
        changes += ["remove", "rewrite", "displace"] * has_state
        for change in self._choices.choices(changes, k=self._choices.randint(1, 4)):
            path = self._choices.choice(sorted(self.files) or [None])
            getattr(self, change if path else "add")(path)


def stored_ids(output):
    return sorted(int(text.split()[1]) for text in column("text", output))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", ["annotate", "redact"])
def test_a_random_history_follows_the_manual(cli, name, seed):
    choices, manual = random.Random(seed), Manual()
    inbox, output = Inbox(choices, manual), choices.choice(["out", "out", "out.parquet"])
    fixed = ["-o", output, "--model", "none", "--pattern", "LOC=Lyon", "--patterns", "none"]
    fixed += ["--part-rows", 4, "--keep-columns", "text", "--json"]

    def run(*arguments, code=0):
        result = cli(*arguments)
        assert result.code == code, result.stderr
        return result

    has_state = True
    for _ in range(12):
        inbox.change(has_state)
        if not (given := inbox.inputs()):
            continue
        # Whoever rotates logs gives their folder.
        if has_state and not inbox.rotated_onto and choices.random() < 0.4:
            given = choices.sample(given, choices.randint(1, len(given)))
            command = [name, *given, *fixed]
        else:
            command = [name, "in", *fixed]

        word = choices.choice(["--overwrite", "--append", None])
        needs_overwrite = inbox.has_table_changed and TABLE in given
        if word is None and (needs_overwrite or manual.rewritten(inbox, given)):
            assert "--overwrite" in run(*command, code=2).stderr
            assert set(manual.rows()) <= set(stored_ids(output))
            word = choices.choice(["--overwrite", "--append"])
        word = "--overwrite" if needs_overwrite else word
        command += filter(None, [word])
        if choices.random() < 0.2:
            kill = partial(signal_at_step, signal.SIGKILL, choices.randint(5, 60))
            assert finish(start(command, kill)) in (0, -signal.SIGKILL)
        if output == "out" and choices.random() < 0.3:
            for shard in choices.sample(range(3), 3):
                run(*command, "--shard", f"{shard}/3")
            assert is_complete()
        else:
            assert run(*command).json["complete"]

        manual.run(inbox, given, word)
        assert stored_ids(output) == manual.rows()
        inbox.rotated_onto, inbox.moved_from = set(), set()
        inbox.has_table_changed &= TABLE not in given
        if not (has_state := choices.random() < 0.75):
            lose_state(Path(f"{output}.batchner"))


def lose_state(folder):
    """All but the salt, without which `redact` refuses to go on."""
    for entry in folder.iterdir():
        if entry.name != "salt":
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
