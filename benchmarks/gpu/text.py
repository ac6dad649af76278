"""Text that the kit may carry anywhere: generated news, and the prose of Python's own manual."""

import random
import re
from pydoc_data.topics import topics

_SYLLABLES = "an bel cor da el fen gar hol is jo ka lin mar nor os pe ri son ta ul ver wick"
_NAMES = {
    "PER": "Anna David Maria Chen Omar Ingrid Peter Amara Jordan Victoria Singh Washington",
    "LOC": "Oslo Kenya Lima Texas Cairo Japan Quebec Naples Jordan Victoria Washington",
    "ORG": "Siemens Reuters Toyota Interpol Unesco Nokia Oxfam Airbus Arsenal Ford",
}
_ENDINGS = {"LOC": ["Bay", "Valley", "City"], "ORG": ["Bank", "Group", "University", "Party"]}
# ANY leaves the type to the name alone, so that a model has close calls for rounding to change.
_CLAUSES = [
    "PER told ORG on Monday that the talks in LOC had failed",
    "shares of ORG fell by NUMBER percent after the report",
    "the road between LOC and LOC was closed for NUMBER days",
    "PER, who has led ORG since the spring, declined to comment",
    "heavy rain left NUMBER homes in LOC without power",
    "ORG will hire NUMBER people at its new plant",
    "nobody had heard from ANY for several weeks",
    "the letter mentions ANY and ANY only in passing",
    "a court in LOC fined PER for the second time",
    "prices have risen faster than wages for NUMBER months",
    "officials said that it was too early to know the cause",
    "questions about ANY took up most of the meeting",
]
_JOINTS = [", and ", ", although ", ", while ", "; "]


def labelled_news(count: int, seed: int) -> list[dict]:
    """Rows for `batchner train`. The labels follow from how each sentence was put together."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        template = rng.choice(_JOINTS).join(rng.sample(_CLAUSES, rng.randint(1, 3))) + "."
        text, entities = "", []
        for piece in re.split(r"(PER|LOC|ORG|ANY|NUMBER)", template[0].upper() + template[1:]):
            label = rng.choice(list(_NAMES)) if piece == "ANY" else piece
            if label in _NAMES:
                piece = _name(rng, label)
                entities.append({"start": len(text), "end": len(text + piece), "label": label})
            text += str(rng.randrange(2, 99)) if piece == "NUMBER" else piece
        rows.append({"text": text, "entities": entities})
    return rows


def _name(rng: random.Random, label: str) -> str:
    invented = "".join(rng.sample(_SYLLABLES.split(), 2)).title()
    first = rng.choice(_NAMES[label].split()) if rng.random() < 0.7 else invented
    if rng.random() < 0.5:
        return first
    return f"{first} {rng.choice(_ENDINGS.get(label, [invented]))}"


def default_sentences() -> list[str]:
    prose = re.split(r"(?<=[.!?]) ", " ".join(" ".join(topics.values()).split()))
    plain = [each for each in prose if re.fullmatch(r"[A-Z][\w ,;:()'\"’-]{20,400}\.", each)]
    sentences = list(dict.fromkeys(plain + [row["text"] for row in labelled_news(3000, seed=1)]))
    random.Random(0).shuffle(sentences)
    return sentences
