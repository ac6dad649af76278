"""A seeded sample of a corpus, read without going through all of it."""

import random
from collections.abc import Iterator, Sequence

import pyarrow as pa

from batchner.corpus.discover import find_inputs
from batchner.corpus.read import RowReader, survey
from batchner.corpus.records import BLOCK_BYTES, ReadOptions
from batchner.errors import UsageError
from batchner.text.characters import Characters
from batchner.text.pieces import PIECE_CHARACTERS, pieces_of

_BYTES_PER_TOKEN = 4.5
# Blocks hold neighbouring rows, so many times the sample is read and then thinned.
_OVERSAMPLING = 10


def sample_documents(
    inputs: Sequence[str], options: ReadOptions, tokens: int, seed: int
) -> list[str]:
    """Distinct documents in random order, of about `tokens` tokens if the corpus has as many.

    A very long one is drawn from in the pieces that `annotate` reads it in. These stay together,
    so that the text held back from training is as new to the draft as tomorrow's will be.
    """
    rng, wanted = random.Random(seed), tokens * _BYTES_PER_TOKEN
    document_ranks: dict[str, float] = {}
    size = 0
    for text in _texts(inputs, options, wanted, rng):
        document_ranks |= dict.fromkeys(_pieces(text), rng.random())
        size += len(text)
        if size >= wanted * _OVERSAMPLING:
            break
    if not document_ranks:
        raise UsageError(f"{', '.join(inputs)} has no text to learn from. Check --text-column.")
    sample, size = [], 0
    for piece in rng.sample(list(document_ranks), len(document_ranks)):
        sample.append(piece)
        size += len(piece.encode())
        if size >= wanted:
            break
    return sorted(sample, key=document_ranks.__getitem__)


def _pieces(text: str) -> list[str]:
    if len(text) <= PIECE_CHARACTERS:
        return [text]
    starts, ends = pieces_of(Characters.of(pa.array([text], pa.large_string())))
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _texts(
    inputs: Sequence[str], options: ReadOptions, wanted: float, rng: random.Random
) -> Iterator[str]:
    listing = find_inputs(inputs)
    if listing.failures:
        raise next(iter(listing.failures.values()))
    total = sum(file.size for file in listing.files) or 1
    for file in rng.sample(listing.files, len(listing.files)):
        found = survey(file, options)
        firsts = [block.first_row for block in found.blocks]
        blocks = list(zip(firsts, [*firsts[1:], found.rows], strict=False))
        # A file gives its share of the blocks, or enough for a whole sample.
        share = wanted * max(_OVERSAMPLING * file.size / total, 1)
        count = min(len(blocks), int(share / BLOCK_BYTES) + 1)
        with RowReader(file, found, found.schema, options) as reader:
            for start, stop in sorted(rng.sample(blocks, count)):
                for chunk in reader.read(start, stop):
                    yield from filter(None, chunk.texts.to_pylist())
