"""HTML pages that hold all they need. They run no script, and their policy allows no request."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from batchner.errors import UsageError
from batchner.output.location import Output
from batchner.printable import counted, printable
from batchner.report.destination import check_destination, publish

if TYPE_CHECKING:
    from batchner.learn.evaluate import Evaluation
    from batchner.report.overview import Overview

#: Every page begins with this, by which a later one knows that it may take its place.
_SIGNATURE = "<!doctype html>\n<!-- Written by batchner. -->\n"
# In degrees, ordered so that the commonest types lie far apart.
_HUES = (212, 28, 145, 310, 52, 262, 182, 355, 88, 235)
_LONGEST_VALUE = 240
_TYPES_SCORED, _WIDEST_GRID = 200, 14


def check_page(name: str, source: Output | None = None) -> Path:
    """A page replaces nothing but an earlier page."""
    if not name.lower().endswith((".html", ".htm")):
        raise UsageError(f"The page {name} must have a name that ends in .html.")
    path = check_destination(name, source)
    if path.exists() and not _is_page(path):
        raise UsageError(
            f"{name} exists, and is no page that batchner wrote. "
            "Move it away, or choose another -o."
        )
    return path


def save_page(page: str, path: Path, quoted: Iterable[str]) -> None:
    publish(path, lambda sink: sink.write(page.encode()), quoted)


def report_page(overview: "Overview") -> str:
    from batchner.report.statistics import LENGTH_BINS, LENGTH_STEP, SCORE_BINS

    return _render(
        "report.html",
        [each.label for each in overview.statistics.types],
        **vars(overview),
        score_edges=[f"{index / SCORE_BINS:g}" for index in range(SCORE_BINS)],
        length_edges=[str(index * LENGTH_STEP + 1) for index in range(LENGTH_BINS)],
    )


def evaluation_page(result: "Evaluation", gold: Sequence[str], notes: Sequence[str]) -> str:
    from batchner.learn.mistakes import NOTHING, OTHER_EDGES
    from batchner.learn.scores import SCORE_HEADINGS, score_cells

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
