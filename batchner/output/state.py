"""The folder beside the output: its place, its access, the runs' notes and the rejects."""

import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from batchner.corpus.discover import STATE_SUFFIX
from batchner.corpus.input_file import InputFile
from batchner.corpus.records import Reject
from batchner.corpus.storage import SCHEME, is_url
from batchner.errors import UsageError
from batchner.output.files import Access, Folder
from batchner.output.footer import FORMAT_VERSION, Segment, Settings, Source, decode, encode

T = TypeVar("T")
SALT = "salt"


class Manifest(Struct, frozen=True):
    """What the last run knew beyond the footers."""

    #: Every source, so that one whose parts are all lost is missed.
    sources: list[Source] = []
    #: The ids of those among them that have no part yet.
    pending: list[str] = []
    #: By content key, the paths at which that content was last seen.
    places: dict[str, list[str]] = {}
    #: By source id, the row up to which a complete run let the rejects through.
    accepted: dict[str, int] = {}
    # For `status`.
    settings: Settings | None = None
    failed: dict[str, str] = {}
    uncounted_files: int = 0
    passed_over: dict[str, str] = {}


class _Note(Struct, Generic[T]):
    format_version: int
    content: T


class _ClosedFolder(Folder):
    """An output may be shared with people who cannot open its state. They read it without."""

    ABSENCES = (*Folder.ABSENCES, PermissionError)


class State:
    def __init__(self, output: Path | str, parent: Path | str | None) -> None:
        """Strings are S3 URLs."""
        beside, _, name = str(output).rpartition("/")
        if not name or (parent is None and f"{beside}/" == SCHEME):
            raise UsageError(
                f"The output {output} has no place beside it for rejects and notes. "
                "Choose a new or empty folder within it."
            )
        if parent is not None:
            if type(parent) is not type(output):
                raise UsageError(
                    "Only one of the output and --state-dir is on S3. Put both there, or neither."
                )
            # Several outputs may share one --state-dir.
            tag = hashlib.sha256(os.fsencode(output)).hexdigest()[:8]
            beside, name = str(parent), f"{name}-{tag}"
        place = f"{beside}/{name}{STATE_SUFFIX}"
        is_closed = os.access(place, os.F_OK) and not os.access(place, os.R_OK | os.X_OK)
        self.folder = (_ClosedFolder if is_closed else Folder)(place, Path(place, "scratch"))
        self.path = self.folder.path
        #: Access rules go by prefix on S3, and this one's may be looser than the output's.
        self.may_hold_text = parent is not None or not is_url(place)
        self._checksums: dict[str, int] = {}

    def create(self, access: Access) -> None:
        """Make the folder, or keep it within `access`: rejects hold the user's text."""
        path = Path(self.path)
        try:
            if path.is_dir():
                access.limit(path)
            else:
                path.mkdir(0o700, parents=True, exist_ok=True)
                access.give_to(path)
            with suppress(FileExistsError):
                (path / "scratch").mkdir()
                access.give_to(path / "scratch")
            for lock in (path / "lock", path / "turn"):
                with suppress(FileExistsError):
                    lock.touch(exist_ok=False)
                    # Whatever the umask, all who may write the output must be able to lock it.
                    Access(access.mode & 0o666, access.group).give_to(lock)
            (path / "lock").touch()  # fails if the folder is another user's
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            raise UsageError(
                f"Cannot make the state folder {self.path}: {error.strerror}. "
                "Name a writable place for it with --state-dir."
            ) from None

    def make_salt(self, inputs: Iterable[str]) -> None:
        """Only those who can read these files may have it, whoever else shares the output."""
        folder = Folder(self.path, access=Access.for_copy(inputs, Path(self.path, SALT)))
        folder.write(SALT, secrets.token_hex(16).encode())

    def salt(self) -> str:
        return (self.folder.read(SALT) or b"").decode(errors="replace").strip()

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def load(self, name: str, kind: type[T]) -> T | None:
        """A note, or None if it is missing, damaged or from another version."""
        text = self.folder.read(f"{name}.json") or b""
        self._checksums[name] = hash(text)
        with suppress(msgspec.MsgspecError):
            note = decode(text, _Note[kind])  # type: ignore[valid-type]
            return note.content if note.format_version == FORMAT_VERSION else None
        return None

    def save(self, name: str, content: Any) -> None:
        """Writes nothing if the note was found as it should be."""
        text = encode(_Note(FORMAT_VERSION, content))
        if self._checksums.pop(name, None) != hash(text):
            self.folder.write(f"{name}.json", text)

    def delete(self, name: str) -> None:
        self._checksums.pop(name, None)
        if self.folder.exists(f"{name}.json"):
            self.folder.delete(f"{name}.json")


class RejectEntry(Struct, omit_defaults=True):
    file: str
    line: int
    reason: str
    #: Where the record's bytes lie in the `.raw` file, if they are kept.
    offset: int | None = None
    size: int | None = None
    #: For a document, whose bytes stay in its file, the `path` that its row would have had.
    document: str | None = None

    @property
    def place(self) -> str:
        return self.document or f"{self.file}, line {self.line}"


class Rejects:
    """Bad records, kept for each segment as an index of places and reasons, and as their bytes."""

    def __init__(self, state: State) -> None:
        self.folder = state.folder.subfolder("rejects")
        self._may_hold_text = state.may_hold_text

    def write(
        self, segment: Segment, file: InputFile, rejects: Sequence[Reject], with_bytes: bool
    ) -> None:
        name, offset = _reject_file(segment), 0
        entries = [RejectEntry(segment.source.path, each.line, each.reason) for each in rejects]
        if with_bytes and self._may_hold_text:
            for entry, reject in zip(entries, rejects, strict=True):
                entry.offset, entry.size = offset, len(reject.raw)
                entry.document = reject.raw.decode() if file.is_document else None
                offset += entry.size + 1
            self.folder.write(f"{name}.raw", b"".join(each.raw + b"\n" for each in rejects))
        self.folder.write(f"{name}.jsonl", b"".join(encode(entry) + b"\n" for entry in entries))

    def index(self, segment: Segment) -> list[RejectEntry]:
        """Like a note, it is empty if it is missing or damaged."""
        text = self.folder.read(f"{_reject_file(segment)}.jsonl") if segment.rejected else None
        with suppress(msgspec.MsgspecError):
            return [decode(line, RejectEntry) for line in (text or b"").splitlines()]
        return []

    def missing(self, segments: Iterable[Segment]) -> list[Segment]:
        names = set(self.folder.names())
        return [s for s in segments if s.rejected and f"{_reject_file(s)}.jsonl" not in names]

    def keep_only(self, segments: Iterable[Segment]) -> None:
        wanted = {_reject_file(segment) for segment in segments if segment.rejected}
        for name in self.folder.names():
            if name.partition(".")[0] not in wanted:
                self.folder.delete(name)


def _reject_file(segment: Segment) -> str:
    return segment.reject_file or f"{segment.source.id}-{segment.start}-{segment.stop}"
