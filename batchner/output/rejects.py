"""Bad rows, kept for each segment as their own bytes and as an index of places and reasons."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from batchner.corpus.records import Reject
from batchner.output.folder import Folder
from batchner.output.footer import Segment
from batchner.output.prefix import Prefix


class RejectFolder:
    def __init__(self, folder: Folder | Prefix) -> None:
        self.folder = folder

    def write(self, segment: Segment, rejects: Sequence[Reject]) -> None:
        index, offset = [], 0
        for reject in rejects:
            place = {"file": segment.source.path, "line": reject.line, "reason": reject.reason}
            index.append(json.dumps(place | {"offset": offset, "size": len(reject.raw)}) + "\n")
            offset += len(reject.raw) + 1
        self.folder.write(f"{segment.key}.raw", b"".join(each.raw + b"\n" for each in rejects))
        self.folder.write(f"{segment.key}.jsonl", "".join(index).encode())

    def index(self, segment: Segment) -> list[dict[str, Any]]:
        lines = (self.folder.read(f"{segment.key}.jsonl") or b"").splitlines()
        return [json.loads(line) for line in lines]

    def missing(self, segments: Iterable[Segment]) -> list[Segment]:
        names = set(self.folder.names())
        return [each for each in segments if each.rejected and f"{each.key}.jsonl" not in names]

    def keep_only(self, segments: Iterable[Segment]) -> None:
        keys = {segment.key for segment in segments if segment.rejected}
        for name in self.folder.names():
            if name.partition(".")[0] not in keys:
                self.folder.delete(name)
