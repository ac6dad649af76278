"""Counting the records of many files and finding their columns, on every core where that pays."""

from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing import active_children
from typing import NamedTuple

from batchner.corpus import s3
from batchner.corpus.input_file import InputFile
from batchner.corpus.read import survey, whole_records
from batchner.corpus.records import ReadOptions, Survey
from batchner.errors import BatchnerError
from batchner.job.children import CONTEXT, follow_parent
from batchner.model.cores import cpu_limit

# About a second of scanning, which is what starting the processes can cost.
WORTH_PROCESSES_BYTES = 128 << 20
_BYTES_PER_OPENING = 16 << 10
_USUAL_COMPRESSION = 4


class Question(NamedTuple):
    file: InputFile
    dialect: str
    #: The length of the longest content that the file begins with.
    old_length: int


def survey_all(
    questions: Sequence[Question], options: ReadOptions
) -> list[tuple[Survey, int] | BatchnerError]:
    """For each file, its survey and how many of its records are old, or why it has none."""
    answer, files = partial(_answer, options=options), [question.file for question in questions]
    is_much = sum(map(_effort, files)) >= WORTH_PROCESSES_BYTES
    count = min(cpu_limit(), len(files)) if is_much else 1
    if count < 2:
        return s3.map_requests(answer, questions, any(file.is_remote for file in files))
    others = set(active_children())
    with ProcessPoolExecutor(count, CONTEXT, follow_parent) as pool:
        try:
            return list(pool.map(answer, questions, chunksize=1 + len(files) // (64 * count)))
        except BrokenProcessPool:
            raise BatchnerError(
                "A process that was scanning the inputs died. Run again, with more memory if the "
                "system killed it."
            ) from None
        finally:
            # Leaving the pool would wait for the files in hand.
            for child in set(active_children()) - others:
                child.kill()


def _answer(question: Question, options: ReadOptions) -> tuple[Survey, int] | BatchnerError:
    file, dialect, old_length = question
    try:
        found = survey(file, options, dialect)
        has_old_rows = old_length and found.rows
        return found, whole_records(file, found, options, old_length) if has_old_rows else 0
    except BatchnerError as error:
        return error


def _effort(file: InputFile) -> int:
    """Of a Parquet file, little more than the footer is read."""
    scanned = 0 if file.format == "parquet" else file.size
    return _BYTES_PER_OPENING + scanned * (_USUAL_COMPRESSION if file.compression else 1)
