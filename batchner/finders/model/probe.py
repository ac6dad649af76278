"""Finding out how a model was trained, from its files and from how it tags a few sentences."""

import random
import re
from collections.abc import Callable, Sequence
from functools import cached_property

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
RAW_WINDOW = 512
# Where attention reaches only a token's neighbours, a long window costs no more for each token.
_BANDED_WINDOW = 4096

# The same for every corpus, so that all runs and shards of a job come to the same answer.
_PLAIN_NAMES = (
    "On Monday, Maria Jensen of Siemens flew from London to Paris to meet John Smith at Google.",
    "Angela Merkel besuchte gestern Berlin und die Deutsche Bank.",
    "王明在北京工作。",
    "Anna lives in Oslo.",
)
_VOCABULARY_WORDS = 72
_COMMON_TOKENS = 3000
_MADE_UP_TEXTS = 10
_FEWEST_WITNESSES = 3
# Of the models measured, those taught every token stay under 0.02, and the others pass 0.09.
_STRAY_OPENINGS = 0.04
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
        unsuited = {"links"} if finds_addresses else set()
        unsuited |= {"lists"} if probe.tags.is_postal.any() else set()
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
    return min(max(checkpoint.tokenizer.saved_length or RAW_WINDOW, SENTENCE_WINDOW), RAW_WINDOW)


def _made_up_names(tokenizer: Tokenizer) -> list[str]:
    """Texts with words of several tokens, all of which the model has often seen."""
    beginnings, continuations = tokenizer.common_pieces(_COMMON_TOKENS)
    words = [piece for piece in beginnings if not piece[0].isupper()][:20] or ["a"]
    stems = [piece for piece in beginnings if piece.istitle() and len(piece) <= 4][-60:] or words
    endings = [piece for piece in continuations if not piece[0].isupper()][:40] or ["a"]
    pick = random.Random(0).choice

    def name() -> str:
        return pick(stems) + pick(endings) + pick(endings)

    return [f"{name()} {pick(words)} {pick(words)} {name()}" for _ in range(_MADE_UP_TEXTS)]


class _Probe:
    """It weighs probabilities, so that a model answers even where it finds no entity."""

    def __init__(self, checkpoint: Checkpoint, score: Score) -> None:
        self._checkpoint, self._score = checkpoint, score
        self.tags = TagSet(checkpoint.labels, possible_schemes(checkpoint.labels)[0])
        self._answers: dict[tuple[str, ...], tuple[Tokens, np.ndarray]] = {}

    @cached_property
    def _made_up(self) -> list[str]:
        return _made_up_names(self._checkpoint.tokenizer)

    def tags_tokens(self) -> bool:
        """Whether it was taught the later tokens of a word: it then opens no entity at one."""
        tags = self.tags
        tokens, probabilities = self._answer(self._made_up)
        in_entity = probabilities @ tags.is_entity
        opening = probabilities @ (tags.is_entity & ~tags.continues) / (in_entity + 1e-9)
        later = np.flatnonzero(tokens.boundaries == SUBWORD)
        witnesses = later[in_entity[later] > 0.5]
        if tags.marks_ends:
            # Nor does it close one at the first token of a longer word.
            firsts = later[tokens.boundaries[later - 1] == WORD] - 1
            closing = probabilities[firsts] @ (tags.is_entity & ~tags.stays_open)
            if closing.sum() > in_entity[firsts].sum() / 2:
                return False
        has_begin_tags = tags.scheme != "io" and self.iob1_types() != tags.types
        if has_begin_tags and len(witnesses) >= _FEWEST_WITNESSES:
            return bool(np.median(opening[witnesses]) < _STRAY_OPENINGS)
        # Byte BPE says by its settings whether it was given split words or raw text.
        tokenizer = self._checkpoint.tokenizer
        if tokenizer.adds_space or tokenizer.needs_spaces:
            return not tokenizer.adds_space
        # An entity may end inside a word, but without tags for opening that is all there is to see.
        broken_off = in_entity[later - 1] @ (1 - in_entity[later])
        return has_begin_tags or bool(broken_off <= in_entity[later - 1].sum() / 2)

    def iob1_types(self) -> tuple[str, ...]:
        """The types that lean to I- rather than to B- after a word outside any entity."""
        tags = self.tags
        if tags.scheme != "iob2":
            return ()
        opening = np.zeros(len(tags.labels))
        for texts in (sample_texts(self._checkpoint.tokenizer), self._made_up):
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
