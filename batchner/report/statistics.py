"""Figures about any number of entities, from streaming queries whose results are small."""

from dataclasses import dataclass

import polars as pl

from batchner.report.documents import reading
from batchner.report.entities import INDEX

SCORE_BINS = 20
#: Lengths are counted in bins of two characters, and the last takes all that are longer.
LENGTH_BINS, LENGTH_STEP = 20, 2
TYPES_SHOWN = 40
_TEXTS_PER_TYPE = 10
_LOWEST_KEPT = 30
_SAMPLES = 24
# Enough that repeats and long documents still leave as many different ones as are shown.
_CANDIDATES = 2000
#: Distinct texts counted at once, which is what takes memory.
TEXTS_PER_PASS = 2_000_000


@dataclass(frozen=True)
class Place:
    document: int
    start: int


@dataclass(frozen=True)
class TypeFigures:
    label: str
    count: int
    mean_score: float
    distinct: int
    commonest: list[tuple[str, int]]
    scores: list[int]
    lengths: list[int]
    first: Place


@dataclass(frozen=True)
class Statistics:
    entities: int
    documents_with_entities: int
    type_count: int
    #: The commonest types, commonest first.
    types: list[TypeFigures]
    scores: list[int]
    lengths: list[int]
    least_confident: list[Place]
    samples: list[Place]


def compute_statistics(entities: pl.LazyFrame) -> Statistics:
    score, length = pl.col("score"), pl.col("end") - pl.col("start")
    cells = _run(
        entities.group_by(
            "label",
            score_bin=(score * SCORE_BINS).fill_nan(0).cast(pl.Int32).clip(0, SCORE_BINS - 1),
            length_bin=((length - 1) // LENGTH_STEP).clip(0, LENGTH_BINS - 1),
        ).agg(
            count=pl.len().cast(pl.Int64),
            score_sum=score.cast(pl.Float64).sum(),
            first=_place().min(),
        )
    )
    totals = cells.group_by("label").agg(pl.sum("count", "score_sum"), pl.min("first"))
    shown = totals.sort("count", "label", descending=[True, False]).head(TYPES_SHOWN)
    texts = _count_texts(entities.filter(pl.col("label").is_in(shown["label"].implode())))
    types = []
    for label, count, score_sum, first in shown.iter_rows():
        own, own_texts = (frame.filter(pl.col("label") == label) for frame in (cells, texts))
        types.append(
            TypeFigures(
                label,
                count,
                score_sum / count,
                int(own_texts.unique("share")["distinct"].sum()),
                _commonest(own_texts).select("text", "len").rows(),
                _histogram(own, "score_bin", SCORE_BINS),
                _histogram(own, "length_bin", LENGTH_BINS),
                _unpacked(first),
            )
        )
    return Statistics(
        entities=int(totals["count"].sum()),
        documents_with_entities=_count_documents(entities),
        type_count=len(totals),
        types=types,
        scores=_histogram(cells, "score_bin", SCORE_BINS),
        lengths=_histogram(cells, "length_bin", LENGTH_BINS),
        least_confident=_first_distinct(entities, score, ["label", "text"], _LOWEST_KEPT),
        samples=_first_distinct(entities, _place().hash(), [INDEX], _SAMPLES),
    )


def _count_texts(entities: pl.LazyFrame) -> pl.DataFrame:
    """Exact counts in bounded memory: each pass takes the texts whose hash falls in its share."""
    key = pl.col("text").hash() ^ pl.col("label").hash(1)
    passes = _run(entities.select(key.approx_n_unique())).item() // TEXTS_PER_PASS + 1
    shares = []
    for share in range(passes):
        counts = _run(entities.filter(key % passes == share).group_by("label", "text").len())
        shares += [
            _commonest(own).with_columns(distinct=len(own), share=share)
            for own in counts.partition_by("label")
        ]
    return pl.concat(shares) if shares else pl.DataFrame()


def _commonest(counts: pl.DataFrame) -> pl.DataFrame:
    return (
        counts.lazy().sort("len", "text", descending=[True, False]).head(_TEXTS_PER_TYPE).collect()
    )


def _count_documents(entities: pl.LazyFrame) -> int:
    """Entities come in document order, so this needs no set of all the indices."""
    return int(_run(entities.select((pl.col(INDEX).diff() != 0).fill_null(True).sum())).item())


def _first_distinct(
    entities: pl.LazyFrame, rank: pl.Expr, distinct_in: list[str], count: int
) -> list[Place]:
    ranked = entities.select(*distinct_in, rank=rank, place=_place())
    lowest = _run(ranked.sort("rank", "place").head(_CANDIDATES))
    places = lowest.unique(distinct_in, keep="first", maintain_order=True)["place"]
    return [_unpacked(place) for place in places.head(count)]


def _histogram(cells: pl.DataFrame, column: str, bins: int) -> list[int]:
    counts = dict(cells.group_by(column).agg(pl.sum("count")).iter_rows())
    return [counts.get(index, 0) for index in range(bins)]


def _place() -> pl.Expr:
    """A document and an offset as one number, which sorts as the pair does."""
    return pl.col(INDEX).cast(pl.UInt64) * 2**32 + pl.col("start").cast(pl.UInt64)


def _unpacked(place: int) -> Place:
    return Place(*divmod(place, 2**32))


def _run(query: pl.LazyFrame) -> pl.DataFrame:
    with reading("the output", pl.exceptions.PolarsError):
        return query.collect(engine="streaming")
