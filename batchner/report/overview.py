"""Everything that the report says about an output, as plain data of bounded size."""

from collections import defaultdict
from dataclasses import dataclass

from batchner.job.status import Status
from batchner.report.documents import Stored
from batchner.report.entities import entities_of
from batchner.report.excerpts import Excerpt, Piece, excerpt
from batchner.report.statistics import Place, Statistics, compute_statistics

_SAMPLE_LENGTH = 600
_CONTEXT_LENGTH = 130


@dataclass(frozen=True)
class Doubt:
    entity: Piece
    context: Excerpt


@dataclass(frozen=True)
class Overview:
    name: str
    status: Status
    statistics: Statistics
    samples: list[Excerpt]
    least_confident: list[Doubt]


def build_overview(stored: Stored, status: Status) -> Overview:
    statistics = compute_statistics(entities_of(stored))
    # Each type's first entity too, so that filtering by a rare type leaves something to read.
    starts: dict[int, list[int]] = defaultdict(list)
    for place in [*statistics.samples, *(each.first for each in statistics.types)]:
        starts[place.document].append(place.start)
    unsure = statistics.least_confident

    samples: list[Excerpt] = []
    doubts: dict[Place, Doubt] = {}
    for document in stored.at([*starts, *(place.document for place in unsure)]):
        covered = 0
        for start in sorted(starts.get(document.index, ())):
            if start >= covered:
                samples.append(excerpt(document, _SAMPLE_LENGTH, start))
                covered = samples[-1].end
        for place in unsure:
            if place.document == document.index:
                context = excerpt(document.only(place.start), _CONTEXT_LENGTH, place.start)
                doubts[place] = Doubt(next(p for p in context.pieces if p.label), context)
    name = str(stored.output.path).rpartition("/")[2]
    return Overview(name, status, statistics, samples, [doubts[place] for place in unsure])
