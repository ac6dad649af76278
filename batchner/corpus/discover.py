"""Turn files, folders, globs and S3 URLs into an ordered list of input files."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from batchner.corpus import s3
from batchner.corpus.input_file import FORMATS, InputFile, format_of
from batchner.corpus.s3_search import find_objects
from batchner.errors import BatchnerError, UsageError

_NEVER_DATA = re.compile(
    r"\..*|.*\.batchner|__MACOSX|lost\+found|Thumbs\.db|desktop\.ini"
    r"|_SUCCESS|_(common_)?metadata|_(started|committed)_\d+"
    r"|(readme|licen[cs]e|copying)(\.(txt|md|rst))?",
    re.IGNORECASE,
)
_PARTITION = re.compile(r"([^=]+)=(.*)")


@dataclass(frozen=True)
class Listing:
    files: list[InputFile] = field(default_factory=list)
    passed_over: list[tuple[str, str]] = field(default_factory=list)
    #: By path, what could not be looked into.
    failures: dict[str, BatchnerError] = field(default_factory=dict)


def find_inputs(
    patterns: Sequence[str],
    exclude: Sequence[str] = (),
    may_be_empty: bool = False,
    formats: Mapping[str, str] = FORMATS,
) -> Listing:
    """List the data files in argument order, leaving out everything under `exclude`."""
    search = _Search(exclude, formats)
    try:
        for pattern in patterns:
            s3.check_address(pattern)
            if s3.is_url(pattern):
                search.visit_url(pattern)
                continue
            for path, name, named in _expand(pattern):
                search.visit(str(path), name, str(path.resolve()), named)
    except OSError as error:
        raise _unlistable(error.filename, error) from error
    if not search.files and not may_be_empty:
        skipped = "".join(f" Passed over {name}: {why}." for name, why in search.passed_over[:3])
        raise UsageError(
            f"No data file in {', '.join(patterns)}.{skipped} "
            f"Give files that end in .{', .'.join(formats)} and lie outside the output."
        )
    return Listing(_with_unique_names(search.files), search.passed_over, search.failures)


def _unlistable(path: str, error: OSError) -> BatchnerError:
    return BatchnerError(
        f"Cannot list {path}: {error.strerror or error}. Make it readable or move it away."
    )


def _expand(pattern: str) -> Iterator[tuple[Path, str, bool]]:
    """Yield each match, its name, and whether the user spelled it out."""
    path = Path(os.path.abspath(Path(pattern).expanduser()))  # noqa: PTH100 (keeps links)
    if pattern and path.exists():
        yield path, "" if path.is_dir() else path.name, True
        return
    root = next(parent for parent in [*path.parents, path] if parent.is_dir())
    wildcards = str(path.relative_to(root))
    matches = glob.glob(wildcards, root_dir=root, recursive=True)  # noqa: PTH207 (as a shell does)
    if not pattern or not matches:
        raise UsageError(f"No file or folder matches {pattern!r}. Check the path.")
    for match in sorted(map(Path, matches)):
        name = _up_to_closed_folder(match.as_posix())
        yield root / name, name, False


def _up_to_closed_folder(name: str) -> str:
    """A wildcard or a flat listing gets no further into a folder than a walk would."""
    steps = name.split("/")
    depth = next((at + 1 for at, step in enumerate(steps) if _is_closed(step)), None)
    return "/".join(steps[:depth])


class _Search:
    def __init__(self, exclude: Sequence[str], formats: Mapping[str, str]) -> None:
        self._formats = formats
        self.files: list[InputFile] = []
        self.passed_over: list[tuple[str, str]] = []
        self.failures: dict[str, BatchnerError] = {}
        self._excluded = tuple(f"{p if s3.is_url(p) else Path(p).resolve()}/" for p in exclude)
        self._seen: set[str] = set()

    def visit(self, path: str, name: str, real_path: str, named: bool = False) -> None:
        location = Path(path)
        is_folder = location.is_dir()
        if not self._admits(location.name, name, real_path, named, is_folder):
            return
        if is_folder:
            self._visit_folder(path, name, real_path)
        elif location.is_file():
            stat = location.stat()
            self._add_file(path, name, stat.st_size, stat.st_mtime_ns)
        else:
            self.passed_over.append((name, "a broken link, or not a regular file"))

    def visit_url(self, url: str) -> None:
        for found, name, named in find_objects(url):
            path = s3.SCHEME + found.path
            root, name = path.removesuffix(name), _up_to_closed_folder(name)
            if self._admits(name.rpartition("/")[2], name, root + name, named, is_folder=False):
                self._add_file(path, name, *s3.stamp(found))

    def _admits(self, base: str, name: str, real_path: str, named: bool, is_folder: bool) -> bool:
        if real_path in self._seen or f"{real_path}/".startswith(self._excluded):
            return False
        may_be_data = is_folder or format_of(base, self._formats)
        insisted = named and may_be_data and not base.endswith(".batchner")
        if _NEVER_DATA.fullmatch(base) and not insisted:
            return False
        self._seen.add(real_path)
        if not insisted and _is_bookkeeping(base):
            self.passed_over.append((name, "a name that starts with _ marks a writer's own files"))
            return False
        return True

    def _visit_folder(self, path: str, name: str, real_path: str) -> None:
        for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
            real = os.path.realpath(entry) if entry.is_symlink() else f"{real_path}/{entry.name}"
            try:
                self.visit(entry.path, f"{name}/{entry.name}".lstrip("/"), real)
            except OSError as error:
                self.failures[entry.path] = _unlistable(entry.path, error)

    def _add_file(self, path: str, name: str, size: int, mtime_ns: int) -> None:
        if re.search("[\ud800-\udfff]", path):
            raise UsageError(f"The path {path!r} is not UTF-8. Rename the file.")
        announced = format_of(path.rpartition("/")[2], self._formats)
        file = InputFile(path, name, size, mtime_ns, announced or "parquet", _partition(path, name))
        if announced or (not Path(path).suffix and _starts_as_parquet(file)):
            self.files.append(file)
        else:
            self.passed_over.append((name, "its name does not end in a known format"))


def _is_bookkeeping(name: str) -> bool:
    return name.startswith("_") and not _PARTITION.fullmatch(name)


def _is_closed(folder: str) -> bool:
    return bool(_NEVER_DATA.fullmatch(folder)) or _is_bookkeeping(folder)


def _starts_as_parquet(file: InputFile) -> bool:
    """Hive and Athena write Parquet under names without a suffix."""
    with file.open_raw() as stream:
        return stream.read(4) == b"PAR1"


def _partition(path: str, name: str) -> tuple[tuple[str, str | None], ...]:
    """The key=value folders below the given root, and those in which the root itself ends."""
    if "=" not in path:
        return ()
    root = path.removesuffix(name).split("/")[:-1]
    folders = [*takewhile(_PARTITION.fullmatch, reversed(root))][::-1] + name.split("/")[:-1]
    pairs = {
        unquote(match[1]): None if match[2] == "__HIVE_DEFAULT_PARTITION__" else unquote(match[2])
        for match in map(_PARTITION.fullmatch, folders)
        if match
    }
    return tuple(pairs.items())


def _with_unique_names(files: list[InputFile]) -> list[InputFile]:
    while True:
        uses = Counter(file.name for file in files)
        if len(uses) == len(files):
            return files
        files = [_with_parent(file) if uses[file.name] > 1 else file for file in files]


def _with_parent(file: InputFile) -> InputFile:
    return replace(file, name="/".join(file.path.split("/")[-file.name.count("/") - 2 :]))
