"""Surveying many files, on every core where that pays."""

from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing import active_children

import pyarrow as pa

from batchner.corpus.input_file import InputFile
from batchner.corpus.read import survey
from batchner.corpus.records import ReadOptions, Survey
from batchner.corpus.s3 import map_requests
from batchner.errors import BatchnerError
from batchner.job.children import CONTEXT, follow_parent

# About a second of scanning, which is what starting the processes can cost.
WORTH_PROCESSES_BYTES = 128 << 20
_BYTES_PER_OPENING = 16 << 10
_USUAL_COMPRESSION = 4


def survey_files(files: Sequence[InputFile], options: ReadOptions) -> list[Survey | BatchnerError]:
    scan, processes = partial(_attempt, options=options), min(pa.cpu_count(), len(files))
    if processes < 2 or sum(map(_effort, files)) < WORTH_PROCESSES_BYTES:
        return map_requests(scan, files, any(file.is_remote for file in files))
    others = set(active_children())
    with ProcessPoolExecutor(processes, CONTEXT, follow_parent) as pool:
        try:
            return list(pool.map(scan, files, chunksize=1 + len(files) // (64 * processes)))
        except BrokenProcessPool:
            raise BatchnerError(
                "A process that was scanning the inputs died. Run again, with more memory if the "
                "system killed it."
            ) from None
        finally:
            # Leaving the pool would wait for the files in hand.
            for child in set(active_children()) - others:
                child.kill()


def changed_during_run(file: InputFile) -> BatchnerError:
    return BatchnerError(f"{file.path}: It changed while it was being read. Run again.")


def _attempt(file: InputFile, options: ReadOptions) -> Survey | BatchnerError:
    try:
        found = survey(file, options)
    except BatchnerError as error:
        return error
    return found if file.is_unchanged() else changed_during_run(file)


def _effort(file: InputFile) -> int:
    """Of a Parquet file, little more than the footer is read."""
    scanned = 0 if file.format == "parquet" else file.size
    return _BYTES_PER_OPENING + scanned * (_USUAL_COMPRESSION if file.compression else 1)
