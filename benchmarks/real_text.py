"""Exact-span F1 on the same gold in the forms in which people store text, beside pipeline().

    python -m benchmarks.real_text GOLD [--model M] [--forms html,capitals]

Each document is read whole, as raw text, and scored on the types that the gold has.
"""

import argparse
import html
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from batchner import Annotator
from batchner.learn.gold.read import read_documents
from batchner.options import DEFAULT_MODEL
from benchmarks.zoo.scoring import f1, pipeline_f1s
from benchmarks.zoo.training import Labelled

_HEAD = (
    "<!DOCTYPE html><html><head><style>p { font-family: Georgia, Times }</style>"
    '<script>var page = {owner: "Acme Media", city: "Boston"};</script></head><body><p>'
)


def rewritten(document: Labelled, cells: Sequence[str], before: dict[int, str]) -> Labelled:
    """Each character becomes its cell, and markup goes in `before` some positions."""
    markup = [before.get(position, "") for position in range(len(cells) + 1)]
    ends = np.cumsum([len(tag) + len(cell) for tag, cell in zip(markup, cells, strict=False)])
    text = "".join(tag + cell for tag, cell in zip(markup, [*cells, ""], strict=True))
    spans = [(ends[s] - len(cells[s]), ends[e - 1], name) for s, e, name in document[1]]
    return text, [(int(start), int(end), name) for start, end, name in spans]


def as_html(document: Labelled) -> Labelled:
    """Paragraphs, escapes, and a link around every third entity."""
    text, spans = document
    cells = [html.escape(each).encode("ascii", "xmlcharrefreplace").decode() for each in text]
    before = {0: _HEAD, len(text): "</p></body></html>"}
    for gap in re.finditer(r"\n+", text):
        cells[gap.start() : gap.end()] = ["</p><p>", *[""] * (len(gap[0]) - 1)]
    for start, end, _ in spans[::3]:
        slug = re.sub(r"\W+", "_", text[start:end])
        before[start] = before.get(start, "") + f'<a href="/wiki/{slug}" title="{slug}">'
        before[end] = "</a>" + before.get(end, "")
    return rewritten(document, cells, before)


def hard_wrapped(document: Labelled) -> Labelled:
    """At 72 columns, after a space or a hyphen."""
    cells, before = list(document[0]), {}
    for paragraph in re.finditer(r".+", document[0]):
        position = paragraph.start()
        options = {"break_long_words": False, "expand_tabs": False, "replace_whitespace": False}
        for line in textwrap.wrap(paragraph[0], 72, **options)[:-1]:
            position = document[0].index(line, position) + len(line)
            if cells[position] == " ":
                cells[position] = "\n"
            else:
                before[position] = "\n"
    return rewritten(document, cells, before)


def recased(change: Callable[[str], str]) -> Callable[[Labelled], Labelled]:
    return lambda document: rewritten(document, [change(each) for each in document[0]], {})


FORMS: dict[str, Callable[[Labelled], Labelled]] = {
    "published": lambda document: document,
    "html": as_html,
    "wrapped": hard_wrapped,
    "capitals": recased(str.upper),
    "lower": recased(str.lower),
}


def scored(annotator: Annotator, documents: Sequence[Labelled]) -> tuple[float, Counter[str]]:
    texts = pa.array([text for text, _ in documents], pa.large_string())
    result = annotator.annotate_buffer(texts, lambda *_: None, words=False)
    rows = result.entities.to_pylist()
    found = ([(each["start"], each["end"], each["label"]) for each in row] for row in rows)
    return f1(documents, found), result.counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gold")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--types", default="PER,ORG,LOC")
    parser.add_argument("--forms", default=",".join(FORMS))
    parser.add_argument("--documents", type=int, help="Use only the first so many.")
    parser.add_argument("--peers", default="no-clean,pipeline", help="Give '' for none.")
    arguments = parser.parse_args()
    gold = [
        (each.text, [span for span in each.spans if span.label in arguments.types.split(",")])
        for each in read_documents([arguments.gold])[: arguments.documents]
    ]
    annotator = Annotator(arguments.model)
    for form in arguments.forms.split(","):
        documents = [FORMS[form](each) for each in gold]
        score, counts = scored(annotator, documents)
        line = f"{form}: {score:.1f}, {counts['tokens'] / counts['source_tokens']:.3f} tokens each"
        if "no-clean" in arguments.peers:
            plain, _ = scored(Annotator(arguments.model, clean=False), documents)
            line += f"; --no-clean {plain:.1f}"
        if "pipeline" in arguments.peers:
            best = max(pipeline_f1s(arguments.model, documents, 512).values())
            line += f"; pipeline() {best:.1f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
