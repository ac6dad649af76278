import random

import pyarrow as pa
import pytest

from batchner import Annotator
from batchner.text import pieces
from batchner.text.characters import Characters
from tests.random_text import random_texts


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_CHARACTERS", 64)


@pytest.mark.parametrize("seed", range(5))
def test_pieces_are_small_and_spell_their_texts(seed):
    texts = [*random_texts(seed), "中" * 500, "." * 500, ""]
    random.Random(seed).shuffle(texts)
    characters = Characters.of(pa.array(texts))
    parts = characters.slices(*pieces.pieces_of(characters)).to_pylist()
    assert max(map(len, parts)) <= 64 + len("</s>")
    assert "".join(parts) == "".join(texts)


def test_no_cut_parts_a_pattern(tiny_model):
    card = "4111 1111 1111 1111"
    annotator = Annotator(tiny_model(), patterns="CARD", types="CARD")
    assert (
        annotator.annotate([f"{card} and " * 50]).flatten().field("text").to_pylist() == [card] * 50
    )


def test_offsets_count_from_the_start_of_the_whole_text(tiny_model):
    texts = [None, *random_texts(0, count=10), None]
    rows = Annotator(tiny_model()).annotate(texts).to_pylist()
    assert [row is None for row in rows] == [text is None for text in texts]
    spans = [(text, span) for text, row in zip(texts, rows, strict=True) for span in row or ()]
    assert max(span["start"] for _, span in spans) > 200
    assert all(text[span["start"] : span["end"]] == span["text"] for text, span in spans)


@pytest.mark.parametrize("markup", ["<script>{}</script>", "<STYLE>{}</STYLE>", "<!-- {} -->"])
def test_no_cut_falls_inside_markup(markup):
    code = markup.format("var city = Paris;\n" * 20)
    characters = Characters.of(pa.array([f"{'Some prose. ' * 9}{code}{' And more.' * 9}", code]))
    parts = characters.slices(*pieces.pieces_of(characters)).to_pylist()
    assert sum(code in part for part in parts) == 2
    assert len(parts) > 3
