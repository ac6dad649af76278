import re

import numpy as np
import pyarrow as pa
import pytest

from batchner.finders.names import with_names
from batchner.text.characters import Characters
from tests.finders.finding import found, rules, write_terms
from tests.finders.test_merge import spans_of


def names_of(*texts, documents=None):
    """Entities are written as [LABEL mention]."""
    matches = re.finditer(r"\[(\w+) (.*?)\]", "\0".join(texts), re.DOTALL)
    spans = spans_of([(*match.span(2), match[1]) for match in matches])
    documents = np.arange(len(texts)) if documents is None else np.array(documents)
    return with_names(spans, Characters.of(pa.array(texts)), documents).names.to_pylist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[PER Curie] [PER Marie\n Curie] [PER Marie] [PER CURIE’s]", ["Marie Curie"] * 4),
        (
            "[PER Marie Curie] [PER Pierre Curie] [PER Curie]",
            ["Marie Curie", "Pierre Curie", "Curie"],
        ),
        ("[PER Ada King] [PER A. King] [PER Ada B. King] [PER King]", ["Ada B. King"] * 4),
        ("[PER MARIE CURIE] [PER Marie Curie]", ["Marie Curie"] * 2),
        ("[PERSON Marie Curie] [private_person Curie]", ["Marie Curie"] * 2),
        ("[PER Anna Berlin] [LOC Berlin] [PER Ann]", ["Anna Berlin", "Berlin", "Ann"]),
        ("[LOC South Sudan] [LOC Sudan] [LOC SUDAN]", ["South Sudan", "Sudan", "Sudan"]),
        ("[ORG Acme] [ORG Acme Corp.] [ORG Corp]", ["Acme Corp.", "Acme Corp.", "Corp"]),
        ("[PER Byron, Ada] [PER Ada Byron] [PER Byron] [PER Byron, A.]", ["Ada Byron"] * 4),
        ("[PER van Berg, Bo, Jr.] [PER Al Li, PhD]", ["Bo van Berg, Jr.", "Al Li, PhD"]),
        ("[LOC Paris, Texas] [ORG Dr Oetker AG]", ["Paris, Texas", "Dr Oetker AG"]),
        ("[PER Dr. Ada Byron] [PER Ms Byron] [PER Ada Byron]", ["Ada Byron"] * 3),
        ("[PER Mr Byron] [PER Mrs Byron]", ["Mr Byron", "Mrs Byron"]),
        ("**[LOC New** York] <a title='[PER Ada]'>", ["New York", "Ada"]),
        ("[ORG Black</b>&nbsp;&amp; White] [PER .]", ["Black & White", "."]),
    ],
)
def test_the_fullest_mention(text, expected):
    assert names_of(text) == expected


def test_names_pass_between_the_texts_of_one_document_only():
    texts = ["[PER Curie]", "[PER Marie Curie]", "[PER Curie]"]
    assert names_of(*texts, documents=[0, 0, 1]) == ["Marie Curie", "Marie Curie", "Curie"]


def test_a_term_has_its_name_or_else_itself_and_shares_it(tmp_path):
    rows = [("Big Blue", "ORG", "IBM"), ("acme", "ORG", ""), ("Marie Curie", "PER", "Q7186")]
    terms = write_terms(tmp_path, *rows, header=("term", "label", "name"))
    annotator = rules(terms=terms, pattern="PER=Curie", names=True)
    text = "Big\nBlue, ACME, Marie Curie, Curie"
    assert found(annotator, text, "name") == ["IBM", "acme", "Q7186", "Q7186"]


def test_a_mention_of_a_terms_name_is_counted_with_the_term(tmp_path):
    terms = write_terms(tmp_path, ("Big Blue", "ORG", "IBM"), header=("term", "label", "name"))
    annotator = rules(terms=terms, pattern="ORG=IBM( Research)?", names=True)
    assert found(annotator, "Big Blue, IBM, IBM Research", "name") == ["IBM", "IBM", "IBM Research"]
