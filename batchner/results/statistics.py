"""Figures about any number of entities, gathered part by part in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from batchner.results.documents import INDEX, NUMBER
from batchner.results.reader import Results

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
NAMES_PER_PASS = 8_000_000
#: They are merged in so many lots, as grouping takes several times their size.
_LOTS = 16


class Position(NamedTuple):
    """Of an entity: its `INDEX` and its `NUMBER`."""

    document: int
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
    first: Position


@dataclass(frozen=True)
class Statistics:
    entities: int
    documents_with_entities: int
    type_count: int
    #: The commonest types, commonest first.
    types: list[TypeFigures]
    scores: list[int]
    lengths: list[int]
    least_confident: list[Position]
    samples: list[Position]


class _NameCounts:
    """Counts the names whose hash falls in one of so many shares.

    A name is held as a 64-bit hash and its first position. Where share 0 outgrows memory, the
    shares are doubled. Each other share takes another pass.
    """

    def __init__(self, share: int = 0, shares: int = 1) -> None:
        self.share, self.shares = share, shares
        self._counts: list[pl.DataFrame] = []

    def add(self, entities: pl.DataFrame) -> None:
        single = entities.select(
            pl.col("label").cast(pl.Categorical),
            key=pl.col("name").hash() ^ pl.col("label").hash(1),
            count=pl.lit(1, pl.UInt32),
            first=_position(),
        )
        self._counts.append(_by_key(self._own(single)))
        if sum(map(len, self._counts)) > NAMES_PER_PASS * 1.5:
            self._counts = list(self._merged())
            while not self.share and sum(map(len, self._counts)) > NAMES_PER_PASS:
                self.shares *= 2
                self._counts = list(map(self._own, self._counts))

    def summaries(self) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """For each lot: the commonest names of each type, and how many distinct ones it has."""
        for counts in self._merged():
            yield _commonest(counts), counts.group_by("label").len()

    def _own(self, counts: pl.DataFrame) -> pl.DataFrame:
        return counts.filter(pl.col("key") % self.shares == self.share)

    def _merged(self) -> Iterator[pl.DataFrame]:
        counts, lot = pl.concat(self._counts), pl.col("key") // (2**64 // _LOTS)
        return (_by_key(counts.filter(lot == number)) for number in range(_LOTS))


def compute_statistics(results: Results) -> Statistics:
    """Entities are told apart by their names or, without those, by their texts."""

    def frames(*columns: str) -> Iterator[pl.DataFrame]:
        return (pl.DataFrame(each.entities(columns)) for each in results.documents(inputs=()))

    score, documents = pl.col("score"), 0
    counts, cells = _NameCounts(), pl.DataFrame()
    unsure = drawn = pl.DataFrame()
    for entities in frames(INDEX, NUMBER, "start", "end", "label", "score", "name"):
        documents += entities[INDEX].n_unique()
        counts.add(entities)
        cells = _with_cells(cells, entities)
        unsure = _with_lowest(unsure, entities.filter(score < 1), score)
        drawn = _with_lowest(drawn, entities, _position().hash())
    summaries, shares = list(counts.summaries()), counts.shares
    for share in range(1, shares):
        counts = _NameCounts(share, shares)
        for entities in frames(INDEX, NUMBER, "label", "name"):
            counts.add(entities)
        summaries += counts.summaries()
    leaders, distinct = map(pl.concat, zip(*summaries, strict=True))

    totals = cells.group_by("label").agg(pl.sum("count", "score_sum"), pl.min("first"))
    shown = totals.sort("count", "label", descending=[True, False]).head(TYPES_SHOWN)
    leaders = _commonest(leaders.filter(pl.col("label").is_in(shown["label"].to_list())))
    names = _names_at(results, leaders["first"].to_list())
    types = []
    for label, count, score_sum, first in shown.iter_rows():
        is_own = pl.col("label") == label
        commonest = leaders.filter(is_own).select("first", "count").rows()
        types.append(
            TypeFigures(
                label,
                count,
                score_sum / count,
                int(distinct.filter(is_own)["len"].sum()),
                [(names[position], times) for position, times in commonest],
                _histogram(cells.filter(is_own), "score_bin", SCORE_BINS),
                _histogram(cells.filter(is_own), "length_bin", LENGTH_BINS),
                _unpacked(first),
            )
        )
    return Statistics(
        entities=int(totals["count"].sum()),
        documents_with_entities=documents,
        type_count=len(totals),
        types=types,
        scores=_histogram(cells, "score_bin", SCORE_BINS),
        lengths=_histogram(cells, "length_bin", LENGTH_BINS),
        least_confident=_first_distinct(unsure, ["label", "name"], _LOWEST_KEPT),
        samples=_first_distinct(drawn, [INDEX], _SAMPLES),
    )


def _with_cells(cells: pl.DataFrame, entities: pl.DataFrame) -> pl.DataFrame:
    """A cell sums up the entities of one type, bin of scores and bin of lengths."""
    score, length = pl.col("score"), pl.col("end") - pl.col("start")
    single = entities.select(
        "label",
        score_bin=(score * SCORE_BINS).fill_nan(0).cast(pl.Int32).clip(0, SCORE_BINS - 1),
        length_bin=((length - 1) // LENGTH_STEP).clip(0, LENGTH_BINS - 1),
        count=pl.lit(1, pl.Int64),
        score_sum=score.cast(pl.Float64),
        first=_position(),
    )
    by_cell = pl.concat([cells, single], how="diagonal").group_by(
        "label", "score_bin", "length_bin"
    )
    return _copied(by_cell.agg(pl.sum("count", "score_sum"), pl.min("first")))


def _by_key(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.group_by("key").agg(pl.first("label"), pl.sum("count"), pl.min("first"))


def _commonest(counts: pl.DataFrame) -> pl.DataFrame:
    """Those of each type, commonest first. Of equals, the one that was mentioned first wins."""
    ordered = counts.sort("count", "first", descending=[True, False])
    return ordered.group_by("label", maintain_order=True).head(_NAMES_PER_TYPE)


def _names_at(results: Results, positions: list[int]) -> dict[int, str]:
    names: dict[int, str] = {}
    for documents in results.at(
        (_unpacked(position).document for position in positions), inputs=()
    ):
        entities = pl.DataFrame(documents.entities([INDEX, NUMBER, "name"]))
        names.update(
            entities.filter(_position().is_in(positions)).select(_position(), "name").rows()
        )
    return names


def _with_lowest(lowest: pl.DataFrame, entities: pl.DataFrame, rank: pl.Expr) -> pl.DataFrame:
    if len(lowest) == _CANDIDATES:
        entities = entities.filter(rank < lowest["rank"][-1])
    ranked = entities.select(INDEX, "label", "name", rank=rank, position=_position())
    kept = pl.concat([lowest, ranked], how="diagonal").sort("rank", "position").head(_CANDIDATES)
    return _copied(kept)


def _copied(frame: pl.DataFrame) -> pl.DataFrame:
    """In Polars, one string that is kept holds on to all those that it was read with."""
    return pl.DataFrame(frame.to_arrow())


def _first_distinct(lowest: pl.DataFrame, distinct_in: list[str], count: int) -> list[Position]:
    positions = lowest.unique(distinct_in, keep="first", maintain_order=True)["position"]
    return [_unpacked(position) for position in positions.head(count)]


def _histogram(cells: pl.DataFrame, column: str, bins: int) -> list[int]:
    counts = dict(cells.group_by(column).agg(pl.sum("count")).iter_rows())
    return [counts.get(index, 0) for index in range(bins)]


def _position() -> pl.Expr:
    """A `Position` as one number, which sorts as the pair does."""
    return pl.col(INDEX).cast(pl.UInt64) * 2**32 + pl.col(NUMBER).cast(pl.UInt64)


def _unpacked(position: int) -> Position:
    return Position(*divmod(position, 2**32))
