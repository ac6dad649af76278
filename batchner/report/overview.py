"""Everything that the report says about an output, as plain data of bounded size."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain

from batchner.job.status import Status
from batchner.job.summary import vocabulary_warning
from batchner.report.documents import Document, Text
from batchner.report.excerpts import Excerpt, excerpt
from batchner.report.statistics import Statistics, compute_statistics
from batchner.report.stored import Stored

_SAMPLE_LENGTH = 600
_CONTEXT_LENGTH = 130


@dataclass(frozen=True)
class Quote:
    """The text around one entity."""

    index: int
    source: str
    place: str
    score: float
    excerpt: Excerpt


@dataclass(frozen=True)
class Overview:
    name: str
    status: Status
    finders: list[str]
    is_sample: bool
    has_names: bool
    has_several_texts: bool
    vocabulary_warning: str | None
    statistics: Statistics
    samples: list[Quote]
    least_confident: list[Quote]


def build_overview(stored: Stored, status: Status) -> Overview:
    stored.require_entities()
    statistics = compute_statistics(stored)
    # Each type's first entity too, so that filtering by a rare type leaves something to read.
    sampled: dict[int, set[int]] = defaultdict(set)
    for mention in [*statistics.samples, *(each.first for each in statistics.types)]:
        sampled[mention.document].add(mention.number)
    unsure = statistics.least_confident

    samples, doubts = [], {}
    for document in chain.from_iterable(stored.at([*sampled, *(m.document for m in unsure)])):
        samples += _samples(document, sorted(sampled[document.index]))
        for mention in unsure:
            if mention.document == document.index:
                alone = document.entity(mention.number)
                doubts[mention] = _quote(document, alone, alone, _CONTEXT_LENGTH)
    counts = sum((Counter(part.footer.counts) for part in stored.parts), Counter[str]())
    return Overview(
        name=str(stored.output.path).rpartition("/")[2],
        status=status,
        finders=_finders(status),
        is_sample=any(each.sample for part in stored.parts for each in part.footer.segments),
        has_names="name" in stored.entity_fields,
        has_several_texts=stored.has_several_texts,
        vocabulary_warning=vocabulary_warning(counts),
        statistics=statistics,
        samples=samples,
        least_confident=[doubts[mention] for mention in unsure],
    )


def _samples(document: Document, numbers: list[int]) -> list[Quote]:
    """An entity that the last sample shows already gets none of its own."""
    texts = {text.place: text for text in document.texts}
    quotes: list[Quote] = []
    for alone in map(document.entity, numbers):
        is_near = quotes and quotes[-1].excerpt.end > alone.first_start
        if not (is_near and quotes[-1].place == alone.place):
            quotes.append(_quote(document, texts[alone.place], alone, _SAMPLE_LENGTH))
    return quotes


def _quote(document: Document, shown: Text, alone: Text, length: int) -> Quote:
    assert alone.entities is not None
    score = alone.entities[0]["score"].as_py()
    around = excerpt(shown, length, alone.first_start)
    return Quote(document.index, document.source, shown.place, score, around)


def _finders(status: Status) -> list[str]:
    found = []
    for settings in status.settings:
        if settings["model"] != "none":
            found.append(settings["model"])
        if settings.get("terms"):
            found.append("terms")
        if settings.get("patterns") or settings.get("pattern"):
            found.append("patterns")
    return list(dict.fromkeys(found))
