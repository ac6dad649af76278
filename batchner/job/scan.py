"""Looking at the inputs: all the reading that a plan needs, and no more."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing import active_children
from typing import NamedTuple

from msgspec import Struct, structs

from batchner.concurrency import CONTEXT, cpu_limit, follow_parent
from batchner.corpus.discover import Listing, find_inputs
from batchner.corpus.input_file import CODECS, InputFile
from batchner.corpus.read import survey, whole_records
from batchner.corpus.records import BLOCK_BYTES, ReadOptions, Survey
from batchner.corpus.schema import spellings
from batchner.corpus.storage import map_requests, storage_of
from batchner.errors import BatchnerError
from batchner.job.history import History, Sources
from batchner.job.request import Job
from batchner.output.contents import Recogniser, wait_for_stamps
from batchner.output.footer import FileContent, Settings, Source, digest_of, name_digest_of, release
from batchner.output.location import Output
from batchner.output.state import State

# About a second of surveying, which is what starting the processes can cost.
WORTH_PROCESSES_BYTES = 128 << 20
_BYTES_PER_OPENING = 16 << 10
_USUAL_COMPRESSION = 4


class Input(Struct, frozen=True, omit_defaults=True):
    """A file as this run finds it."""

    file: InputFile
    #: Its path and its name, as the output stores them.
    path: str
    name: str
    content: FileContent
    #: By key, the shorter contents that it begins with, and how many of its bytes each takes.
    prefixes: dict[str, int] = {}
    #: Only a file with work left is surveyed.
    survey: Survey | None = None
    #: By key, how many of its records lie wholly within each prefix that it may go on from.
    rows_within: dict[str, int] = {}
    #: How many of its records `--limit` leaves room for.
    limit: int | None = None

    @property
    def keys(self) -> list[str]:
        """Of its own content and of those that it begins with, the longest first."""
        return [self.content.key, *sorted(self.prefixes, key=self.prefixes.__getitem__)[::-1]]

    @property
    def rows(self) -> int:
        return self.survey.rows if self.survey else 0

    def shared_length(self, other: "Input") -> int:
        """Of the longest known content that both begin with."""
        lengths = self.prefixes | {self.content.key: self.content.length}
        return max(lengths.get(key, 0) for key in other.keys)


class InputTable(NamedTuple):
    """A Delta table or a saved dataset, of which some or all files are inputs."""

    root: str
    #: The root as the output stores it, and from there the paths of all its current files.
    path: str
    files: frozenset[str]
    #: Only a Delta table has one.
    id: str


@dataclass(frozen=True)
class Scan:
    """What a run found. Paths are as the output stores them."""

    listing: Listing
    #: Those of the listing's files, in its order, and the files among them that could be read.
    paths: list[str]
    inputs: list[Input]
    tables: list[InputTable] = field(default_factory=list)
    #: The known paths at which there is nothing now.
    gone: set[str] = field(default_factory=set)
    #: By path, the files and folders that cannot be used.
    failures: dict[str, BatchnerError] = field(default_factory=dict)
    #: How many files with work left `--limit` kept the scan from counting.
    uncounted: int = 0

    def holders(self, sources: Sources) -> dict[str, list[Input]]:
        """By key, the files that begin with that content."""
        found = defaultdict(list)
        for each in self.inputs:
            for key in sources.held_by(each.keys):
                found[key].append(each)
        return dict(found)


class _Memo(Struct, omit_defaults=True):
    """What is known of a file for as long as it keeps its stamp."""

    stamp: tuple[int, int]
    content: FileContent
    prefixes: dict[str, int] = {}
    survey: Survey | None = None
    #: Stands for the options of that survey.
    surveyed_with: str = ""
    rows_within: dict[str, int] = {}
    #: Kept only while another file has the same stamp.
    inode: int = 0


class _Memos(Struct):
    #: Another release may read the same files otherwise.
    release: str
    by_path: dict[str, _Memo]


class _LastSettings(Struct):
    """Of the manifest, which is quicker to decode without the rest."""

    settings: Settings | None = None


def list_inputs(job: Job, output: Output, may_be_empty: bool = False) -> Listing:
    # An inbox that was emptied is a night without news, not a wrong call.
    may_be_empty = may_be_empty or output.is_begun()
    exclude = [path for each in output.with_audit for path in each.own_paths]
    text_columns = job.text_columns
    if (
        not text_columns
        and (last := output.state.load("manifest", _LastSettings))
        and last.settings
    ):
        text_columns = last.settings.read_options().text_columns if output.is_begun() else ()
    return find_inputs(job.inputs, exclude, may_be_empty, text_columns=text_columns)


class Scanner:
    """First `identify`, then `survey`. The state folder spares a later run most of both."""

    def __init__(self, job: Job, state: State, history: History) -> None:
        self._job, self._privacy, self._state = job, job.privacy, state
        self._history, self._sources = history, history.sources
        saved = state.load("files", _Memos)
        self._saved = saved.by_path if saved and saved.release == release() else {}
        self._memos: dict[str, _Memo] = {}

    def identify(self, listing: Listing) -> Scan:
        """Find each file's content, and the known contents that it begins with."""
        stored, known = self._privacy.path, self._sources.by_key
        files = {stored(file.path): file for file in listing.files}
        failures = {stored(path): error for path, error in listing.failures.items()}
        inodes = self._inodes_of_lookalikes(files)
        self._recall(files, inodes)
        if unknown := {path: file for path, file in files.items() if path not in self._memos}:
            failures |= self._read(unknown)
        inputs = []
        for path, file in files.items():
            if memo := self._memos.get(path):
                memo.inode = inodes.get(path, 0)
                prefixes = {key: length for key, length in memo.prefixes.items() if key in known}
                inputs.append(Input(file, path, stored(file.name), memo.content, prefixes))
        self._compare_continuations(inputs)
        tables = [
            InputTable(root, stored(root), frozenset(map(stored, table.files)), table.id)
            for root, table in listing.tables.items()
        ]
        absent = {path for key in known for path in self._history.places(key)} - files.keys()
        return Scan(listing, list(files), inputs, tables, self._gone(absent), failures)

    def survey(self, scan: Scan, options: ReadOptions, unfinished: set[str]) -> Scan:
        """Count the records and find the columns of the files that have work left."""
        known = self._sources.by_key
        has_work = {
            each.path
            for each in scan.inputs
            if each.content.key not in known or unfinished & self._sources.held_by(each.keys)
        }
        inputs, failures, uncounted = [], dict(scan.failures), 0
        if (allowance := self._job.limit) is None:
            failures |= self._survey([e for e in scan.inputs if e.path in has_work], options)
        for each in scan.inputs:
            if each.path in has_work and allowance == 0:
                uncounted += 1
            elif each.path in has_work:
                if allowance is not None:
                    failures |= self._survey([each], options)
                if each.path not in failures:
                    memo = self._memos[each.path]
                    found = {"survey": memo.survey, "rows_within": memo.rows_within}
                    each = structs.replace(each, limit=allowance, **found)
            if allowance is not None:
                rows = each.rows if each.path in has_work else known[each.content.key][0].rows
                allowance = max(allowance - rows, 0)
            inputs.append(each)
        self._state.save("files", _Memos(release(), self._memos))
        return replace(scan, inputs=inputs, failures=failures, uncounted=uncounted)

    def _inodes_of_lookalikes(self, files: dict[str, InputFile]) -> dict[str, int]:
        """Files of one size that were written within one tick of the clock share a stamp, and a
        rotation may move one to the other's path."""
        stamps = {(path, file.stamp) for path, file in files.items()}
        stamps |= {(path, memo.stamp) for path, memo in self._saved.items()}
        stamps |= {(source.path, source.stamp) for source in self._sources}
        uses = Counter(stamp for _, stamp in stamps)
        inodes = {}
        for path, file in files.items():
            if uses[file.stamp] > 1 and not file.is_remote:
                with suppress(OSError):  # reading it meets the same fault
                    inodes[path] = os.stat(file.path).st_ino  # noqa: PTH116 (a Path takes longer)
        return inodes

    def _recall(self, files: dict[str, InputFile], inodes: dict[str, int]) -> None:
        recorded = {(source.path, source.stamp): source.content for source in self._sources}
        for path, file in files.items():
            stamp, memo = file.stamp, self._saved.get(path)
            if path in inodes and not (memo and memo.inode == inodes[path]):
                continue
            if memo and memo.stamp == stamp:
                is_known = memo.content.key in self._sources.by_key
                if is_known or memo.content.name_digest == self._name_digest(file):
                    self._memos[path] = memo
            elif content := recorded.get((path, stamp)):
                self._memos[path] = _Memo(stamp, content)

    def _read(self, files: dict[str, InputFile]) -> dict[str, BatchnerError]:
        """Makes their memos, and returns the failures."""
        recogniser = Recogniser((source.content for source in self._sources), self._privacy.salt)
        by_digest = defaultdict(list)
        for source in self._sources:
            by_digest[source.content.digest].append(source)
        failures = {}

        def read(path: str) -> None:
            file = files[path]
            try:
                content, lengths = recogniser.read(file)
            except BatchnerError as error:
                failures[path] = error
                return
            name_digest = self._known_name_digest(
                path, file, [s for d in lengths for s in by_digest[d]]
            )
            lengths.pop(content.digest, None)
            prefixes = {digest + name_digest: length for digest, length in lengths.items()}
            self._memos[path] = _Memo(
                file.stamp, structs.replace(content, name_digest=name_digest), prefixes
            )

        wait_for_stamps(files.values())
        slow = {path for path, file in files.items() if file.is_remote or file.size > BLOCK_BYTES}
        map_requests(read, sorted(slow), on_threads=True)
        map_requests(read, [path for path in files if path not in slow], on_threads=False)
        return failures

    def _name_digest(self, file: InputFile) -> str:
        """Rule 1: what counts of a file's name. A table's files may be equal, and all count."""
        kept = None if file.table else self._job.keep_columns
        pairs = (pair for pair in file.partition if kept is None or spellings(kept, pair[0]))
        folders = (f"{key}={value}" for key, value in pairs)
        # A mailbox is rotated and compressed like any log.
        name = file.name if file.is_document and not file.is_appendable else ""
        if file.table:
            name = file.path.removeprefix(file.table)
        return name_digest_of("/".join(folders), name, self._privacy.salt)

    def _known_name_digest(self, path: str, file: InputFile, alike: list[Source]) -> str:
        """Its own, unless the bytes that it begins with are its own under another."""
        own, base_name = self._name_digest(file), path.rpartition("/")[2]
        for source in alike:
            # Whichever folder above it is given, a file that stays where it is stays the same.
            is_in_place = path in self._history.places(source.content.key)
            was_plain = file.table and not source.table and source.path.endswith(f"/{base_name}")
            if is_in_place or was_plain:
                return source.content.name_digest
        others = [source.content.name_digest for source in alike]
        if own in others or not others:
            return own
        # Folders that are left out now may have counted when the rows were made.
        if file.partition and not own:
            name = self._privacy.path(file.name)
            return next((s.content.name_digest for s in alike if s.name == name), others[0])
        # A document that is compressed or decompressed stays the same.
        plain = file.name.rpartition(".")[0] if file.compression else file.name
        names = [plain, *(f"{plain}.{suffix}" for suffix in CODECS)]
        digests = (self._name_digest(structs.replace(file, name=name)) for name in names)
        return next(filter(others.__contains__, digests), own)

    def _compare_continuations(self, inputs: Iterable[Input]) -> None:
        """Files that go on from one source, as a log and its backup do, may share new records."""
        continuing = defaultdict(list)
        for each in inputs:
            if each.prefixes and each.content.key not in self._sources.by_key:
                continuing[each.keys[1]].append(each)
        for group in continuing.values():
            shortest = min(each.content.length for each in group)
            recogniser = Recogniser((each.content for each in group), self._privacy.salt)
            for each in group:
                if each.content.length > shortest:
                    with suppress(BatchnerError):  # its survey meets the same fault
                        _, lengths = recogniser.read(each.file)
                        lengths.pop(each.content.digest, None)
                        each.prefixes.update(
                            {d + each.content.name_digest: n for d, n in lengths.items()}
                        )

    def _gone(self, paths: Iterable[str]) -> set[str]:
        """A path that this run was not given may well be there still."""
        by_folder = defaultdict(set)
        for path in paths:
            folder, _, name = path.rpartition("/")
            by_folder[folder].add(name)

        def gone_from(folder: str) -> list[str]:
            try:
                real = self._privacy.real_path(folder)
                there = set(map(self._privacy.path, storage_of(real).names(real)))
            except (FileNotFoundError, NotADirectoryError):
                there = set()
            except OSError:
                return []
            return [f"{folder}/{name}" for name in by_folder[folder] - there]

        found = map_requests(gone_from, list(by_folder), on_threads=True)
        return {path for paths in found for path in paths}

    def _survey(self, inputs: Sequence[Input], options: ReadOptions) -> dict[str, BatchnerError]:
        """Completes their memos, and returns the failures."""
        known, common = self._sources.by_key, digest_of(repr(options))[:12]
        requests: dict[str, _SurveyRequest] = {}
        for each in inputs:
            base = next(filter(known.__contains__, each.keys), None)
            # It may go on from the longest known content, or from a new one that is longer.
            bases = each.keys[1 : each.keys.index(base) + 1] if base else []
            memo = self._memos[each.path]
            asked = common + self._privacy.digest(ascii((each.file.name, each.file.partition)))[:12]
            if memo.surveyed_with != asked or not memo.rows_within.keys() >= set(bases):
                memo.survey, memo.surveyed_with = None, asked
            if memo.survey is None:
                dialect = known[base][0].dialect if base else ""
                lengths = {key: each.prefixes[key] for key in bases}
                requests[each.path] = _SurveyRequest(each.file, dialect, lengths)
        failures = {}
        for path, answer in zip(requests, _survey_all([*requests.values()], options), strict=True):
            if isinstance(answer, BatchnerError):
                failures[path] = answer
            else:
                self._memos[path].survey, self._memos[path].rows_within = answer
        return failures


class _SurveyRequest(NamedTuple):
    file: InputFile
    dialect: str
    #: By key, the lengths of the prefixes whose records are to be counted.
    prefixes: dict[str, int]


_Answer = tuple[Survey, dict[str, int]] | BatchnerError


def _survey_all(requests: Sequence[_SurveyRequest], options: ReadOptions) -> list[_Answer]:
    """On every core, where that pays."""
    answer, files = partial(_answer, options=options), [request.file for request in requests]
    is_much = sum(map(_effort, files)) >= WORTH_PROCESSES_BYTES
    count = min(cpu_limit(), len(files)) if is_much else 1
    if count < 2:
        return map_requests(answer, requests, any(file.is_remote for file in files))
    others = set(active_children())
    with ProcessPoolExecutor(count, CONTEXT, follow_parent) as pool:
        try:
            return list(pool.map(answer, requests, chunksize=1 + len(files) // (64 * count)))
        except BrokenProcessPool:
            raise BatchnerError(
                "A process that was scanning the inputs died. Run again, with more memory if the "
                "system killed it."
            ) from None
        finally:
            # Leaving the pool would wait for the files in hand.
            for child in set(active_children()) - others:
                child.kill()


def _answer(request: _SurveyRequest, options: ReadOptions) -> _Answer:
    file, dialect, prefixes = request
    try:
        found = survey(file, options, dialect)
        count = partial(whole_records, file, found, options)
        return found, {key: count(length) if found.rows else 0 for key, length in prefixes.items()}
    except BatchnerError as error:
        return error


def _effort(file: InputFile) -> int:
    """Of a Parquet file, little more than the footer is read."""
    scanned = 0 if file.format == "parquet" else file.size
    return _BYTES_PER_OPENING + scanned * (_USUAL_COMPRESSION if file.compression else 1)
