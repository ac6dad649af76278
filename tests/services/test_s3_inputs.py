"""Tables on a real S3 server."""

import datasets
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from pyarrow import fs

from batchner.corpus.discover import find_inputs
from batchner.errors import UsageError
from tests.corpus.reading import read
from tests.services.test_s3 import place, server

__all__ = ["place", "server"]


def upload(folder, place):
    fs.copy_files(str(folder), f"{place.root}/in", destination_filesystem=place.server.files)


@pytest.mark.parametrize("pattern", ["", "/notes", "/notes/*/*.parquet", "/notes/city=a%20b"])
def test_a_delta_table_is_read_at_its_current_version(tmp_path, place, pattern):
    for text in ("old", "new"):
        rows = pa.table({"text": [text], "city": ["a b"]})
        write_deltalake(tmp_path / "notes", rows, mode="overwrite", partition_by=["city"])
    upload(tmp_path, place)
    assert read(place.source + pattern).table.to_pylist() == [{"text": "new", "city": "a b"}]


def test_a_saved_dataset_is_read_and_iceberg_is_refused(tmp_path, place):
    datasets.Dataset.from_dict({"text": ["a", "b"]}).save_to_disk(tmp_path / "saved", num_shards=2)
    upload(tmp_path, place)
    assert read(place.source).texts == ["a", "b"]
    place.put("ice/metadata/v1.metadata.json", b"{}")
    place.put("ice/data/a.parquet", b"")
    with pytest.raises(UsageError, match="Iceberg"):
        read(f"{place.source}/ice/data")


def test_a_prefix_without_objects_is_never_ignored(tmp_path, place):
    (tmp_path / "a.txt").write_text("Oslo")
    upload(tmp_path, place)
    patterns = [place.source, f"{place.source}-misspelt"]
    with pytest.raises(UsageError, match="misspelt"):
        find_inputs(patterns)
    listing = find_inputs(patterns, may_be_empty=True)
    assert (len(listing.files), listing.passed_over) == (1, [(patterns[1], "no object matches it")])
