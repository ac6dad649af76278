"""Cutting the rows still to do into parts. The cuts depend on the inputs alone."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from batchner.corpus.input_file import InputFile, format_of
from batchner.corpus.records import Survey
from batchner.output.footer import Segment, Source

#: With `--part-rows`, this bounds memory and the work that a crash can cost.
PART_BYTES = 8 << 20
_MOST_FILES_IN_A_PART = 10_000


@dataclass(frozen=True)
class Piece:
    """Records [start, stop) of a file, still to be annotated."""

    file: InputFile
    source: Source
    survey: Survey
    start: int
    stop: int

    @property
    def size(self) -> float:
        return sum((stop - start) * per_row for start, stop, per_row in self._stretches())

    def between(self, start: int, stop: int) -> "Piece":
        return Piece(self.file, self.source, self.survey, start, stop)

    def trimmed(self) -> "Piece":
        """Without the rest of the file's blocks, so that it is small to store and to send."""
        survey = self.survey.excerpt(self.start, self.stop)
        return Piece(self.file, self.source, survey, self.start, self.stop)

    def stop_at_size(self, size: float) -> int:
        """The end of the block in which the piece reaches `size` bytes."""
        for start, stop, bytes_per_row in self._stretches():
            size -= (stop - start) * bytes_per_row
            if size <= 0:
                return stop
        return self.stop

    def _stretches(self) -> Iterator[tuple[int, int, float]]:
        """The piece's rows within each block, and that block's bytes per row."""
        blocks = self.survey.blocks
        index = bisect_right(blocks, self.start, key=lambda block: block.first_row) - 1
        while index < len(blocks) and (first := blocks[index].first_row) < self.stop:
            end = blocks[index + 1].first_row if index + 1 < len(blocks) else self.survey.rows
            if end > first:
                yield (
                    max(first, self.start),
                    min(end, self.stop),
                    blocks[index].size / (end - first),
                )
            index += 1


@dataclass(frozen=True)
class Task:
    """One part to write. A `Segment` in it keeps its rows from the stored part of this name."""

    name: str
    content: tuple[Piece | Segment, ...]

    @property
    def pieces(self) -> list[Piece]:
        return [each for each in self.content if isinstance(each, Piece)]


def compressed_source(content: Sequence[Piece | Segment]) -> str | None:
    """The id of the file in which a part begins, if that can only be read from its start."""
    source = content[0].source
    file = InputFile(source.path, source.name, 0, 0, format_of(source.name) or "parquet")
    return source.id if file.compression else None


def pack_pieces(
    pieces: Iterable[Piece], part_rows: int, share_parts: bool
) -> Iterator[list[Piece]]:
    """Fill parts greedily. A part never spans finished rows, so whoever plans later, with some
    parts already there, arrives at the same parts for the rest."""
    part: list[Piece] = []
    rows, size = 0, 0.0
    for piece in pieces:
        while piece.start < piece.stop:
            is_full = rows >= part_rows or size >= PART_BYTES or len(part) >= _MOST_FILES_IN_A_PART
            if part and (is_full or not _may_follow(part[-1], piece, share_parts)):
                yield part
                part, rows, size = [], 0, 0.0
            stop = min(piece.stop_at_size(PART_BYTES - size), piece.start + part_rows - rows)
            part.append(piece.between(piece.start, stop).trimmed())
            rows, size = rows + stop - piece.start, size + part[-1].size
            piece = piece.between(stop, piece.stop)
    if part:
        yield part


def _may_follow(last: Piece, piece: Piece, share_parts: bool) -> bool:
    is_next = piece.source.number == last.source.number + 1 and piece.start == 0
    is_shared = share_parts or last.file.format == piece.file.format == "text"
    return is_shared and is_next and last.stop == last.source.rows
