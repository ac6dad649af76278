"""Finding out how a model was trained, from its files and from how it tags a few sentences."""

import random
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from batchner.decode.pooling import log_softmax
from batchner.finders.model.workload import Workload
from batchner.model.batches import Batch
from batchner.model.checkpoint import Checkpoint
from batchner.model.runner import Runner
from batchner.options import ModelDefaults
from batchner.ragged import mask_of
from batchner.tags import TagSet, possible_schemes
from batchner.text.characters import Characters
from batchner.text.preprocessor import Prepared, Preprocessor
from batchner.text.tokens import Tokenizer, Tokens
from batchner.text.view import CLEANING
from batchner.text.words import JOINT, SUBWORD, WORD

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
# Parts of the probe's texts.
_FIRST, _FIRST_IN_LOWER_CASE = slice(1), slice(-1, None)
_AS_WRITTEN, _MADE_UP = slice(-1), slice(-1 - _MADE_UP_TEXTS, -1)
_FEWEST_WITNESSES = 3
# Of the models measured, those taught every token stay under 0.02, and the others pass 0.09.
_STRAY_OPENINGS = 0.04
_ADDRESS_TYPE = re.compile(r"ur[li]\b|url|link|web|domain|host|mail|addr|street|^ip", re.IGNORECASE)


def sample_batch(checkpoint: Checkpoint, more_texts: Sequence[str]) -> Batch:
    text = _read_plainly(checkpoint, [*_sample_texts(checkpoint.tokenizer), *more_texts])
    firsts = np.flatnonzero(text.tokens.boundaries >= JOINT)
    return Workload.of(text, firsts, checkpoint.tokenizer).batch


def _sample_texts(tokenizer: Tokenizer) -> list[str]:
    """The vocabulary gives a model of any language or field something that it knows."""
    return [*_PLAIN_NAMES, " ".join(tokenizer.spread_of_vocabulary(_VOCABULARY_WORDS))]


def _read_plainly(checkpoint: Checkpoint, texts: Sequence[str]) -> Prepared:
    window = checkpoint.window(SENTENCE_WINDOW)
    read = Preprocessor(checkpoint.tokenizer, "words", checkpoint.word_rule, (), window, overlap=0)
    return read(Characters.of(pa.array(texts)))


def settle_defaults(checkpoint: Checkpoint, runner: Runner) -> ModelDefaults:
    """What the checkpoint records comes first."""
    recorded, tokenizer = dict(checkpoint.recorded), checkpoint.tokenizer
    # Training in release 0.1.0 recorded no reading, and knew only one.
    is_early = recorded.keys() - {"draft"} == {"scheme", "window", "word_rule"}
    if is_early:
        recorded = {"reading": "words", "aggregation": "first"} | recorded
    probe = _Probe(checkpoint, runner)
    tags = probe.tags
    finds_addresses = any(map(_ADDRESS_TYPE.search, tags.types))

    aggregation = recorded.get("aggregation") or ("token" if probe.tags_tokens() else "first")
    reading = recorded.get("reading") or _reading(tokenizer, aggregation, tags, finds_addresses)
    iob1_types = probe.iob1_types if recorded.get("scheme", "mixed") == "mixed" else ()
    scheme = recorded.get("scheme") or tags.scheme
    if iob1_types and "scheme" not in recorded:
        scheme = "iob1" if iob1_types == tags.types else "mixed"

    cleaning = recorded.get("cleaning")
    if cleaning is None:
        unsuited = {"links"} if finds_addresses else set()
        unsuited |= {"lists"} if tags.is_postal.any() else set()
        unsuited |= set() if probe.needs_capitals() else {"case"}
        cleaning = [step for step in CLEANING if step not in unsuited]
    # A model of CoNLL has met many names side by side, and is trusted to part them.
    knows_tables = tags.is_conll and aggregation != "token"
    return ModelDefaults(
        scheme=scheme,
        reading=reading,
        aggregation=aggregation,
        window=checkpoint.window(_usual_window(checkpoint, reading)),
        clean=not is_early,
        cleaning=tuple(cleaning),
        iob1_types=iob1_types,
        prefers_words="aggregation" not in checkpoint.recorded and not knows_tables,
    )


def _reading(tokenizer: Tokenizer, aggregation: str, tags: TagSet, finds_addresses: bool) -> str:
    if aggregation != "token" or tags.is_conll:
        return "words"
    # Where both readings give the same ids, words allow more cleaning.
    return "raw" if tokenizer.sees_spaces or finds_addresses else "words"


def _usual_window(checkpoint: Checkpoint, reading: str) -> int:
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

    def __init__(self, checkpoint: Checkpoint, runner: Runner) -> None:
        self._checkpoint, self._runner = checkpoint, runner
        self.tags = TagSet(checkpoint.labels, possible_schemes(checkpoint.labels)[0])

    @cached_property
    def _answers(self) -> tuple[Tokens, np.ndarray]:
        """Tokens and their probabilities: of the samples, the made-up names, and in lower case.

        All in one run, which the streams can share.
        """
        tokenizer = self._checkpoint.tokenizer
        texts = [*_sample_texts(tokenizer), *_made_up_names(tokenizer), _PLAIN_NAMES[0].lower()]
        work = Workload.serving(_read_plainly(self._checkpoint, texts), (), tokenizer)
        return work.tokens, np.exp(log_softmax(self._runner.run(work.batch)[work.rows]))

    def _answer(self, texts: slice) -> tuple[Tokens, np.ndarray]:
        tokens, probabilities = self._answers
        first, end, _ = texts.indices(len(tokens.text_offsets) - 1)
        offsets = tokens.text_offsets[first : end + 1]
        rows = np.arange(offsets[0], offsets[-1])
        return tokens.picked(rows, offsets - offsets[0]), probabilities[rows]

    def tags_tokens(self) -> bool:
        """Whether it was taught the later tokens of a word: it then opens no entity at one."""
        tags = self.tags
        tokens, probabilities = self._answer(_MADE_UP)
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
        has_begin_tags = tags.scheme != "io" and self.iob1_types != tags.types
        if has_begin_tags and len(witnesses) >= _FEWEST_WITNESSES:
            return bool(np.median(opening[witnesses]) < _STRAY_OPENINGS)
        # Byte BPE says by its settings whether it was given split words or raw text.
        tokenizer = self._checkpoint.tokenizer
        if tokenizer.adds_space or tokenizer.needs_spaces:
            return not tokenizer.adds_space
        # An entity may end inside a word, but without tags for opening that is all there is to see.
        broken_off = in_entity[later - 1] @ (1 - in_entity[later])
        return has_begin_tags or bool(broken_off <= in_entity[later - 1].sum() / 2)

    @cached_property
    def iob1_types(self) -> tuple[str, ...]:
        """The types that lean to I- rather than to B- after a word outside any entity."""
        tags = self.tags
        if tags.scheme != "iob2":
            return ()
        tokens, probabilities = self._answer(_AS_WRITTEN)
        is_first = tokens.boundaries == WORD
        after_gap = np.roll(probabilities[is_first] @ ~tags.is_entity, 1)
        after_gap[mask_of(tokens.text_offsets, len(tokens))[is_first]] = 1
        opening = after_gap @ probabilities[is_first]
        return tuple(
            name
            for index, name in enumerate(tags.types)
            if opening[(tags.type_of == index) & tags.continues].sum()
            > 2 * opening[(tags.type_of == index) & ~tags.continues].sum()
        )

    def needs_capitals(self) -> bool:
        """Whether it finds names as they are written, and loses them in lower case."""

        def names_found(text: slice) -> float:
            tokens, probabilities = self._answer(text)
            return float((probabilities[tokens.boundaries == WORD] @ self.tags.is_entity).sum())

        found = names_found(_FIRST)
        return found > 2 and names_found(_FIRST_IN_LOWER_CASE) < 0.8 * found
