"""HTML pages that hold all they need. They run no script, and their policy allows no request."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from batchner.corpus.nested import lengths_of
from batchner.errors import UsageError
from batchner.job.status import Status
from batchner.output.location import Output
from batchner.printable import counted, printable
from batchner.results.documents import NAMING_COLUMNS, NOT_READ, Document, Text, has_several_texts
from batchner.results.excerpts import Excerpt, excerpt
from batchner.results.reader import Results
from batchner.results.target import Target

if TYPE_CHECKING:
    from batchner.learn.evaluate import Evaluation
    from batchner.results.statistics import Position, Statistics

#: Every page begins with this, by which a later one knows that it may take its place.
_SIGNATURE = "<!doctype html>\n<!-- Written by batchner. -->\n"
# In degrees, ordered so that the commonest types lie far apart.
_HUES = (212, 28, 145, 310, 52, 262, 182, 355, 88, 235)
_LONGEST_VALUE = 240
_TYPES_SCORED, _WIDEST_GRID = 200, 14
_SAMPLE_LENGTH, _CONTEXT_LENGTH = 600, 130
_MOST_LISTED = 100


@dataclass(frozen=True)
class Quote:
    """The text around one entity."""

    title: str
    place: str
    score: float
    excerpt: Excerpt


def check_page(name: str, source: Output | None = None) -> Target:
    """A page replaces nothing but an earlier page."""
    if not name.lower().endswith((".html", ".htm")):
        raise UsageError(f"The page {name} must have a name that ends in .html.")
    target = Target(name, source)
    if target.path.exists() and not _is_page(target.path):
        raise UsageError(
            f"{name} exists, and is no page that batchner wrote. "
            "Move it away, or choose another -o."
        )
    return target


def save_page(page: str, target: Target, quoted: Iterable[str]) -> None:
    target.write(lambda sink: sink.write(page.encode()), quoted)


def report_page(results: Results, status: Status, statistics: "Statistics") -> str:
    from batchner.results.statistics import LENGTH_BINS, LENGTH_STEP, SCORE_BINS

    samples, doubts = _quotes(results, statistics)
    reasons = status.failed | status.passed_over
    skipped = [(path, why.removeprefix(f"{path}: ")) for path, why in reasons.items()]
    partly_read_count, partly_read = _partly_read(results)
    return _render(
        "report.html",
        [each.label for each in statistics.types],
        name=str(results.output.path).rpartition("/")[2],
        results=results,
        status=status,
        statistics=statistics,
        has_places=has_several_texts(results.text_columns),
        finders=_finders(status),
        is_sample=any(each.sample for part in results.parts for each in part.footer.segments),
        skipped=skipped[:_MOST_LISTED],
        skipped_count=len(skipped),
        partly_read=partly_read,
        # Only the footers count them where the column is not kept.
        partly_read_count=max(partly_read_count, status.partly_read),
        samples=samples,
        least_confident=doubts,
        score_edges=[f"{index / SCORE_BINS:g}" for index in range(SCORE_BINS)],
        length_edges=[str(index * LENGTH_STEP + 1) for index in range(LENGTH_BINS)],
    )


def evaluation_page(result: "Evaluation", gold: Sequence[str], notes: Sequence[str]) -> str:
    from batchner.learn.scores import NOTHING, OTHER_EDGES, SCORE_HEADINGS, score_cells

    types = sorted(result.types, key=lambda name: -result.types[name].support)[:_TYPES_SCORED]
    return _render(
        "evaluation.html",
        types,
        result=result,
        model=", ".join(result.options.models) or "terms and patterns",
        gold=gold,
        notes=notes,
        settings=vars(result.options),
        headings=SCORE_HEADINGS,
        cells=score_cells,
        grid=types[:_WIDEST_GRID],
        nothing=NOTHING,
        other_edges=OTHER_EDGES,
    )


def _quotes(results: Results, statistics: "Statistics") -> tuple[list[Quote], list[Quote]]:
    """The samples, and the least confident entities."""
    # Each type's first entity too, so that filtering by a rare type leaves something to read.
    sampled: dict[int, set[int]] = defaultdict(set)
    for position in [*statistics.samples, *(each.first for each in statistics.types)]:
        sampled[position.document].add(position.number)
    unsure = statistics.least_confident

    samples: list[Quote] = []
    doubts: dict[Position, Quote] = {}
    for document in chain.from_iterable(results.at([*sampled, *(p.document for p in unsure)])):
        samples += _samples(document, sorted(sampled[document.index]))
        for position in unsure:
            if position.document == document.index:
                alone = document.entity(position.number)
                doubts[position] = _quote(document, alone, alone, _CONTEXT_LENGTH)
    return samples, [doubts[position] for position in unsure]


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
    return Quote(document.title, shown.place, score, around)


def _partly_read(results: Results) -> tuple[int, list[tuple[str, str]]]:
    """How many documents have pages or attachments that were not read, and the first of them."""
    count, listed = 0, list[tuple[str, str]]()
    inputs = [NOT_READ.name, *NAMING_COLUMNS]
    for documents in results.documents(inputs) if results.has(NOT_READ) else ():
        rows = np.flatnonzero(lengths_of(documents.column(NOT_READ)))
        count += len(rows)
        first = documents.take(rows[: _MOST_LISTED - len(listed)])
        for document, left_out in zip(first, first.column(NOT_READ).to_pylist(), strict=True):
            listed.append((document.title, ", ".join(map(str, left_out))))
    return count, listed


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


def _is_page(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as stream:
        return stream.read(len(_SIGNATURE)) == _SIGNATURE.encode()
    return False


def _render(template: str, labels: Sequence[str], **content: Any) -> str:
    """Types appear in the markup and the style only as numbers, never by name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shortened,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    classes = {label: f"t{number}" for number, label in enumerate(labels)}
    environment.filters["type_class"] = lambda label: classes.get(label, "other")
    environment.filters["number"] = "{:,}".format
    environment.filters["counted"] = counted
    environment.filters["percent"] = "{:.1%}".format
    style = _style(len(labels))
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    page = environment.get_template(template).render(
        content, labels=labels, style=style, style_digest=digest
    )
    return _SIGNATURE + printable(page)


def _style(type_count: int) -> str:
    rules = [
        f".t{n}{{--hue:{_HUES[n % len(_HUES)]};--colour:1}}"
        f"body:has(#t{n}:checked) .filtered:not(.t{n},:has(.t{n})){{display:none}}"
        f"body:has(#t{n}:checked) mark:not(.t{n}){{--shown:0}}"
        f"body:has(#t{n}:checked) .chosen.t{n}{{display:grid}}\n"
        for n in range(type_count)
    ]
    return files(__package__).joinpath("templates/page.css").read_text("utf-8") + "".join(rules)


def _shortened(value: Any) -> Any:
    """Names and messages can be of any length. What is marked as markup is not one of them."""
    is_long = type(value) is str and len(value) > _LONGEST_VALUE
    return value[:_LONGEST_VALUE] + "…" if is_long else value
