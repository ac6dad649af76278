"""What an annotator needs to work in another process, whether pickled or forked into it."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from batchner.corpus.input_file import InputFile
from batchner.model.locate import checkpoint_files, is_local
from batchner.options import ModelDefaults, Options
from batchner.startup import expanded

if TYPE_CHECKING:
    from batchner.finders.model.finder import ModelFinder

T = TypeVar("T")

_FIRST_PROCESS = os.getpid()


@dataclass(frozen=True)
class Origin:
    """What an annotator is loaded from."""

    options: Options
    #: One for each model, once they are settled.
    defaults: tuple[ModelDefaults, ...] = ()
    revisions: tuple[str | None, ...] = ()
    #: `datasets` caches results by the pickle, which must change when a folder is trained anew.
    stamps: tuple[tuple[str, int, int], ...] = ()

    def pinned(self, models: Sequence["ModelFinder"]) -> "Origin":
        """One that names the same models and term lists from any folder and on any day."""
        options = replace(
            self.options,
            model=tuple(map(_absolute, self.options.models)),
            draft=self.options.draft and _absolute(self.options.draft),
            terms=tuple(map(_absolute, self.options.terms)),
        )
        local = [*options.models, options.draft]
        folders = [Path(name) for name in local if name and is_local(name)]
        paths = [str(path) for folder in folders for path in checkpoint_files(folder)]
        return Origin(
            options,
            tuple(model.defaults for model in models),
            tuple(
                None if is_local(name) else model.folder.name
                for name, model in zip(options.models, models, strict=True)
            ),
            tuple(
                (f.path, f.size, f.mtime_ns) for f in map(InputFile.at, [*paths, *options.terms])
            ),
        )


def _absolute(name: str) -> str:
    """Hub names and URLs stay as they are."""
    path = expanded(name)
    return str(path.resolve()) if path.exists() else name


def safely_after_fork(compute: Callable[[], T]) -> T:
    """The thread that forked would wait for ever on its OpenMP team, which stayed behind."""
    if os.getpid() == _FIRST_PROCESS:
        return compute()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(compute).result()
