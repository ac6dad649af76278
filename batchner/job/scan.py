"""Looking at the inputs: all the reading that a plan needs, and no more."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct, structs

from batchner.corpus import s3
from batchner.corpus.discover import Listing, find_inputs
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import BLOCK_BYTES, ReadOptions, Survey
from batchner.errors import BatchnerError
from batchner.job.fingerprints import Recogniser, wait_for_stamps
from batchner.job.history import History, Input
from batchner.job.request import Job
from batchner.job.surveys import Question, survey_all
from batchner.job.unpacked import find_unpacked
from batchner.output.files import Folder, Prefix
from batchner.output.footer import Content, columns_digest, digest_of, release
from batchner.output.location import Output


@dataclass
class Scan:
    """What a run found. Paths are as the output stores them."""

    listing: Listing
    #: The files that could be read, in the listing's order.
    inputs: list[Input] = field(default_factory=list)
    #: By path, the files and folders that cannot be used.
    failures: dict[str, BatchnerError] = field(default_factory=dict)
    #: The known paths at which there is nothing now.
    gone: set[str] = field(default_factory=set)
    #: How many files with work left `--limit` kept the scan from counting.
    uncounted: int = 0


class _Memo(Struct, omit_defaults=True):
    """What is known of a file for as long as it keeps its stamp."""

    stamp: tuple[int, int]
    content: Content
    prefixes: dict[str, int] = {}
    survey: Survey | None = None
    #: Stands for the options of that survey.
    surveyed_with: str = ""
    #: How many of its records lie wholly within so many bytes.
    old_length: int = 0
    old_rows: int = 0
    #: Kept only while another file has the same stamp.
    inode: int = 0


def list_inputs(job: Job, output: Output, may_be_empty: bool = False) -> Listing:
    # An inbox that was emptied is a night without news, not a wrong call.
    may_be_empty = may_be_empty or output.is_begun()
    return find_inputs(job.inputs, [str(output.path), str(output.state.path)], may_be_empty)


class Scanner:
    """First `identify`, then `survey`. The state folder spares a later run most of both."""

    def __init__(self, job: Job, output: Output, history: History) -> None:
        self._job, self._history = job, history
        self._state, self._store = output.state, output.store
        self._saved = self._state.load("files", dict[str, _Memo]) or {}
        self._memos: dict[str, _Memo] = {}

    def identify(self, listing: Listing) -> Scan:
        """Find each file's content, and the known contents that it begins with."""
        job, sources = self._job, self._history.sources
        scan = Scan(listing, failures={job.recorded(p): e for p, e in listing.failures.items()})
        files = {job.recorded(file.path): file for file in listing.files}
        inodes = self._inodes_of_lookalikes(files)
        self._recall(files, inodes)
        unread = {path: file for path, file in files.items() if path not in self._memos}
        self._read(unread, scan.failures)
        for path, file in files.items():
            if memo := self._memos.get(path):
                memo.inode = inodes.get(path, 0)
                prefixes = {k: length for k, length in memo.prefixes.items() if k in sources.by_key}
                scan.inputs.append(Input(file, path, memo.content, prefixes))
        absent = {p for key in sources.by_key for p in self._history.places(key) if p not in files}
        # A hash cannot be looked up, and to take a file for gone never costs it its rows.
        scan.gone = absent if job.product.is_private else _gone(absent)
        unpacked = find_unpacked(job, self._store, self._history, scan.inputs, scan.gone)
        for each in scan.inputs:
            if source := unpacked.get(each.path):
                each.prefixes[source.content.key] = each.content.length
                self._memos[each.path].prefixes = dict(each.prefixes)
        self._compare_continuations(scan.inputs)
        return scan

    def survey(self, scan: Scan, options: ReadOptions, unfinished: set[str]) -> None:
        """Count the records and find the columns of the files that have work left."""
        sources = self._history.sources
        has_work = {
            each.path
            for each in scan.inputs
            if each.content.key not in sources.by_key or unfinished & sources.held_by(each)
        }
        allowance = self._job.limit
        if allowance is None:
            self._survey([each for each in scan.inputs if each.path in has_work], options, scan)
        for index, each in enumerate(scan.inputs):
            rows = 0
            if each.path not in has_work:
                rows = sources.by_key[each.content.key][0].rows
            elif allowance == 0:
                scan.uncounted += 1
            else:
                if allowance is not None:
                    self._survey([each], options, scan)
                memo = self._memos[each.path]
                if memo.survey and each.path not in scan.failures:
                    rows = memo.survey.rows
                    scan.inputs[index] = structs.replace(
                        each, survey=memo.survey, old_rows=memo.old_rows, limit=allowance
                    )
            if allowance is not None:
                allowance = max(allowance - rows, 0)
        self._state.save("files", self._memos)

    def _inodes_of_lookalikes(self, files: dict[str, InputFile]) -> dict[str, int]:
        """Files of one size that were written within one tick of the clock share a stamp, and a
        rotation may move one to the other's path."""
        stamps = {(path, _stamp(file)) for path, file in files.items()}
        stamps |= {(path, memo.stamp) for path, memo in self._saved.items()}
        stamps |= {(source.path, source.stamp) for source in self._history.sources}
        uses = Counter(stamp for _, stamp in stamps)
        inodes = {}
        for path, file in files.items():
            if uses[_stamp(file)] > 1 and not file.is_remote:
                with suppress(OSError):  # reading it meets the same fault
                    inodes[path] = os.stat(file.path).st_ino  # noqa: PTH116 (a Path takes longer)
        return inodes

    def _recall(self, files: dict[str, InputFile], inodes: dict[str, int]) -> None:
        sources = self._history.sources
        recorded = {(source.path, source.stamp): source.content for source in sources}
        for path, file in files.items():
            stamp, memo = _stamp(file), self._saved.get(path)
            if path in inodes and not (memo and memo.inode == inodes[path]):
                continue
            if memo and memo.stamp == stamp:
                is_known = memo.content.key in sources.by_key
                if is_known or memo.content.columns == self._columns(file):
                    self._memos[path] = memo
            elif content := recorded.get((path, stamp)):
                self._memos[path] = _Memo(stamp, content)

    def _read(self, files: dict[str, InputFile], failures: dict[str, BatchnerError]) -> None:
        if not files:
            return
        history, sources = self._history, self._history.sources
        recogniser = Recogniser((source.content for source in sources), self._job.salt)
        # A file that stays where it is keeps its columns, whichever folder above it is given.
        columns_at = {
            path: found[0].content.columns
            for key, found in sources.by_key.items()
            for path in history.places(key)
        }
        # A table's file may have been annotated as a plain one, as format 1 always did.
        plain_names = {source.path.rpartition("/")[2] for source in sources if not source.table}

        def read(path: str) -> None:
            file = files[path]
            was_plain = file.table and path.rpartition("/")[2] in plain_names
            columns = self._columns(structs.replace(file, table="") if was_plain else file)
            try:
                content, prefixes = recogniser.read(file, columns_at.get(path, columns))
                is_known = prefixes or content.key in sources.by_key
                if not is_known and content.columns != self._columns(file):
                    content, prefixes = recogniser.read(file, self._columns(file))
                self._memos[path] = _Memo(_stamp(file), content, prefixes)
            except BatchnerError as error:
                failures[path] = error

        wait_for_stamps(files.values())
        slow = {path for path, file in files.items() if file.is_remote or file.size > BLOCK_BYTES}
        s3.map_requests(read, sorted(slow), on_threads=True)
        s3.map_requests(read, [path for path in files if path not in slow], on_threads=False)

    def _compare_continuations(self, inputs: Iterable[Input]) -> None:
        """Files that go on from one source, as a log and its backup do, may share new records."""
        continuing = defaultdict(list)
        for each in inputs:
            if each.prefixes and each.content.key not in self._history.sources.by_key:
                continuing[each.keys[1]].append(each)
        for group in continuing.values():
            shortest = min(each.content.length for each in group)
            recogniser = Recogniser((each.content for each in group), self._job.salt)
            for each in group:
                if each.content.length > shortest:
                    with suppress(BatchnerError):  # its survey meets the same fault
                        each.prefixes.update(recogniser.read(each.file, each.content.columns)[1])

    def _survey(self, inputs: Sequence[Input], options: ReadOptions, scan: Scan) -> None:
        by_key, common = self._history.sources.by_key, digest_of(repr((options, release())))[:12]
        questions: dict[str, Question] = {}
        for each in inputs:
            dialect = next((by_key[key][0].dialect for key in each.keys if key in by_key), "")
            memo, is_new = self._memos[each.path], each.content.key not in by_key
            old_length = max([0, *each.prefixes.values()]) if is_new else memo.old_length
            asked = common + self._columns(each.file)
            if memo.survey is None or (memo.surveyed_with, memo.old_length) != (asked, old_length):
                memo.survey, memo.surveyed_with, memo.old_length = None, asked, old_length
                questions[each.path] = Question(each.file, dialect, old_length)
        answers = survey_all(list(questions.values()), options)
        for path, answer in zip(questions, answers, strict=True):
            if isinstance(answer, BatchnerError):
                scan.failures[path] = answer
            else:
                self._memos[path].survey, self._memos[path].old_rows = answer

    def _columns(self, file: InputFile) -> str:
        """A text file's name is in its row. A table's files may be equal, and are all its rows."""
        partition = "/".join(f"{key}={value}" for key, value in file.partition)
        name = file.name if file.format == "text" else ""
        if file.table:
            name = file.path.removeprefix(file.table)
        return columns_digest(partition, name, self._job.salt)


def _stamp(file: InputFile) -> tuple[int, int]:
    return file.size, file.mtime_ns


def _gone(paths: Iterable[str]) -> set[str]:
    """A path that this run was not given may well be there still."""
    by_folder = defaultdict(set)
    for path in paths:
        folder, _, name = path.rpartition("/")
        by_folder[folder].add(name)

    def gone_from(folder: str) -> list[str]:
        with suppress(OSError):
            there = (Prefix(folder) if s3.is_url(folder) else Folder(Path(f"{folder}/"))).names()
            return [f"{folder}/{name}" for name in by_folder[folder].difference(there)]
        return []

    found = s3.map_requests(gone_from, list(by_folder), any(map(s3.is_url, by_folder)))
    return {path for paths in found for path in paths}
