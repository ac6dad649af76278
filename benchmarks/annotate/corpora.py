"""Sentences and long documents of any size from one corpus, none of them twice."""

import random
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from batchner.corpus.discover import find_inputs
from batchner.corpus.read import RowReader, survey
from batchner.corpus.records import ReadOptions

BYTES_PER_TOKEN = 4.8
_DOCUMENT_BYTES = 12_000


def read_sentences(path: str, most_bytes: int = 400 << 20) -> list[str]:
    sentences: dict[str, None] = {}
    for file in find_inputs([path]).files:
        found = survey(file, ReadOptions())
        with RowReader(file, found, found.schema, ReadOptions()) as reader:
            for chunk in reader.read(0, found.rows):
                for text in filter(None, chunk.texts.to_pylist()):
                    sentences |= dict.fromkeys(re.split(r"(?<=[.!?]) ", " ".join(text.split())))
                if (most_bytes := most_bytes - chunk.texts.nbytes) < 0:
                    return list(sentences)
    return list(sentences)


def make_texts(sentences: list[str], kind: str, tokens: float) -> list[str]:
    """The corpus's own text as far as it goes, then new sentences spliced from it."""
    texts, size, limit = [], 0, tokens * BYTES_PER_TOKEN
    document: list[str] = []
    document_size = 0
    for sentence in chain(sentences, _spliced(sentences)):
        document.append(sentence)
        document_size += len(sentence) + 1
        is_last = size + document_size >= limit
        if kind == "sentences" or document_size >= _DOCUMENT_BYTES or is_last:
            texts.append(" ".join(document))
            size, document, document_size = size + document_size, [], 0
        if is_last:
            break
    return texts


def _spliced(sentences: list[str]) -> Iterator[str]:
    """Each holds a number, so that the tokenizer keeps meeting new words, as in real text."""
    rng = random.Random(0)
    words = [sentence.split() for sentence in sentences]
    while True:
        first, second = rng.choices(words, k=2)
        number = str(rng.randrange(10**6))
        yield " ".join([*first[: len(first) // 2], number, *second[len(second) // 2 :]])


def write_parquet(texts: list[str], path: Path) -> Path:
    table = pa.table({"id": range(len(texts)), "text": pa.array(texts, pa.large_string())})
    pq.write_table(table, path, row_group_size=50_000)
    return path
