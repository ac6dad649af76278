"""Documents and mail on a real S3 server."""

from tests.corpus.made_documents import mailbox, message
from tests.corpus.test_documents import SAMPLES
from tests.services.test_s3 import place, server

__all__ = ["place", "server"]


def test_documents_are_read_once_and_a_mailbox_may_grow(annotate, place):
    for name, data in SAMPLES.items():
        place.put(name, data)
    counts = []
    for messages in (1, 3, 3):
        place.put("b.mbox", mailbox([message("Lyon")] * messages))
        rules = ["--model", "none", "--pattern", "LOC=Lyon"]
        counts.append(annotate("-o", place.out, *rules, source=place.source).json["documents"])
    assert counts == [len(SAMPLES) + 1, 2, 0]
    assert place.table()["text"].to_pylist() == ["Lyon"] * (len(SAMPLES) + 3)
