"""Reading the rows of tasks into buffers of a size that suits the model."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import pyarrow as pa

from batchner.corpus.input_file import InputFile
from batchner.corpus.read import RowReader
from batchner.corpus.records import Chunk, ReadOptions
from batchner.errors import BatchnerError
from batchner.job.planning.tasks import Piece, Task
from batchner.options import BUFFER_BYTES


@dataclass(frozen=True)
class Buffer:
    """Rows of one task. Each chunk comes with the index of its piece in `task.pieces`."""

    task: Task
    chunks: list[tuple[int, Chunk]]
    #: The share of the input's bytes that these rows stand for.
    size: float
    is_last: bool

    def texts(self) -> pa.Array:
        return pa.chunked_array(
            [c.texts for _, c in self.chunks], pa.large_string()
        ).combine_chunks()


class PieceReader:
    """Keeps its last file open, so that pieces in rising order decompress it once."""

    def __init__(self) -> None:
        self._open_file = ExitStack()
        self._file: InputFile | None = None

    def read(self, piece: Piece, schema: pa.Schema, options: ReadOptions) -> Iterator[Chunk]:
        if piece.file != self._file:
            self.close()
            self._rows = RowReader(piece.file, piece.survey, schema, options)
            self._open_file.enter_context(self._rows)
            self._file = piece.file
        self._rows.follow(piece.survey)
        return self._rows.read(piece.start, piece.stop)

    def close(self) -> None:
        self._file = None
        self._open_file.close()


def read_buffers(
    tasks: Iterable[Task],
    reader: PieceReader,
    schema: pa.Schema,
    options: ReadOptions,
    failures: dict[str, BatchnerError],
) -> Iterator[Buffer]:
    """A file that fails goes into `failures`, and the rest of it is left unread."""

    def read(piece: Piece) -> Iterator[Chunk]:
        if piece.file.path in failures:
            return
        try:
            yield from reader.read(piece, schema, options)
        except BatchnerError as error:
            failures[piece.file.path] = error
            reader.close()

    for task in tasks:
        chunks: list[tuple[int, Chunk]] = []
        size, text_bytes = 0.0, 0
        for index, piece in enumerate(task.pieces):
            row = piece.start
            for chunk in read(piece):
                if chunks and text_bytes + chunk.texts.nbytes > 1.5 * BUFFER_BYTES:
                    yield Buffer(task, chunks, size, is_last=False)
                    chunks, size, text_bytes = [], 0.0, 0
                chunks.append((index, chunk))
                size += piece.between(row, row + chunk.rows).size
                text_bytes += chunk.texts.nbytes
                row += chunk.rows
        yield Buffer(task, chunks, size, is_last=True)
