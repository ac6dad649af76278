"""Putting a task's annotated buffers together, and publishing them as one part."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pyarrow as pa

from batchner.corpus.output.footer import Footer, Segment, Settings
from batchner.corpus.output.layout import with_annotations
from batchner.corpus.output.location import Output
from batchner.corpus.output.parts import Part
from batchner.corpus.records import Chunk
from batchner.errors import BatchnerError
from batchner.job.buffers import Buffer
from batchner.job.fingerprints import changed_during_run, prefix_digests
from batchner.job.repair import kept_rows
from batchner.job.tasks import Piece

if TYPE_CHECKING:
    from batchner.annotator import Annotations

Annotated = tuple[Buffer, "Annotations"]


@dataclass(frozen=True)
class PartWriter:
    layout: Footer
    settings: Settings
    output: Output
    failures: dict[str, BatchnerError]

    def write(self, annotated: Sequence[Annotated]) -> Counter[str]:
        task = annotated[0][0].task
        counts: Counter[str] = Counter()
        chunks_of: dict[int, list[tuple[Chunk, pa.Table]]] = defaultdict(list)
        for buffer, annotations in annotated:
            counts.update(annotations.counts)
            row = 0
            for index, chunk in buffer.chunks:
                cut = slice(row, row := row + len(chunk.texts))
                words = None if annotations.words is None else annotations.words[cut]
                table = with_annotations(chunk.table, annotations.entities[cut], words, self.layout)
                chunks_of[index].append((chunk, table))

        stored = self.output.store.find(task.name)
        kept = tuple(each for each in task.content if isinstance(each, Segment))
        old_rows = {}
        if kept:
            if stored is None:
                raise BatchnerError(f"Another run removed the part {task.name}. Run again.")
            old_rows = kept_rows(
                self.output.store.read(stored), stored.footer, replace(self.layout, segments=kept)
            )

        rows: dict[Segment, list[pa.Table]] = {}
        chunks_of_pieces = (chunks_of[index] for index in range(len(task.content)))
        for each in task.content:
            if isinstance(each, Segment):
                rows[each] = [old_rows[each]]
            elif self._is_sound(each, chunks := next(chunks_of_pieces)):
                rows[self._record(each, chunks, counts)] = [table for _, table in chunks]
            elif stored is not None:
                # Old annotations go only when new ones take their place.
                return Counter()
        if rows:
            part = Part(task.name, replace(self.layout, segments=tuple(rows)))
            table = pa.concat_tables(table for tables in rows.values() for table in tables)
            self.output.store.publish([(part, table)])
        return counts

    def _is_sound(self, piece: Piece, chunks: Sequence[tuple[Chunk, pa.Table]]) -> bool:
        """Whether the piece was read whole, and from the content that its source describes."""
        file = piece.file
        try:
            if (
                not file.is_unchanged()
                and prefix_digests(file, [file.size])[file.size] != piece.source.digest
            ):
                raise changed_during_run(file)
        except BatchnerError as error:
            self.failures[file.path] = error
            return False
        return sum(chunk.rows for chunk, _ in chunks) == piece.stop - piece.start

    def _record(
        self, piece: Piece, chunks: Sequence[tuple[Chunk, pa.Table]], counts: Counter[str]
    ) -> Segment:
        rejects = [reject for chunk, _ in chunks for reject in chunk.rejects]
        rejected = tuple(reject.row for reject in rejects)
        segment = Segment(piece.source, piece.start, piece.stop, rejected, self.settings)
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
