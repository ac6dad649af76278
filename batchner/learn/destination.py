"""The folder that a new model goes to. It appears whole, and replaces nothing of the user's."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from batchner.corpus.discover import STATE_SUFFIX
from batchner.errors import BatchnerError, UsageError
from batchner.learn.scores import SCORE_HEADINGS, Score, score_cells
from batchner.learn.targets import Record
from batchner.model.checkpoint import RECORD_KEY, quiet_transformers
from batchner.model.locate import is_local
from batchner.output.locks import file_lock
from batchner.startup import expanded

#: Says how the model was made, and lists its files, which are all that --overwrite may remove.
MANIFEST = "training.json"


class Destination:
    """Get one from `open_destination`. Call `stage`, look at the result, then `publish`."""

    def __init__(self, path: Path, scratch: Path, overwrite: bool) -> None:
        self.path, self.scratch, self._overwrite = path, scratch, overwrite
        self._staged = scratch / "model"

    def stage(self, model: Any, stock_tokenizer: Any, record: Record) -> Path:
        """Save a loadable checkpoint out of sight, and say where."""
        shutil.rmtree(self._staged, ignore_errors=True)
        setattr(model.config, RECORD_KEY, asdict(record))
        with quiet_transformers():
            model.save_pretrained(self._staged)
            stock_tokenizer.save_pretrained(self._staged)
        return self._staged

    def publish(self, card: str, facts: Mapping[str, Any]) -> None:
        (readme := self._staged / "README.md").write_text(card, "utf-8")
        files = sorted(self._staged.iterdir())
        for file in files:
            # safetensors makes its file private, whatever the umask.
            if file.is_file():
                shutil.copymode(readme, file)
        manifest = {**facts, "files": [file.name for file in files]}
        (self._staged / MANIFEST).write_text(json.dumps(manifest, indent=2), "utf-8")

        _check_free(self.path, self._overwrite)
        if self.path.exists():
            shutil.copymode(self.path, self._staged)
            shutil.rmtree(replaced := self.scratch / "replaced", ignore_errors=True)
            self.path.rename(replaced)
        self._staged.rename(self.path)


@contextmanager
def open_destination(output: str, overwrite: bool) -> Iterator[Destination]:
    """Work in progress lies in `OUTPUT.batchner`, which is kept only if a run can go on from it."""
    path = expanded(output).resolve()
    _check_free(path, overwrite)
    scratch = path.with_name(path.name + STATE_SUFFIX) / "training"
    with _locked(scratch):
        is_done = False
        try:
            yield Destination(path, scratch, overwrite)
            is_done = True
        except (OSError, SafetensorError, RuntimeError) as error:
            # torch.save has no error of its own for a write that failed.
            if isinstance(error, RuntimeError) and "inline_container" not in str(error):
                raise
            raise BatchnerError(
                f"Cannot write the model for {path}: {error}. Check the space and permissions "
                "there, and run again to go on."
            ) from error
        finally:
            if is_done or not any(scratch.rglob("checkpoint-*")):
                shutil.rmtree(scratch, ignore_errors=True)
                with suppress(OSError):
                    scratch.parent.rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make {folder}: {error.strerror}. Change -o.") from None
    with ExitStack() as held:
        try:
            held.enter_context(file_lock(folder / "lock"))
        except BlockingIOError:
            raise BatchnerError(f"Another run is using {folder}. Wait, or change -o.") from None
        yield


def _check_free(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise UsageError(f"{path} is a file. Give -o a new or empty folder.")
    if path.is_mount() or path == Path.cwd():
        raise UsageError(
            f"{path} is a mount point or the working folder, and cannot be replaced in one step. "
            "Give -o a new folder inside it."
        )
    names, ours = {entry.name for entry in path.iterdir()}, set()
    with suppress(OSError, ValueError, LookupError, TypeError):
        ours = {MANIFEST, *json.loads((path / MANIFEST).read_bytes())["files"]}
    if foreign := sorted(names - ours):
        raise UsageError(
            f"{path} holds files that batchner's training did not write, such as {foreign[0]}. "
            "Give -o a new or empty folder."
        )
    if names and not overwrite:
        raise UsageError(f"{path} holds a trained model already. Add --overwrite, or change -o.")


def model_card(
    base: str,
    summary: str,
    scores: Mapping[str, Score],
    facts: Mapping[str, Any],
    languages: Sequence[str] = (),
) -> str:
    """`summary` says how the model was made and what the `scores`, by row name, were taken on."""
    base_name = Path(base).resolve().name if is_local(base) else base
    score_rows = [[name, *score_cells(score)] for name, score in scores.items()]
    lines = [
        "---",
        "library_name: transformers",
        "pipeline_tag: token-classification",
        # A local path means nothing to others, and may give away a user's name.
        *([] if is_local(base) else [f"base_model: {json.dumps(base)}"]),
        *([f"language: {json.dumps(languages)}"] if languages else []),
        "tags: [named-entity-recognition, batchner]",
        "---",
        "",
        f"# Named-entity tagger from {_escaped(base_name)}",
        "",
        summary,
        "",
        *([*_table(["", *SCORE_HEADINGS], score_rows), ""] if scores else []),
        *_table(["setting", "value"], [[name, str(value)] for name, value in facts.items()]),
        "",
        "Run it with `batchner annotate INPUT -o OUT --model THIS_FOLDER`, or with",
        '`pipeline("token-classification", THIS_FOLDER, aggregation_strategy="first")`.',
    ]
    return "\n".join(lines) + "\n"


def _table(headings: list[str], rows: list[list[str]]) -> list[str]:
    rule = ["---"] * len(headings)
    return [f"| {' | '.join(map(_escaped, row))} |" for row in [headings, rule, *rows]]


def _escaped(text: str) -> str:
    return re.sub(r"[\\|<>\[\]*`]", r"\\\g<0>", " ".join(text.split()))
