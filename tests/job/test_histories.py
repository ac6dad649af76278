"""Random histories of an input folder, against the manual's rule."""

import gzip
import random
import shutil
import signal
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from tests.job.files import append, ids, is_complete, lines
from tests.job.processes import finish, signal_at_step, start

WITH_MODEL = False


def begins_with(content, other):
    return content[: len(other)] == other


class Rule:
    """A content is a tuple of row ids, and `files` gives one for each path."""

    def __init__(self):
        self.annotated, self.last_seen = set(), {}

    def rewritten(self, files):
        """What had other content written in its place, and is nowhere else."""
        return {
            old
            for path, old in self.last_seen.items()
            if path in files
            and not self._was_moved_to(path, files)
            and not any(begins_with(new, old) for new in {*files.values(), *self.annotated - {old}})
        }

    def _was_moved_to(self, path, files):
        is_rotated = path.startswith("in/old.")
        return any(
            begins_with(files[path], old)
            and not begins_with(self.last_seen[path], old)
            and (is_rotated or not begins_with(files.get(origin, old), old))
            for origin, old in self.last_seen.items()
        )

    def run(self, files, word):
        if word == "--overwrite":
            self.annotated -= self.rewritten(files)
        everything = self.annotated | set(files.values())
        self.annotated = {a for a in everything if sum(begins_with(b, a) for b in everything) == 1}
        self.last_seen = dict(files)

    def rows(self):
        return sorted({row for content in self.annotated for row in content})


class Inbox:
    def __init__(self, choices):
        self.files, self._choices, self._numbers = {}, choices, count()

    def add(self, _):
        path = f"in/{self._choices.choice('abc')}.jsonl"
        self.files.setdefault(path, ())
        self.append(path)

    def append(self, path):
        self._write(path, [next(self._numbers) for _ in range(self._choices.randint(1, 6))])

    def rotate(self, path):
        self._move(path, f"in/old.jsonl.{next(self._numbers)}{'.gz' * path.endswith('.gz')}")
        self.files[path] = ()
        self.append(path)

    def displace(self, path):
        alike = [other for other in self.files if other.endswith(".gz") == path.endswith(".gz")]
        self._move(path, self._choices.choice(sorted(alike)))

    def compress(self, path):
        if not path.endswith(".gz") and f"{path}.gz" not in self.files:
            Path(path).write_bytes(gzip.compress(Path(path).read_bytes()))
            self._move(path, f"{path}.gz")

    def copy(self, path):
        target = f"in/copy{next(self._numbers)}.jsonl{'.gz' * path.endswith('.gz')}"
        shutil.copy(path, target)
        self.files[target] = self.files[path]

    def remove(self, path):
        Path(path).unlink()
        del self.files[path]

    def rewrite(self, path):
        self.remove(path)
        self.files[path] = ()
        self.append(path)

    def _write(self, path, rows):
        append(path, b"".join(lines(row, row + 1) for row in rows))
        self.files[path] += tuple(rows)

    def _move(self, path, target):
        Path(path).rename(target)
        self.files[target] = self.files.pop(path)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_history_follows_the_rule(annotate, command, seed):
    choices, rule = random.Random(seed), Rule()
    inbox, output = Inbox(choices), choices.choice(["out", "out", "out.parquet"])
    inbox.add(None)
    has_state = True
    for _ in range(12):
        changes = ["add", "append", "rotate", "compress", "copy"]
        # Only the state folder knows where a file was renamed to.
        changes += ["remove", "rewrite", "displace"] * has_state
        for change in choices.choices(changes, k=choices.randint(1, 3)):
            path = choices.choice(sorted(inbox.files) or [None])
            # Identical files that arrive together are all input, which another test shows.
            is_annotated = path and inbox.files[path] == rule.last_seen.get(path)
            if change == "add" or (path and (change != "copy" or is_annotated)):
                getattr(inbox, change)(path)
        if not (inbox.files or rule.annotated):
            continue

        word = choices.choice(["--overwrite", "--append", None])
        if word is None and rule.rewritten(inbox.files):
            assert "--append" in annotate("-o", output, code=2).stderr
            assert set(rule.rows()) <= set(ids(output))
            word = choices.choice(["--overwrite", "--append"])
        options = ["-o", output, *filter(None, [word])]
        if choices.random() < 0.3:
            kill = partial(signal_at_step, signal.SIGKILL, choices.randint(5, 60))
            assert finish(start(command(*options), kill)) in (0, -signal.SIGKILL)
        if output == "out" and choices.random() < 0.3:
            for shard in choices.sample(range(3), 3):
                annotate(*options, "--shard", f"{shard}/3")
            assert is_complete()
        else:
            assert annotate(*options).json["complete"]
        rule.run(inbox.files, word)
        assert sorted(ids(output)) == rule.rows()

        if not (has_state := choices.random() < 0.7):
            shutil.rmtree(f"{output}.batchner")
