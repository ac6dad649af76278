"""Speed on other shapes of input, with each option and each model family.

    python -m benchmarks.variety CORPUS [--model MODEL] [--only GROUP...] [--gold NAME=FILE...]
        [--families MODEL...]

Every case runs through the command line and through `Annotator`. `--gold` adds the texts of
labelled files, for other languages. `--families` are hub encoders, which get a random head.
"""

import argparse
import base64
import html
import json
import random
import tempfile
import textwrap
import time
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import transformers

from batchner import Annotator
from batchner.learn.gold.read import read_gold
from batchner.options import DEFAULT_MODEL
from benchmarks.annotate.corpora import make_texts, read_sentences, write_parquet
from benchmarks.annotate.measure import flags_of, run_batchner
from benchmarks.annotate.setup import with_random_weights
from benchmarks.rules import as_columns, write_terms
from tests.corpus.made_documents import docx, lines, mailbox, message, paragraph, pdf

SECOND_MODEL = "dslim/distilbert-NER"
GROUPS = ("shapes", "formats", "columns", "finders", "options")
OPTIONS = [
    {"words": True},
    {"reading": "raw"},
    {"clean": False},
    {"aggregation": "average"},
    {"aggregation": "token"},
    {"decode": "argmax"},
    {"window": 512},
]


@dataclass
class Case:
    name: str
    texts: list[str]
    options: dict[str, object] = field(default_factory=dict)
    #: Where the command reads the texts, if not in a plain Parquet file.
    corpus: Path | None = None
    text_columns: tuple[str, ...] = ("text",)


def measure(case: Case, model: str, work: Path) -> None:
    """In characters, since cases differ in their tokens. Start-up is left out of the speeds."""
    options = {"model": model} | case.options
    corpus = case.corpus or write_parquet(case.texts, work / "texts.parquet")
    summary = run_batchner(corpus, *flags_of(options | {"text-column": list(case.text_columns)}))
    table = pq.read_table(corpus) if corpus.is_file() else pa.table({"text": case.texts})
    annotator = Annotator(**options)
    started = time.perf_counter()
    annotator(table, text_column=case.text_columns)
    seconds = (summary["seconds"] - summary["startup_seconds"], time.perf_counter() - started)
    rates = " | ".join(f"{sum(map(len, case.texts)) / each:,.0f}" for each in seconds)
    print(f"| {case.name} | {rates} | {summary['startup_seconds']:.1f} s |", flush=True)


def write_wide_table(texts: list[str], path: Path) -> Path:
    rng = random.Random(0)
    numbers = {f"n{column}": [rng.random() for _ in texts] for column in range(300)}
    blobs = [base64.b64encode(rng.randbytes(15_000)).decode() for _ in texts]
    pq.write_table(pa.table({"text": texts, "blob": blobs, **numbers}), path)
    return path


def write_small_files(texts: list[str], folder: Path) -> Path:
    folder.mkdir()
    for number, text in enumerate(texts):
        (folder / f"{number:06}.jsonl").write_text(json.dumps({"text": text}) + "\n")
    return folder


def as_pdf(text: str) -> bytes:
    plain = text.encode("cp1252", "replace").decode("cp1252").translate(dict.fromkeys(b"()\\"))
    rows = textwrap.wrap(plain, 100)
    return pdf(*(lines("\n".join(rows[at : at + 60])) for at in range(0, len(rows), 60)))


def write_documents(texts: list[str], suffix: str, work: Path) -> Path:
    """A file for each text, or one mailbox."""
    (folder := work / suffix).mkdir()
    if suffix == "mbox":
        (folder / "all.mbox").write_bytes(mailbox(map(message, texts)))
        return folder
    for number, text in enumerate(texts):
        (folder / f"{number:06}.{suffix}").write_bytes(DOCUMENT_MAKERS[suffix](text))
    return folder


DOCUMENT_MAKERS = {
    "txt": str.encode,
    "html": lambda text: f"<p>{html.escape(text)}</p>".encode(),
    "eml": lambda text: bytes(message(text)),
    "docx": lambda text: docx(document=paragraph(html.escape(text))),
    "pdf": as_pdf,
}


def cases(
    group: str, sentences: list[str], documents: list[str], model: str, work: Path
) -> list[Case]:
    match group:
        case "shapes":
            wide = write_wide_table(sentences, work / "wide.parquet")
            files = write_small_files(sentences, work / "files")
            return [
                Case("sentences", sentences),
                Case("one book", [" ".join(documents)]),
                Case("300 more columns, and 20 kB a row", sentences, corpus=wide),
                Case("a file for each sentence", sentences, corpus=files),
            ]
        case "formats":
            return [
                Case(f".{suffix}", documents, corpus=write_documents(documents, suffix, work))
                for suffix in (*DOCUMENT_MAKERS, "mbox")
            ]
        case "columns":
            columns = as_columns(documents, work)
            return [
                Case("two columns", documents, {}, columns, ("title", "body")),
                Case("a list of texts", documents, {}, columns, ("chat[].content",)),
            ]
        case "finders":
            terms = write_terms(work / "terms.csv", 10_000, documents, random.Random(0))
            rules = {"terms": str(terms), "patterns": "all", "pattern": r"X=\d{4}", "names": True}
            return [
                Case("10,000 terms, patterns and names", documents, rules),
                Case("a second model", documents, {"model": [model, SECOND_MODEL]}),
            ]
    return [Case(" ".join(flags_of(options)), documents, options) for options in OPTIONS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--only", nargs="*", choices=GROUPS, default=GROUPS)
    parser.add_argument("--gold", nargs="*", default=[], metavar="NAME=FILE")
    parser.add_argument("--families", nargs="*", default=[], metavar="MODEL")
    parser.add_argument("--tokens", type=int, default=20_000)
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source, model = read_sentences(arguments.corpus), arguments.model
    sentences, documents = (
        make_texts(source, kind, arguments.tokens) for kind in ("sentences", "documents")
    )

    print(f"| {model} | characters/s, command | Python | start-up |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        chosen = [Case("documents", documents)]
        for group in arguments.only:
            chosen += cases(group, sentences, documents, model, work)
        for name, path in (each.split("=", 1) for each in arguments.gold):
            examples = read_gold([path]).examples[: len(sentences) // 2]
            chosen.append(Case(name, [example.text for example in examples]))
        for number, family in enumerate(arguments.families):
            weights = with_random_weights(family, sentences, work / f"model-{number}")
            chosen.append(Case(family, documents, {"model": weights}))
        for case in chosen:
            measure(case, model, work)


if __name__ == "__main__":
    main()
