import random

import pyarrow as pa
import pytest

from batchner import Annotator
from batchner.annotator import pieces
from batchner.annotator.pieces import Pieces
from tests.random_text import random_texts


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 64)


@pytest.mark.parametrize("seed", range(5))
def test_pieces_are_small_and_spell_their_text(seed):
    texts = [*random_texts(seed), "中" * 500, "." * 500, ""]
    random.Random(seed).shuffle(texts)
    cut = Pieces.of(pa.array(texts)[1:])
    parts = cut.texts.to_pylist()
    assert max(len(part.encode()) for part in parts) <= 64
    bounds = zip(cut.firsts[:-1], cut.firsts[1:], strict=True)
    assert ["".join(parts[first:end]) for first, end in bounds] == texts[1:]


def test_offsets_count_from_the_start_of_the_whole_text(tiny_model):
    texts = [None, *random_texts(0, count=10), None]
    rows = Annotator(tiny_model()).annotate(texts).to_pylist()
    assert [row is None for row in rows] == [text is None for text in texts]
    spans = [(text, span) for text, row in zip(texts, rows, strict=True) for span in row or ()]
    assert max(span["start"] for _, span in spans) > 200
    assert all(text[span["start"] : span["end"]] == span["text"] for text, span in spans)
