import pytest

from batchner.corpus.formats import (
    csv_records,
    csv_source,
    json_source,
    json_values,
    parquet_source,
    stream,
    text_source,
)


@pytest.fixture
def small_blocks(monkeypatch: pytest.MonkeyPatch) -> None:
    """Put block edges everywhere in small files."""
    for module in (stream, json_values, csv_source, parquet_source):
        monkeypatch.setattr(module, "BLOCK_BYTES", 200)
    monkeypatch.setattr(json_source, "_ARROW_FROM_BYTES", 150)  # so both parsers get their share


@pytest.fixture
def small_limit(monkeypatch: pytest.MonkeyPatch, small_blocks: None) -> None:
    for module in (stream, json_values, csv_records, parquet_source, text_source):
        monkeypatch.setattr(module, "MAX_DOCUMENT_BYTES", 1000)
