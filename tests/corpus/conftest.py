import pytest

from batchner.corpus import input_file
from batchner.corpus.formats import (
    arrow_reader,
    columnar,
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
    monkeypatch.setattr(json_reader, "_ARROW_FROM_BYTES", 150)  # so both parsers get their share


@pytest.fixture
def small_limit(monkeypatch, small_blocks):
    for module in (stream, json_values, csv_records, columnar, text_reader):
        monkeypatch.setattr(module, "MAX_DOCUMENT_BYTES", 1000)
