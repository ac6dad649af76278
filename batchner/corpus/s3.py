# ruff: noqa
# FORWARD
from batchner.corpus import storage
from batchner.corpus.storage import SCHEME, check_address, filesystem, is_url, map_requests, objects

_bucket = storage.Bucket()
open_object, put, delete = _bucket.open, _bucket.put, _bucket.delete


def info(url):
    return storage.filesystem().get_file_info(url.removeprefix(SCHEME))
