"""The bad records of an output, in its state folder."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from batchner.corpus.records import Reject
from batchner.output.footer import Segment, decode, encode
from batchner.output.state import State


class RejectEntry(Struct, omit_defaults=True):
    file: str
    line: int
    reason: str
    #: Where the record's bytes lie in the `.raw` file, if they are kept.
    offset: int | None = None
    size: int | None = None


class Rejects:
    """Bad records, kept for each segment as an index of places and reasons, and as their bytes."""

    def __init__(self, state: State) -> None:
        self.folder = state.folder.subfolder("rejects")
        self._may_hold_text = state.may_hold_text

    def write(self, segment: Segment, rejects: Sequence[Reject], with_bytes: bool) -> None:
        name, offset = _reject_file(segment), 0
        entries = [RejectEntry(segment.source.path, each.line, each.reason) for each in rejects]
        if with_bytes and self._may_hold_text:
            for entry, reject in zip(entries, rejects, strict=True):
                entry.offset, entry.size = offset, len(reject.raw)
                offset += entry.size + 1
            self.folder.write(f"{name}.raw", b"".join(each.raw + b"\n" for each in rejects))
        self.folder.write(f"{name}.jsonl", b"".join(encode(entry) + b"\n" for entry in entries))

    def index(self, segment: Segment) -> list[RejectEntry]:
        text = self.folder.read(f"{_reject_file(segment)}.jsonl") if segment.rejected else None
        return [decode(line, RejectEntry) for line in (text or b"").splitlines()]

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
