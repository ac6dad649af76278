"""Turn files, folders, globs and S3 URLs into an ordered list of input files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from msgspec.structs import replace

from batchner.corpus.column_paths import lacking_columns
from batchner.corpus.input_file import FORMAT_BY_SUFFIX, InputFile, format_of
from batchner.corpus.records import SPREADSHEET_REFUSAL, reader_of
from batchner.corpus.storage import (
    SCHEME,
    Bucket,
    Disk,
    Entry,
    Storage,
    check_address,
    entry_of,
    is_url,
    objects,
)
from batchner.corpus.tables import SAVED_STATE, Partition, Table, is_delta_table, open_table
from batchner.errors import BatchnerError, UsageError
from batchner.startup import expanded

#: After the name of an output, it names the state folder beside it.
STATE_SUFFIX = ".batchner"

_NEVER_DATA = re.compile(
    r"\..*|~\$.*|.*\.batchner|__MACOSX|lost\+found|Thumbs\.db|desktop\.ini"
    r"|_SUCCESS|_(common_)?metadata|_(started|committed)_\d+"
    r"|dataset_(dict|infos?)\.json|cache-[0-9a-f]{16}.*\.arrow"
    r"|(readme|licen[cs]e|copying)(\.rst)?",
    re.IGNORECASE,
)
_ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e|copying)\.(txt|md|markdown|html?|pdf|docx)", re.IGNORECASE
)
_SPREADSHEETS = dict.fromkeys(("xlsx", "xlsm", "xlsb", "xls", "ods", "numbers"), "spreadsheet")
# Hive and Athena write Parquet under names without a suffix, as mail programs do their mailboxes.
_SIGNATURES = {".parquet": rb"PAR1", ".mbox": rb"From [^\r\n]*\d:\d\d.*[\r\n]+[\w-]+:"}
_SIGNATURE_BYTES = 1 << 10
_PARTITION = re.compile(r"([^=]+)=(.*)")
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class TableVersion:
    #: Only a Delta table has one.
    id: str
    #: All its current files, among the inputs or not, as paths from its root.
    files: frozenset[str]


@dataclass(frozen=True)
class Listing:
    files: list[InputFile] = field(default_factory=list)
    passed_over: list[tuple[str, str]] = field(default_factory=list)
    #: By path, what could not be looked into, or is refused.
    failures: dict[str, BatchnerError] = field(default_factory=dict)
    #: The Delta tables and saved datasets, by root.
    tables: dict[str, TableVersion] = field(default_factory=dict)


def find_inputs(
    patterns: Sequence[str],
    exclude: Sequence[str] = (),
    may_be_empty: bool = False,
    formats: Mapping[str, str] = FORMAT_BY_SUFFIX,
    text_columns: Sequence[str] = (),
) -> Listing:
    """List the data files in argument order, leaving out everything under `exclude`.

    Documents that have none of the `text_columns` are passed over, unless they are named.
    """
    listing = Listing()
    on_disk, on_s3 = (
        _Search(each, listing, exclude, formats, text_columns) for each in (Disk(), _Listed())
    )
    for pattern in patterns:
        check_address(pattern)
        if is_url(pattern):
            # A prefix that has been emptied is no different from one that is misspelt.
            if on_s3.add(pattern):
                continue
            if may_be_empty:
                listing.passed_over.append((pattern, "no object matches it"))
                continue
            raise UsageError(f"No data file in {pattern}. Check the bucket and the prefix.")
        # Links stay as they are, since they name the files.
        path = os.path.abspath(expanded(pattern))  # noqa: PTH100
        if pattern and on_disk.add(path):
            continue
        if pattern and os.path.exists(path):  # noqa: PTH110 (a Path raises if the name is too long)
            raise UsageError(
                f"{pattern} is not a regular file, and an input is read more than once. Save it as "
                "a file first, or pipe JSON lines through: batchner annotate - -o -"
            )
        raise UsageError(f"No file or folder matches {pattern!r}. Check the path.")
    if not listing.files and listing.failures:
        raise next(iter(listing.failures.values()))
    if not listing.files and not may_be_empty:
        skipped = "".join(f" Passed over {name}: {why}." for name, why in listing.passed_over[:3])
        raise UsageError(
            f"No data file in {', '.join(patterns)}.{skipped} "
            f"Give files that end in .{', .'.join(formats)} and lie outside the output."
        )
    listing.files[:] = _with_unique_names(listing.files)
    return listing


class _Listed(Bucket):
    """The first look into a prefix lists everything below it, in few requests."""

    def __init__(self) -> None:
        self._listed: tuple[str, ...] = ()
        self._entries: dict[str, Entry | None] = {}
        self._names: defaultdict[str, set[str]] = defaultdict(set)

    def entry(self, path: str) -> Entry | None:
        if path not in self._entries and not path.startswith(self._listed):
            self._entries[path] = super().entry(path)
        return self._entries.get(path)

    def names(self, folder: str) -> list[str]:
        if not f"{folder}/".startswith(self._listed):
            for found in objects(folder, recursive=True):
                if found.is_file:
                    self._add(SCHEME + found.path, entry_of(found), folder)
            self._listed += (f"{folder}/",)
        return sorted(self._names[folder])

    def _add(self, path: str, entry: Entry | None, top: str) -> None:
        while path != top:
            # Some tools mark a prefix with an empty object of the same name.
            if not self._names.get(path):
                self._entries[path] = entry
            path, _, name = path.rpartition("/")
            self._entries[path] = entry = Entry(True)
            self._names[path].add(name)


class _Search:
    """Adds to a listing."""

    def __init__(
        self,
        storage: Storage,
        listing: Listing,
        exclude: Sequence[str],
        formats: Mapping[str, str],
        text_columns: Sequence[str],
    ) -> None:
        self._storage, self._listing, self._formats = storage, listing, formats
        self._excluded = tuple(f"{p if is_url(p) else Path(p).resolve()}/" for p in exclude)
        self._text_columns = text_columns
        self._is_delta_table = cache(partial(is_delta_table, storage))
        self._seen: set[str] = set()
        self._tables: dict[str, Table | None] = {}

    def add(self, pattern: str) -> bool:
        """Whether anything matches."""
        path = pattern.rstrip("/")
        try:
            if entry := self._storage.entry(path):
                root = path if entry.is_folder else path.rpartition("/")[0]
                self._visit(path, root, self._storage.real_path(path), named=True)
                return True
            if path.count("/") == 2 and is_url(path):
                return False  # no such bucket
            root, failures = self._folder_above(path), len(self._listing.failures)
            matches = set(self._matches(root, path[len(root) + 1 :].split("/"), frozenset()))
        except OSError as error:
            raise _unlistable(path, error) from error
        for match in sorted(matches, key=lambda match: match.split("/")):
            with self._noting_failure(match):
                self._visit(match, root, self._storage.real_path(match))
        return bool(matches) or len(self._listing.failures) > failures

    def _folder_above(self, pattern: str) -> str:
        """The nearest that exists as it is spelled, even if that is with brackets."""
        folder = pattern.rpartition("/")[0]
        is_top = folder.count("/") <= (2 if is_url(pattern) else 0)
        return folder if is_top or self._storage.is_folder(folder) else self._folder_above(folder)

    def _matches(self, folder: str, steps: list[str], above: frozenset[str]) -> Iterator[str]:
        """As in a shell, but a folder that cannot be read is a failure and not an empty one."""
        real_path = self._storage.real_path(folder)
        if real_path in above or self._is_excluded(real_path):
            return
        step, rest = steps[0], steps[1:]
        if step == "**" and rest:
            yield from self._matches(folder, rest, above)
        names = self._storage.names(folder) if _WILDCARD.search(step) else [step]
        for name in names:
            if not fnmatchcase(name, step) or (name.startswith(".") and not step.startswith(".")):
                continue
            path = f"{folder}/{name}"
            with self._noting_failure(path):
                if not rest:
                    if name != step or self._storage.entry(path):
                        yield path
                elif not self._storage.is_folder(path):
                    continue
                elif _NEVER_DATA.fullmatch(name) or _is_bookkeeping(name):
                    yield path  # to be passed over, as in a walk
                elif step == "**":
                    yield from self._matches(path, steps, above | {real_path})
                else:
                    yield from self._matches(path, rest, frozenset())

    @contextmanager
    def _noting_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._listing.failures[path] = _unlistable(path, error)

    def _is_excluded(self, real_path: str) -> bool:
        return f"{real_path}/".startswith(self._excluded)

    def _visit(self, path: str, root: str, real_path: str, named: bool = False) -> None:
        """Files are named from `root`. `named` is whether the user spelled the path out."""
        if real_path in self._seen or self._is_excluded(real_path):
            return
        base, name = path.rpartition("/")[2], path[len(root) + 1 :]
        is_insisted = (
            named
            and (path == root or format_of(base, self._formats))
            and not base.endswith(STATE_SUFFIX)
        )
        if _NEVER_DATA.fullmatch(base) and not is_insisted:
            return
        entry = self._storage.entry(path)
        if _is_bookkeeping(base) and not is_insisted:
            self._pass_over(name, "a name that starts with _ marks a writer's own files")
        elif _ABOUT_THE_DATA.fullmatch(base) and not is_insisted:
            self._pass_over(name, "it seems to describe the data; name it as an INPUT to read it")
        elif entry is None:
            self._pass_over(name, "a broken link, or not a regular file")
        elif table := self._table_holding(path, entry, root):
            self._add_from_table(table, path, root)
        elif entry.is_folder:
            self._seen.add(real_path)
            self._walk(path, root, real_path)
        else:
            self._add_file(path, name, entry, named)
        self._seen.add(real_path)

    def _walk(self, folder: str, root: str, real_path: str) -> None:
        names = self._storage.names(folder)
        outputs = {name.removesuffix(STATE_SUFFIX) for name in names if name.endswith(STATE_SUFFIX)}
        for name in names:
            child = f"{folder}/{name}"
            with self._noting_failure(child):
                real_child = self._storage.real_path(child, real_path)
                if name not in outputs or not self._was_begun(child):
                    self._visit(child, root, real_child)
                elif not self._is_excluded(real_child):
                    reason = "batchner wrote it; name it as an INPUT to read it"
                    self._pass_over(child[len(root) + 1 :], reason)

    def _was_begun(self, output: str) -> bool:
        """A run that was refused may leave a state folder beside a folder of the user's."""
        notes = (f"{output}{STATE_SUFFIX}/{name}" for name in ("manifest.json", "inputs.json"))
        return any(self._storage.visible_entry(note) for note in notes)

    def _pass_over(self, name: str, reason: str) -> None:
        self._listing.passed_over.append((name, reason))

    def _add_file(self, path: str, name: str, entry: Entry, named: bool) -> None:
        if re.search("[\ud800-\udfff]", path):
            raise UsageError(f"The path {path!r} is not UTF-8. Rename the file.")
        base, partition = path.rpartition("/")[2], _partition(path, name)
        format = format_of(base if "." in base else self._suffix_by_content(path), self._formats)
        file = InputFile(path, name, entry.size, entry.mtime_ns, format or "", partition)
        if not named and self._has_no_text_column(file):
            self._pass_over(name, "a document's text is in 'text', and --text-column names others")
        elif format:
            self._listing.files.append(file)
        elif format_of(base, _SPREADSHEETS):
            self._listing.failures[path] = UsageError(f"{path}: {SPREADSHEET_REFUSAL}")
        else:
            self._pass_over(name, "its name does not end in a known format")

    def _suffix_by_content(self, path: str) -> str:
        with self._storage.open(path) as stream:
            head = stream.read(_SIGNATURE_BYTES)
        return next((end for end, start in _SIGNATURES.items() if re.match(start, head)), "")

    def _has_no_text_column(self, file: InputFile) -> bool:
        if not (self._text_columns and file.is_document):
            return False
        absent = lacking_columns(reader_of(file.format).columns, self._text_columns)
        return len(absent) == len(self._text_columns)

    def _table_holding(self, path: str, entry: Entry, root: str) -> Table | None:
        if entry.is_folder:
            return self._table_over(path, root)
        folder, _, base = path.rpartition("/")
        table = self._table_over(folder, root)
        return None if table and self._is_foreign(base, table) else table

    def _is_foreign(self, base: str, table: Table) -> bool:
        """Whether it is a data file that only lies in the table's folder."""
        is_own = not table.format or base == SAVED_STATE
        return not is_own and format_of(base, self._formats) not in (None, table.format)

    def _table_over(self, folder: str, root: str) -> Table | None:
        """The table that this folder is part of, also where the user named one partition of it."""
        parent, _, base = folder.rpartition("/")
        may_be_inside = parent not in ("s3:/", folder) and (
            len(folder) > len(root)
            or base == "data"
            or _PARTITION.fullmatch(base)
            or (base.isalnum() and self._is_delta_table(parent))  # a random prefix for its files
        )
        if may_be_inside and (outer := self._table_over(parent, root)):
            return outer
        if folder not in self._tables:
            try:
                table = self._tables[folder] = open_table(self._storage, folder)
                if table:
                    files = frozenset(path.removeprefix(f"{folder}/") for path, _ in table.files)
                    self._listing.tables[folder] = TableVersion(table.id, files)
            except BatchnerError as error:
                self._listing.failures[folder] = error
                self._tables[folder] = Table(folder, "", [])
        return self._tables[folder]

    def _add_from_table(self, table: Table, selected: str, root: str) -> None:
        files = table.files_at(selected)
        if selected == table.root:
            for base in self._storage.names(selected):
                if self._is_foreign(base, table):
                    path = f"{selected}/{base}"
                    self._visit(path, root, self._storage.real_path(path))
        # A Delta table may have been emptied, but a saved split without files was dropped.
        if not files and table.format and not (selected == table.root and table.id):
            self._pass_over(selected[len(root) + 1 :], "not among the current files of its table")
        for path, partition in files:
            if (real_path := self._storage.real_path(path)) in self._seen:
                continue
            self._seen.add(real_path)
            if (entry := self._storage.entry(path)) is None:
                self._listing.failures[path] = BatchnerError(
                    f"{path}: Its table lists this file, but it is missing. Restore it."
                )
                continue
            name = path.removeprefix(f"{root}/")
            file = InputFile(path, name, entry.size, entry.mtime_ns, table.format, partition)
            if table.schema:
                file = replace(file, table=table.root, table_schema=table.schema)
            else:
                file = replace(file, partition=_partition(path, name))
            self._listing.files.append(file)


def _unlistable(path: str, error: OSError) -> BatchnerError:
    if is_url(path):
        remedy = "Check the credentials, AWS_REGION and AWS_ENDPOINT_URL."
        return BatchnerError(f"Cannot list {path}: {error}. {remedy}")
    remedy = "Make it readable or move it away."
    return BatchnerError(
        f"Cannot list {error.filename or path}: {error.strerror or error}. {remedy}"
    )


def _is_bookkeeping(name: str) -> bool:
    return name.startswith("_") and not _PARTITION.fullmatch(name)


def _partition(path: str, name: str) -> Partition:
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
