"""What an annotator needs to work in another process, whether pickled or forked into it."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from batchner.model.locate import checkpoint_files
from batchner.options import Options

T = TypeVar("T")

_FIRST_PROCESS = os.getpid()


@dataclass(frozen=True)
class Origin:
    """Options that name the same model from any folder and on any day."""

    options: Options
    #: `datasets` caches results by the pickle, which must change when a folder is trained anew.
    stamps: tuple[tuple[str, int, int], ...]

    @classmethod
    def of(cls, options: Options, folder: Path) -> "Origin":
        is_local = Path(options.model).expanduser().is_dir()
        pinned = replace(
            options,
            model=str(folder.resolve()) if is_local else options.model,
            revision=None if is_local else folder.name,
            draft=options.draft and str(Path(options.draft).expanduser().resolve()),
        )
        local = [pinned.model if is_local else None, pinned.draft]
        files = [file for each in local if each for file in checkpoint_files(Path(each))]
        return cls(pinned, tuple((f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files))


def safely_after_fork(compute: Callable[[], T]) -> T:
    """The thread that forked would wait for ever on its OpenMP team, which stayed behind."""
    if os.getpid() == _FIRST_PROCESS:
        return compute()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(compute).result()
