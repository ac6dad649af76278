"""Figures about any number of entities, from streaming queries whose results are small."""

from dataclasses import dataclass

import polars as pl

from batchner.report.entities import INDEX, NUMBER

SCORE_BINS = 20
#: Lengths are counted in bins of two characters, and the last takes all that are longer.
LENGTH_BINS, LENGTH_STEP = 20, 2
TYPES_SHOWN = 40
_NAMES_PER_TYPE = 10
_LOWEST_KEPT = 30
_SAMPLES = 24
# Enough that repeats and long documents still leave as many different ones as are shown.
_CANDIDATES = 2000
#: Distinct names counted at once, which is what takes memory.
NAMES_PER_PASS = 2_000_000


@dataclass(frozen=True)
class Mention:
    document: int
    #: Its position among the entities of that document.
    number: int


@dataclass(frozen=True)
class TypeFigures:
    label: str
    count: int
    mean_score: float
    distinct: int
    commonest: list[tuple[str, int]]
    scores: list[int]
    lengths: list[int]
    first: Mention


@dataclass(frozen=True)
class Statistics:
    entities: int
    documents_with_entities: int
    type_count: int
    #: The commonest types, commonest first.
    types: list[TypeFigures]
    scores: list[int]
    lengths: list[int]
    least_confident: list[Mention]
    samples: list[Mention]


def compute_statistics(entities: pl.LazyFrame) -> Statistics:
    """Entities are told apart by `name`."""
    score, length = pl.col("score"), pl.col("end") - pl.col("start")
    by_bins = entities.group_by(
        "label",
        score_bin=(score * SCORE_BINS).fill_nan(0).cast(pl.Int32).clip(0, SCORE_BINS - 1),
        length_bin=((length - 1) // LENGTH_STEP).clip(0, LENGTH_BINS - 1),
    )
    queries = [
        by_bins.agg(
            count=pl.len().cast(pl.Int64),
            score_sum=score.cast(pl.Float64).sum(),
            first=_mention().min(),
        ),
        entities.select(documents=(pl.col(NUMBER) == 0).sum(), names=_key().approx_n_unique()),
        _lowest(entities.filter(score < 1), score),
        _lowest(entities, _mention().hash()),
    ]
    # Together, so that they share one pass over the output.
    cells, sizes, unsure, drawn = pl.collect_all(queries, engine="streaming")
    totals = cells.group_by("label").agg(pl.sum("count", "score_sum"), pl.min("first"))
    shown = totals.sort("count", "label", descending=[True, False]).head(TYPES_SHOWN)
    of_shown_types = entities.filter(pl.col("label").is_in(shown["label"].implode()))
    names = _count_names(of_shown_types, passes=sizes["names"].item() // NAMES_PER_PASS + 1)
    types = []
    for label, count, score_sum, first in shown.iter_rows():
        own, own_names = (frame.filter(pl.col("label") == label) for frame in (cells, names))
        types.append(
            TypeFigures(
                label,
                count,
                score_sum / count,
                int(own_names.unique("share")["distinct"].sum()),
                _commonest(own_names).select("name", "len").rows(),
                _histogram(own, "score_bin", SCORE_BINS),
                _histogram(own, "length_bin", LENGTH_BINS),
                _unpacked(first),
            )
        )
    return Statistics(
        entities=int(totals["count"].sum()),
        documents_with_entities=sizes["documents"].item(),
        type_count=len(totals),
        types=types,
        scores=_histogram(cells, "score_bin", SCORE_BINS),
        lengths=_histogram(cells, "length_bin", LENGTH_BINS),
        least_confident=_first_distinct(unsure, ["label", "name"], _LOWEST_KEPT),
        samples=_first_distinct(drawn, [INDEX], _SAMPLES),
    )


def _count_names(entities: pl.LazyFrame, passes: int) -> pl.DataFrame:
    """Exact counts in bounded memory: each pass takes the names whose hash falls in its share."""
    shares = []
    for share in range(passes):
        query = entities.filter(_key() % passes == share).group_by("label", "name").len()
        counts = query.collect(engine="streaming")
        shares += [
            _commonest(own).with_columns(distinct=len(own), share=share)
            for own in counts.partition_by("label")
        ]
    return pl.concat(shares) if shares else pl.DataFrame()


def _commonest(counts: pl.DataFrame) -> pl.DataFrame:
    return (
        counts.lazy().sort("len", "name", descending=[True, False]).head(_NAMES_PER_TYPE).collect()
    )


def _lowest(entities: pl.LazyFrame, rank: pl.Expr) -> pl.LazyFrame:
    ranked = entities.select(INDEX, "label", "name", rank=rank, mention=_mention())
    return ranked.sort("rank", "mention").head(_CANDIDATES)


def _first_distinct(lowest: pl.DataFrame, distinct_in: list[str], count: int) -> list[Mention]:
    mentions = lowest.unique(distinct_in, keep="first", maintain_order=True)["mention"]
    return [_unpacked(mention) for mention in mentions.head(count)]


def _histogram(cells: pl.DataFrame, column: str, bins: int) -> list[int]:
    counts = dict(cells.group_by(column).agg(pl.sum("count")).iter_rows())
    return [counts.get(index, 0) for index in range(bins)]


def _mention() -> pl.Expr:
    """A `Mention` as one number, which sorts as the pair does."""
    return pl.col(INDEX).cast(pl.UInt64) * 2**32 + pl.col(NUMBER).cast(pl.UInt64)


def _unpacked(mention: int) -> Mention:
    return Mention(*divmod(mention, 2**32))


def _key() -> pl.Expr:
    return pl.col("name").hash() ^ pl.col("label").hash(1)
