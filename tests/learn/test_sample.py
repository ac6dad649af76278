from batchner.corpus.records import ReadOptions
from batchner.learn.sample import sample_documents
from batchner.text.pieces import PIECE_CHARACTERS
from tests.drafts import write_corpus


def sample(path, texts, tokens, seed=0):
    return sample_documents(
        [str(write_corpus(path / "a.jsonl", texts))], ReadOptions(), tokens, seed
    )


def test_a_sample_is_whole_distinct_documents_chosen_by_the_seed(tmp_path):
    texts = [f" Day {number}.\n\n" + "It rained. " * 800 for number in range(30)]
    drawn = sample(tmp_path, texts * 2, 20_000)
    assert len(set(drawn)) == len(drawn) == 11
    assert set(drawn) <= set(texts)
    assert drawn == sample(tmp_path, texts * 2, 20_000) != sample(tmp_path, texts * 2, 20_000, 1)


def test_a_book_is_drawn_from_in_the_pieces_that_annotate_reads(tmp_path):
    book = "".join(f"Day {number} in Tromsø.\n\n" for number in range(20_000))
    pieces = sample(tmp_path, [book], 10**6)
    assert "".join(sorted(pieces, key=book.index)) == book
    assert max(map(len, pieces)) <= PIECE_CHARACTERS
