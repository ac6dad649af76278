"""From the logits of tokens to the log-probabilities of the units that get a tag each."""

from dataclasses import dataclass

import numpy as np

from batchner.ragged import run_ends
from batchner.tags import TagSet
from batchner.text.characters import CAPITAL, LETTER, Characters, classes_of, is_hangul
from batchner.text.preprocessor import Preprocessed
from batchner.text.tokens import Tokens
from batchner.text.words import HYPHENS, JOINT, SUBWORD, WORD

# Bounds the temporary arrays for a very long document.
_BLOCK_ROWS = 1 << 18
_SURE_OF_AN_EDGE = 0.95
# Without B- tags, no probe shows whether a model has learnt a word's later tokens.
_LEAD_OF_THE_FIRST = 0.3


@dataclass(frozen=True)
class Pooling:
    tags: TagSet
    aggregation: str
    #: Whether the model has learnt a tag for every token, and not only for a word's first.
    tags_tokens: bool = False
    #: Part a name, or under "token" a word, only where the model is sure.
    prefers_words: bool = False

    @property
    def _reads_last_token(self) -> bool:
        """The tag that closes an entity then sits on its last token."""
        return self.tags_tokens and self.tags.marks_ends

    @property
    def _ties_letters(self) -> bool:
        return self.aggregation == "token" and self.prefers_words and not self.tags.marks_ends

    def tokens_needed(self, text: Preprocessed) -> np.ndarray:
        """The tokens whose logits it reads; call it with `tokens.merged` of these, or of more."""
        tokens = text.tokens
        if self.aggregation != "first" or self._reads_last_token:
            return np.arange(len(tokens))
        is_needed = tokens.boundaries >= JOINT
        if "entities" in text.cleaning:
            is_needed[:-1] |= tokens.boundaries[1:] == JOINT
        return np.flatnonzero(is_needed)

    def __call__(
        self, text: Preprocessed, tokens: Tokens, logits: np.ndarray
    ) -> tuple[Tokens, np.ndarray]:
        """The units, and each one's log-probability for every label."""
        if self.aggregation == "token":
            firsts = self._token_firsts(tokens, logits, text.view.characters)
        else:
            firsts = self._word_firsts(text, tokens, logits)
        counts = run_ends(firsts, len(tokens)) - firsts

        if self._ties_letters:
            probabilities = np.exp(log_softmax(logits))
            means = np.add.reduceat(probabilities, firsts) / counts[:, None].astype(np.float32)
            lead = _LEAD_OF_THE_FIRST if self.tags.scheme in ("io", "iob1") else 0
            pooled = np.log((1 - lead) * means + lead * probabilities[firsts] + 1e-30)
        elif self.aggregation == "average":
            pooled = np.add.reduceat(logits, firsts) / counts[:, None].astype(np.float32)
        elif self.aggregation == "max":
            confidence = row_max(log_softmax(logits))
            is_best = confidence == np.repeat(np.maximum.reduceat(confidence, firsts), counts)
            best = np.flatnonzero(is_best)
            pooled = logits[best[np.searchsorted(best, firsts)]]
        else:
            pooled = logits.take(firsts, axis=0)
        # Rebinding frees the logits before the words are gathered.
        pooled = log_softmax(pooled)
        if self._reads_last_token or self._ties_letters:
            several = np.flatnonzero(counts > 1)
            edges = logits[firsts[several]], logits[firsts[several] + counts[several] - 1]
            pooled[several] = _with_roles_of_edges(pooled[several], *edges, self.tags)
        return tokens.merged(firsts), pooled

    def _token_firsts(
        self, tokens: Tokens, logits: np.ndarray, characters: Characters
    ) -> np.ndarray:
        begins = tokens.boundaries >= SUBWORD
        if self._ties_letters:
            inner = np.flatnonzero(tokens.boundaries == SUBWORD)
            inner = inner[_joins_letters(characters, tokens.starts[inner])]
            before, after = (np.exp(log_softmax(logits[rows])) for rows in (inner - 1, inner))
            begins[inner] = _chance_of_an_edge(before, after, self.tags) > _SURE_OF_AN_EDGE
        return np.flatnonzero(begins)

    def _word_firsts(self, text: Preprocessed, tokens: Tokens, logits: np.ndarray) -> np.ndarray:
        """Where words begin. One splits at a joint if joining would hide a name: "anti-|Trump"."""
        begins = tokens.boundaries == WORD
        joints = np.flatnonzero(tokens.boundaries == JOINT)
        if not len(joints):
            return np.flatnonzero(begins)
        if "entities" in text.cleaning:
            parted = self._parted_joints(text, tokens, logits, joints)
            begins[parted - 1] = begins[parted] = True

        parts = np.flatnonzero(begins | (tokens.boundaries == JOINT))
        in_compound = ~begins[parts]
        in_compound[:-1] |= ~begins[parts[1:]]
        candidates = np.flatnonzero(in_compound)
        named = candidates[self._is_entity(logits[parts[candidates]])]
        _, first_of_word = np.unique(np.cumsum(begins[parts])[named], return_index=True)
        begins[parts[named[first_of_word]]] = True
        return np.flatnonzero(begins)

    def _parted_joints(
        self, text: Preprocessed, tokens: Tokens, logits: np.ndarray, joints: np.ndarray
    ) -> np.ndarray:
        """Those after a name and punctuation outside it, where the model is sure what follows."""
        tags, joiners = self.tags, joints - 1
        stands_alone = tokens.starts[joints] - tokens.starts[joiners] == 1
        stands_alone &= tokens.boundaries[joiners] == SUBWORD
        parts = np.flatnonzero(tokens.boundaries >= JOINT)
        names = parts[np.searchsorted(parts, joints) - 1]
        is_initial = tokens.starts[joiners] - tokens.starts[names] == 1
        before = logits[names].argmax(axis=1)
        is_outside = np.exp(log_softmax(logits[joiners])) @ ~tags.is_entity > _SURE_OF_AN_EDGE
        ends_name = stands_alone & ~is_initial & tags.is_entity[before] & is_outside

        after = logits[joints].argmax(axis=1)
        is_sure = np.exp(row_max(log_softmax(logits[joints]))) > _SURE_OF_AN_EDGE
        starts_anew = is_sure & (tags.as_first[after] == after)
        is_adjective = tags.is_miscellaneous[before]
        is_adjective &= text.view.characters.is_one_of(tokens.starts[joiners], HYPHENS)
        return joints[ends_name & starts_anew & ~is_adjective]

    def _is_entity(self, logits: np.ndarray) -> np.ndarray:
        return self.tags.is_entity[logits.argmax(axis=1)]


def _joins_letters(characters: Characters, positions: np.ndarray) -> np.ndarray:
    """Korean is left out: its particles are written onto the name."""
    pairs = characters.code_points[np.stack([positions - 1, positions])]
    classes = classes_of(pairs)
    return (((classes == LETTER) | (classes == CAPITAL)) & ~is_hangul(pairs)).all(axis=0)


def _chance_of_an_edge(before: np.ndarray, after: np.ndarray, tags: TagSet) -> np.ndarray:
    """That one of two neighbours is in an entity and the other in none, by their probabilities."""
    first, second = before @ tags.is_entity, after @ tags.is_entity
    return first * (1 - second) + second * (1 - first)


def _with_roles_of_edges(
    pooled: np.ndarray, first: np.ndarray, last: np.ndarray, tags: TagSet
) -> np.ndarray:
    """The pooled type, opened as the unit's first token says and closed as its last one does."""
    same_type = tags.type_of[:, None] == tags.type_of

    def summed(scores: np.ndarray, is_alike: np.ndarray) -> np.ndarray:
        return np.log(np.exp(scores.astype(np.float64)) @ is_alike + 1e-300)

    result = summed(pooled, same_type)
    for logits, role in [(first, tags.continues), (last, tags.stays_open)]:
        scores = log_softmax(logits)
        result += summed(scores, same_type & (role[:, None] == role)) - summed(scores, same_type)
    return log_softmax(result)


def row_max(values: np.ndarray) -> np.ndarray:
    # NumPy reduces short rows one call at a time; by column it is ten times faster.
    return np.asfortranarray(values).max(axis=1, initial=-np.inf)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = np.array(logits, order="F")
    for first in range(0, len(shifted), _BLOCK_ROWS):
        block = shifted[first : first + _BLOCK_ROWS]
        block -= row_max(block)[:, None]
        block -= np.log(np.exp(block).sum(axis=1, keepdims=True))
    return shifted
