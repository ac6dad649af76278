"""Folders of prepared files, each under a digest of all that its files depend on.

An entry appears whole, by one rename, and is never changed. Any fault here costs only time.
"""

import hashlib
import importlib.metadata
import logging
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from batchner.model.hardware import INSTRUCTION_LIMITS, processor, usable_cores
from batchner.model.locate import weight_files
from batchner.startup import cache_folder

log = logging.getLogger(__name__)

_MOST_BYTES = 4 << 30
_MOST_ENTRIES = 100
_LIBRARIES = ("torch", "transformers", "tokenizers", "openvino", "numpy")
_SEAL = "digest"
# Threads share a file by pieces, and read those in blocks that stay in a core's cache.
_PIECE_BYTES, _BLOCK_BYTES = 32 << 20, 256 << 10


def entry_for(checkpoint: Path, *choices: object) -> Path | None:
    """Where this checkpoint is kept, whatever its name. None if it cannot be read."""
    small = (path for kind in ("json", "txt", "model") for path in checkpoint.glob(f"*.{kind}"))
    try:
        content = _digest([*small, *weight_files(checkpoint)])
    except OSError:
        return None
    machine = processor(), *map(os.environ.get, INSTRUCTION_LIMITS)
    key = repr((content, _software(), machine, choices))
    return cache_folder() / "models" / hashlib.sha256(key.encode()).hexdigest()[:32]


def is_whole(entry: Path) -> bool:
    """Also notes that it is in use."""
    with suppress(OSError):
        if (entry / _SEAL).read_bytes() == _seal(entry, entry.name):
            with suppress(OSError):
                os.utime(entry)
            return True
    return False


def store(entry: Path, write: Callable[[Path], None]) -> None:
    """`write` fills a folder. An entry that another process has stored meanwhile stays."""
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry.parent, prefix="unfinished-") as name:
            write(folder := Path(name))
            (folder / _SEAL).write_bytes(_seal(folder, entry.name))
            folder.rename(entry)
        _make_room(entry.parent)
    except Exception as failure:  # each library that writes has errors of its own
        log.debug("The prepared model is not kept: %s", failure)


def discard(entry: Path) -> None:
    shutil.rmtree(entry, ignore_errors=True)


def _make_room(folder: Path) -> None:
    """Keeps those that were last used, and never takes more than half of the disk's free room."""
    entries = sorted(folder.iterdir(), key=lambda entry: entry.stat().st_mtime, reverse=True)
    sizes = [sum(path.stat().st_size for path in entry.glob("*")) for entry in entries]
    room = min(max(_MOST_BYTES, sizes[0]), (shutil.disk_usage(folder).free + sum(sizes)) // 2)
    for number, (entry, size) in enumerate(zip(entries, sizes, strict=True)):
        if size > room or number >= _MOST_ENTRIES:
            discard(entry)
        else:
            room -= size


@cache
def _software() -> list[str]:
    """batchner counts by its files, since a checkout changes and keeps its version."""
    package = Path(__file__).parents[1]
    found = [_digest([*package.rglob("*.py"), *package.rglob("*.txt")])]
    for library in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            found.append(f"{library} {importlib.metadata.version(library)}")
    return found


def _seal(folder: Path, name: str) -> bytes:
    return f"{name} {_digest(path for path in folder.iterdir() if path.name != _SEAL)}".encode()


def _digest(files: Iterable[Path]) -> str:
    """A checksum serves: it is several times as fast as a hash, and nobody has to be outwitted."""
    sizes = {path: path.stat().st_size for path in sorted(filter(Path.is_file, files))}
    pieces = [(path, start) for path in sizes for start in range(0, sizes[path], _PIECE_BYTES)]
    with ThreadPoolExecutor(usable_cores()) as pool:
        checksums = list(pool.map(lambda piece: _checksum(*piece), pieces))
    listing = [(path.name, size) for path, size in sizes.items()]
    return hashlib.sha256(repr((listing, checksums)).encode()).hexdigest()


def _checksum(path: Path, start: int) -> int:
    checksum, left = 0, _PIECE_BYTES
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(min(left, _BLOCK_BYTES)):
            checksum, left = zlib.crc32(block, checksum), left - len(block)
    return checksum
