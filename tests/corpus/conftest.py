import pytest

from batchner.corpus import input_file
from batchner.corpus.formats import (
    arrow_reader,
    columnar,
    csv_reader,
    csv_records,
    json_reader,
    json_values,
    parquet_reader,
    stream,
    text_reader,
)


@pytest.fixture(autouse=True)
def no_wait_for_writers(monkeypatch):
    monkeypatch.setattr(input_file, "_WRITERS_PAUSE_SECONDS", 0)


@pytest.fixture
def small_blocks(monkeypatch):
    """Put block edges everywhere in small files."""
    for module in (stream, json_values, csv_records, columnar, parquet_reader, arrow_reader):
        monkeypatch.setattr(module, "BLOCK_BYTES", 200)
    for module in (json_reader, csv_reader):  # so both parsers get their share
        monkeypatch.setattr(module, "_ARROW_FROM_BYTES", 150)


@pytest.fixture
def small_limit(monkeypatch, small_blocks):
    for module in (stream, json_values, csv_records, columnar, text_reader):
        monkeypatch.setattr(module, "MAX_DOCUMENT_BYTES", 1000)
