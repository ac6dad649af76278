import pytest

from batchner.corpus import (
    columnar,
    csv_reader,
    documents,
    input_file,
    json_reader,
    json_records,
    stream,
)


@pytest.fixture(autouse=True)
def no_wait_for_writers(monkeypatch):
    monkeypatch.setattr(input_file, "_WRITERS_PAUSE_SECONDS", 0)


@pytest.fixture
def small_blocks(monkeypatch):
    """Put block edges everywhere in small files."""
    for module in (stream, json_records, csv_reader, columnar):
        monkeypatch.setattr(module, "BLOCK_BYTES", 200)
    for module in (json_reader, csv_reader):  # so both parsers get their share
        monkeypatch.setattr(module, "_ARROW_FROM_BYTES", 150)


@pytest.fixture
def small_limit(monkeypatch, small_blocks):
    for module in (stream, json_records, csv_reader, columnar, documents):
        monkeypatch.setattr(module, "MAX_DOCUMENT_BYTES", 1000)
