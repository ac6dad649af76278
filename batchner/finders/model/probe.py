"""Finding out how a model was trained, from its files and from how it tags a few sentences."""

import random
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from batchner.decode.pooling import log_softmax
from batchner.finders.model.network import Workload
from batchner.model.batches import Batch
from batchner.model.checkpoint import Checkpoint
from batchner.model.runner import Runner
from batchner.options import ModelDefaults
from batchner.ragged import mask_of
from batchner.tags import TagSet, possible_schemes
from batchner.text.characters import Characters
from batchner.text.preprocessor import Preprocessed, Preprocessor
from batchner.text.tokens import Tokenizer, Tokens
from batchner.text.view import CLEANING
from batchner.text.words import DEFAULT_WORD_RULE, JOINT, SUBWORD, WORD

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
_ADDRESSES = "Write to anna.smith@gmail.com or see https://www.smith.com/docs today."
_VOCABULARY_WORDS = 72
_COMMON_TOKENS = 3000
_MADE_UP_TEXTS = 10
# Parts of the probe's texts.
_FIRST, _WITH_ADDRESSES, _FIRST_IN_LOWER_CASE = slice(1), slice(-2, -1), slice(-1, None)
_AS_WRITTEN, _MADE_UP = slice(-2), slice(-2 - _MADE_UP_TEXTS, -2)
_FEWEST_WITNESSES = 3
# Of the models measured, most that were taught every token stay under it, and most others pass it.
_STRAY_OPENINGS = 0.04
# The probability with which a model is sure that a name goes on.
_SURE = 0.75
_ADDRESS_TYPE = re.compile(r"ur[li]\b|url|link|web|domain|host|mail|addr|street|^ip", re.IGNORECASE)


def sample_batch(checkpoint: Checkpoint, more_texts: Sequence[str]) -> Batch:
    text = _read_plainly(checkpoint, [*_sample_texts(checkpoint.tokenizer), *more_texts])
    firsts = np.flatnonzero(text.tokens.boundaries >= JOINT)
    return Workload.of(text, firsts, checkpoint.tokenizer).batch


def _sample_texts(tokenizer: Tokenizer) -> list[str]:
    """The vocabulary gives a model of any language or field something that it knows."""
    words = filter(str.isalpha, tokenizer.spread_of_pieces(_VOCABULARY_WORDS))
    return [*_PLAIN_NAMES, " ".join(words)]


def _read_plainly(checkpoint: Checkpoint, texts: Sequence[str]) -> Preprocessed:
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
    has_address_types = any(map(_ADDRESS_TYPE.search, tags.types))
    finds_addresses = has_address_types or (not tags.is_conll and probe.finds_addresses())

    if "aggregation" in recorded:
        tags_tokens: bool | None = recorded["aggregation"] == "token"
    elif (tags_tokens := probe.tags_tokens()) is None and tags.is_conll:
        tags_tokens = False
    aggregation = recorded.get("aggregation") or ("token" if tags_tokens else "first")
    reading = recorded.get("reading") or _reading(tokenizer, tags_tokens, tags, has_address_types)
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
        word_rule=recorded.get("word_rule") or _word_rule(tags_tokens, finds_addresses),
    )


def _reading(
    tokenizer: Tokenizer, tags_tokens: bool | None, tags: TagSet, has_address_types: bool
) -> str:
    """In doubt raw, since a wrong guess that way costs less."""
    if tags_tokens is False or tags.is_conll:
        return "words"
    # Where both readings give the same ids, words allow more cleaning.
    return "raw" if tokenizer.sees_spaces or has_address_types else "words"


def _word_rule(tags_tokens: bool | None, finds_addresses: bool) -> str:
    """Each word is tagged by its first token, so that token must be one that was taught."""
    if tags_tokens is None:
        return "stems"
    return "spaced" if finds_addresses and not tags_tokens else DEFAULT_WORD_RULE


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
        """Tokens and probabilities: of samples, made-up names, addresses, and in lower case.

        All in one run, which the streams can share.
        """
        tokenizer = self._checkpoint.tokenizer
        texts = [*_sample_texts(tokenizer), *_made_up_names(tokenizer)]
        texts += [_ADDRESSES, _PLAIN_NAMES[0].lower()]
        work = Workload.serving(_read_plainly(self._checkpoint, texts), (), tokenizer)
        return work.tokens, np.exp(log_softmax(self._runner.run(work.batch)[work.rows]))

    def _answer(self, texts: slice) -> tuple[Tokens, np.ndarray]:
        tokens, probabilities = self._answers
        first, end, _ = texts.indices(len(tokens.text_offsets) - 1)
        offsets = tokens.text_offsets[first : end + 1]
        rows = np.arange(offsets[0], offsets[-1])
        return tokens.picked(rows, offsets - offsets[0]), probabilities[rows]

    def tags_tokens(self) -> bool | None:
        """Whether it was taught the later tokens of a word, or None if its answers do not tell.

        If so, it goes on with an entity there, and never opens one.
        """
        tags = self.tags
        tokens, probabilities = self._answer(_MADE_UP)
        in_entity = probabilities @ tags.is_entity
        opening = probabilities @ (tags.is_entity & ~tags.continues)
        later = np.flatnonzero(tokens.boundaries == SUBWORD)
        if tags.marks_ends:
            # Nor does it close one at the first token of a longer word.
            firsts = later[tokens.boundaries[later - 1] == WORD] - 1
            closing = probabilities[firsts] @ (tags.is_entity & ~tags.stays_open)
            if closing.sum() > in_entity[firsts].sum() / 2:
                return False

        firsts = np.flatnonzero(tokens.boundaries == WORD)
        in_names = later[in_entity[firsts[np.searchsorted(firsts, later) - 1]] > 0.5]
        goes_on = (in_entity - opening)[in_names]
        witnesses = later[in_entity[later] > 0.5]
        has_begin_tags = tags.scheme != "io" and self.iob1_types != tags.types
        if has_begin_tags and len(witnesses) >= _FEWEST_WITNESSES:
            if len(goes_on) >= _FEWEST_WITNESSES and goes_on.mean() > _SURE:
                return True
            if np.median(opening[witnesses] / in_entity[witnesses]) >= _STRAY_OPENINGS:
                return False
            if goes_on.max(initial=0) > _SURE:
                return True
        # Byte BPE says by its settings whether it was given split words or raw text.
        if self._checkpoint.tokenizer.adds_space:
            return False
        # Only a word's last token can close an entity then, so the first will not do in doubt.
        return True if tags.marks_ends else None

    def finds_addresses(self) -> bool:
        """Whether it tags a link or an e-mail address, whatever it calls them."""
        tokens, probabilities = self._answer(_WITH_ADDRESSES)
        in_entity = probabilities @ self.tags.is_entity > 0.5

        def is_tagged(piece: str) -> bool:
            position = tokens.starts[0] + _ADDRESSES.index(piece)
            return bool(in_entity[np.searchsorted(tokens.starts, position, "right") - 1])

        tags_one = is_tagged("https") or (is_tagged("anna") and is_tagged("@"))
        return tags_one and not (is_tagged("Write") and is_tagged("see"))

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
