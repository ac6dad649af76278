"""Outputs that batchner 0.1.0 stored."""

import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from batchner import scan_entities


@pytest.mark.parametrize("out", ["finished", "finished.parquet", "half", "drafted"])
def test_every_reader_gives_all_that_is_stored(cli, tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(Path(__file__).parents[1] / "output" / "format_1.tar.xz") as archive:
        archive.extractall(filter="data")
    stored = pq.read_table(out)["entities"].to_pylist()
    texts = [entity["text"] for entities in stored for entity in entities or ()]
    assert texts

    assert [d["entities"] for d in cli("show", out, "-n", 0, "--json").json["documents"]] == stored
    assert scan_entities(out).collect()["text"].to_list() == texts
    assert cli("report", out, "--json").json["entities"] == len(texts)
    assert ("is not complete" in cli("export", out, "-o", "x.parquet").stderr) == (out == "half")
    assert pq.read_table("x.parquet")["text"].to_pylist() == texts
    # These outputs do not record their model's types, so a type without entities is no error.
    unknown = cli("show", out, "--types", "PERSON")
    assert (unknown.code, "Its types are" in unknown.stderr) == (0, True)
