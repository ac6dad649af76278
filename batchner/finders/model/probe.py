"""Finding out how a model was trained, from its files and from how it tags a few sentences."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from batchner.decode.pooling import log_softmax
from batchner.model.checkpoint import Checkpoint, longest_window
from batchner.options import ModelDefaults
from batchner.ragged import mask_of
from batchner.tags import TagSet, possible_schemes
from batchner.text.characters import Characters
from batchner.text.tokens import Tokenizer, Tokens
from batchner.text.view import CLEANING
from batchner.text.words import SUBWORD, WORD

#: From texts to all their tokens, read word by word, and the logits of those.
Score = Callable[[Characters], tuple[Tokens, np.ndarray]]

#: Models trained on sentences lose accuracy in longer windows.
SENTENCE_WINDOW = 128
_RAW_WINDOW = 512
# Where attention reaches only a token's neighbours, a long window costs no more for each token.
_BANDED_WINDOW = 4096

# The same for every corpus, so that all runs and shards of a job come to the same answer.
_PLAIN_NAMES = (
    "On Monday, Maria Jensen of Siemens flew from London to Paris to meet John Smith at Google.",
    "Angela Merkel besuchte gestern Berlin und die Deutsche Bank.",
    "王明在北京工作。",
    "Anna lives in Oslo.",
)
# No vocabulary holds these whole, so they show how a word's later tokens are tagged.
_RARE_NAMES = (
    "Yesterday Fridtjof Oyelaran drove from Kristiansund to Tlaxcalancingo for Vantrexico",
    "My name is Wojciechowska and I work at Brightquill in Nakhchivan with Thandeka Abubakirov",
    "Mr Quattrociocchi told Lufthansa that Ouagadougou had banned dexamethasone and metformin",
)
_VOCABULARY_WORDS = 72
_LEAST_OPENINGS = 0.1
# Of the models measured, those taught every token stay under 0.03, and the others pass 0.14.
_STRAY_OPENINGS = 0.1
_ADDRESS_TYPE = re.compile(r"ur[li]\b|url|link|web|domain|host|mail|addr|street|^ip", re.IGNORECASE)


def sample_texts(tokenizer: Tokenizer) -> list[str]:
    """The vocabulary gives a model of any language or field something that it knows."""
    return [*_PLAIN_NAMES, " ".join(tokenizer.spread_of_vocabulary(_VOCABULARY_WORDS))]


def settle_defaults(checkpoint: Checkpoint, score: Score) -> ModelDefaults:
    """What the checkpoint records comes first."""
    recorded, tokenizer = dict(checkpoint.recorded), checkpoint.tokenizer
    # Training in release 0.1.0 recorded no reading, and knew only one.
    is_early = recorded.keys() - {"draft"} == {"scheme", "window", "word_rule"}
    if is_early:
        recorded = {"reading": "words", "aggregation": "first"} | recorded
    probe = _Probe(checkpoint, score)
    types = probe.tags.types
    finds_addresses = any(map(_ADDRESS_TYPE.search, types))

    aggregation = recorded.get("aggregation") or ("token" if probe.tags_tokens() else "first")
    reading = recorded.get("reading") or _reading(tokenizer, aggregation, types, finds_addresses)
    iob1_types = probe.iob1_types() if recorded.get("scheme", "mixed") == "mixed" else ()
    scheme = recorded.get("scheme") or probe.tags.scheme
    if iob1_types and "scheme" not in recorded:
        scheme = "iob1" if iob1_types == types else "mixed"

    cleaning = recorded.get("cleaning")
    if cleaning is None:
        unsuited = {"links", "breaks", "lists"} if finds_addresses else set()
        unsuited |= set() if probe.needs_capitals() else {"case"}
        cleaning = [step for step in CLEANING if step not in unsuited]
    window = recorded.get("window") or _window(checkpoint, reading)
    return ModelDefaults(
        scheme=scheme,
        reading=reading,
        aggregation=aggregation,
        window=min(window, longest_window(checkpoint.config) or window),
        clean=not is_early,
        cleaning=tuple(cleaning),
        iob1_types=iob1_types,
    )


def _reading(
    tokenizer: Tokenizer, aggregation: str, types: Sequence[str], finds_addresses: bool
) -> str:
    # MISC is the mark of CoNLL's corpora, which come split into words.
    if aggregation != "token" or "MISC" in types:
        return "words"
    # Where both readings give the same ids, words allow more cleaning.
    return "raw" if tokenizer.sees_spaces or finds_addresses else "words"


def _window(checkpoint: Checkpoint, reading: str) -> int:
    config = checkpoint.config
    if getattr(config, "sliding_window", None) and not getattr(config, "layer_types", None):
        return _BANDED_WINDOW
    if reading == "words":
        return SENTENCE_WINDOW
    return min(max(checkpoint.tokenizer.saved_length or _RAW_WINDOW, SENTENCE_WINDOW), _RAW_WINDOW)


class _Probe:
    """It weighs probabilities, so that a model answers even where it finds no entity."""

    def __init__(self, checkpoint: Checkpoint, score: Score) -> None:
        self._checkpoint, self._score = checkpoint, score
        self.tags = TagSet(checkpoint.labels, possible_schemes(checkpoint.labels)[0])
        self._answers: dict[tuple[str, ...], tuple[Tokens, np.ndarray]] = {}

    def tags_tokens(self) -> bool:
        """Whether it was taught the later tokens of a word: it then opens no entity at one."""
        tags = self.tags
        tokens, probabilities = self._answer(_RARE_NAMES)
        is_later = tokens.boundaries == SUBWORD
        if not is_later.any():
            return True
        first, later = probabilities[tokens.boundaries == WORD], probabilities[is_later]

        def opening_share(rows: np.ndarray) -> float:
            entities = rows[:, tags.is_entity].sum()
            return float(rows[:, tags.is_entity & ~tags.continues].sum() / (entities + 1e-9))

        if opening_share(first) > _LEAST_OPENINGS:
            return opening_share(later) < _STRAY_OPENINGS * opening_share(first)
        # Under IO and IOB1 almost nothing opens, and only the tokenizer is left to ask.
        return not self._checkpoint.tokenizer.adds_space

    def iob1_types(self) -> tuple[str, ...]:
        """The types that lean to I- rather than to B- after a word outside any entity."""
        tags = self.tags
        if tags.scheme != "iob2":
            return ()
        opening = np.zeros(len(tags.labels))
        for texts in (sample_texts(self._checkpoint.tokenizer), _RARE_NAMES):
            tokens, probabilities = self._answer(texts)
            is_first = tokens.boundaries == WORD
            after_gap = np.roll(probabilities[is_first] @ ~tags.is_entity, 1)
            after_gap[mask_of(tokens.text_offsets, len(tokens))[is_first]] = 1
            opening += after_gap @ probabilities[is_first]
        return tuple(
            name
            for index, name in enumerate(tags.types)
            if opening[(tags.type_of == index) & tags.continues].sum()
            > 2 * opening[(tags.type_of == index) & ~tags.continues].sum()
        )

    def needs_capitals(self) -> bool:
        """Whether it finds names as they are written, and loses them in lower case."""

        def names_found(texts: Sequence[str]) -> float:
            tokens, probabilities = self._answer(texts)
            in_first_text = probabilities[: tokens.text_offsets[1]]
            is_first = tokens.boundaries[: len(in_first_text)] == WORD
            return float((in_first_text[is_first] @ self.tags.is_entity).sum())

        found = names_found(sample_texts(self._checkpoint.tokenizer))
        return found > 2 and names_found([_PLAIN_NAMES[0].lower()]) < 0.8 * found

    def _answer(self, texts: Sequence[str]) -> tuple[Tokens, np.ndarray]:
        if (key := tuple(texts)) not in self._answers:
            tokens, logits = self._score(Characters.of(pa.array(texts)))
            self._answers[key] = tokens, np.exp(log_softmax(logits))
        return self._answers[key]
