"""Putting a task's annotated buffers together, and publishing them as one part."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pyarrow as pa

from batchner.corpus.records import Chunk
from batchner.errors import BatchnerError
from batchner.job.planning.fingerprints import check_content
from batchner.job.planning.repair import kept_rows
from batchner.job.planning.tasks import Piece, Task
from batchner.job.running.buffers import Buffer
from batchner.output.footer import Footer, Segment, Settings
from batchner.output.layout import with_annotations
from batchner.output.location import Output
from batchner.output.parts import Part

if TYPE_CHECKING:
    from batchner.annotator.annotator import Annotations

Annotated = tuple[Buffer, "Annotations"]
#: Chunks as they were read, each with its rows as they are written.
Chunks = list[tuple[Chunk, pa.Table]]


@dataclass(frozen=True)
class PartWriter:
    layout: Footer
    settings: Settings
    output: Output
    failures: dict[str, BatchnerError]

    def write(self, annotated: Sequence[Annotated]) -> Counter[str]:
        task = annotated[0][0].task
        stored = self.output.store.find(task.name)
        old_rows, new_rows = self._old_rows(task, stored), iter(self._new_rows(annotated))
        counts = sum((annotations.counts for _, annotations in annotated), Counter[str]())
        rows: dict[Segment, list[pa.Table]] = {}
        for each in task.content:
            if isinstance(each, Segment):
                rows[each] = [old_rows[each]]
            elif self._is_sound(each, chunks := next(new_rows)):
                rows[self._record(each, chunks, counts)] = [table for _, table in chunks]
            elif stored is not None:
                # Old annotations go only when new ones take their place.
                return Counter()
        if rows:
            part = Part(task.name, replace(self.layout, segments=tuple(rows)))
            table = pa.concat_tables(table for tables in rows.values() for table in tables)
            self.output.store.publish([(part, table)])
        return counts

    def _old_rows(self, task: Task, stored: Part | None) -> dict[Segment, pa.Table]:
        kept = tuple(each for each in task.content if isinstance(each, Segment))
        if not kept:
            return {}
        if stored is None:
            raise BatchnerError(f"Another run removed the part {task.name}. Run again.")
        rows = self.output.store.read(stored)
        return kept_rows(rows, stored.footer, replace(self.layout, segments=kept))

    def _new_rows(self, annotated: Sequence[Annotated]) -> list[Chunks]:
        """The chunks of each of the task's pieces."""
        pieces: list[Chunks] = [[] for _ in annotated[0][0].task.pieces]
        for buffer, annotations in annotated:
            row = 0
            for index, chunk in buffer.chunks:
                cut = slice(row, row := row + len(chunk.texts))
                words = None if annotations.words is None else annotations.words[cut]
                table = with_annotations(chunk.table, annotations.entities[cut], words, self.layout)
                pieces[index].append((chunk, table))
        return pieces

    def _is_sound(self, piece: Piece, chunks: Chunks) -> bool:
        """Whether the piece was read whole, and from the content that its source describes."""
        try:
            check_content(piece.file, piece.source.digest)
        except BatchnerError as error:
            self.failures[piece.file.path] = error
            return False
        return sum(chunk.rows for chunk, _ in chunks) == piece.stop - piece.start

    def _record(self, piece: Piece, chunks: Chunks, counts: Counter[str]) -> Segment:
        rejects = [reject for chunk, _ in chunks for reject in chunk.rejects]
        rejected = tuple(reject.row for reject in rejects)
        size = round(piece.size)
        segment = Segment(piece.source, piece.start, piece.stop, rejected, self.settings, size)
        if rejects:
            self.output.rejects.write(segment, rejects)
        for chunk, table in chunks:
            counts.update(
                documents=len(table),
                entities=len(table[self.layout.output_column].chunk(0).flatten()),
                null_text=chunk.texts.null_count,
                repaired=chunk.repaired,
            )
        return segment
