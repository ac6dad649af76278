"""Which words a draft asks the full model about, and what it does with the answers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from batchner.decode.pooling import log_softmax, row_max
from batchner.finders.model.stretches import Question, Stretches, spread_over_runs, stretches_for
from batchner.finders.model.workload import Workload
from batchner.ragged import mask_of, ranges, run_ends
from batchner.tags import TagSet
from batchner.text.tokens import Tokenizer
from batchner.text.words import WORD

#: The full model's logits for the tokens that some stretches answer for.
Answer = Callable[[Stretches], np.ndarray]

# Where the full model is less sure of a name, it tends to tag each mention differently.
_WORTH_COPYING = 0.9


@dataclass(frozen=True)
class Routing:
    #: A word is unsure if the draft gives no label more than this probability.
    threshold: float
    #: The tokens on each side of an unsure name that go with it; None for its whole window.
    context: int | None
    #: Whether an unsure name is asked about once in a text, and its repeats copy the answer.
    copies: bool = False
    #: A window goes whole if that costs no more tokens than this for each error expected in it.
    tokens_per_error: int = 0


@dataclass(frozen=True)
class Router:
    routing: Routing
    tags: TagSet
    tokenizer: Tokenizer

    def corrected(self, work: Workload, drafted: np.ndarray, answer: Answer) -> np.ndarray:
        """The draft's logits, with the full model's in their place where the draft is unsure."""
        routing, logits = self.routing, drafted.copy()
        confidence = _confidence(drafted)
        is_unsure = confidence <= routing.threshold
        is_named = self.tags.is_entity[drafted.argmax(axis=1)]
        allowance = routing.tokens_per_error * (1 - confidence) * is_unsure
        # Half a name from each model would often be two entities, so a name is asked about whole.
        runs = _runs(work, is_named | is_unsure)
        is_open = spread_over_runs(is_unsure, runs)

        def ask(is_asked: np.ndarray) -> None:
            if is_asked.any():
                question = Question(is_asked, is_named, routing.context, allowance * is_asked)
                stretches = stretches_for(question, work, self.tokenizer)
                logits[stretches.answered] = answer(stretches)
                is_open[stretches.answered] = False

        if routing.copies:
            originals = _originals(work, runs, is_open)
            ask(is_open & (originals == np.arange(len(originals))))
            can_be_copied = self._can_be_copied(logits, runs)[originals]
            is_copied = spread_over_runs(is_open, runs) & can_be_copied
            logits[is_copied] = logits[originals[is_copied]]
            is_open[is_copied] = False
        ask(is_open)
        return logits

    def _can_be_copied(self, logits: np.ndarray, runs: np.ndarray) -> np.ndarray:
        """Not in a run with a doubtful tag, nor in one that goes on from the word before it."""
        is_doubtful = _confidence(logits) < _WORTH_COPYING
        openings = logits[runs].argmax(axis=1)
        is_doubtful[runs] |= self.tags.as_first[openings] != openings
        return ~spread_over_runs(is_doubtful, runs)


def _confidence(logits: np.ndarray) -> np.ndarray:
    return np.exp(row_max(log_softmax(logits)))


def _runs(work: Workload, is_marked: np.ndarray) -> np.ndarray:
    """The first token of each run of marked words, which counts as a name, and of each gap."""
    tokens = work.tokens
    in_name = spread_over_runs(is_marked, np.flatnonzero(tokens.boundaries == WORD))
    opens_text = mask_of(tokens.text_offsets, len(tokens))
    return np.flatnonzero(opens_text | (in_name != np.roll(in_name, 1)))


def _originals(work: Workload, runs: np.ndarray, is_unsure: np.ndarray) -> np.ndarray:
    """For each token of an unsure name, its like in the text's first unsure name so spelt.

    Any other token is its own original.
    """
    tokens = work.tokens
    firsts, ends = runs[is_unsure[runs]], run_ends(runs, len(tokens))[is_unsure[runs]]
    lengths = ends - firsts
    names = work.text.view.characters.slices(tokens.starts[firsts], tokens.ends[ends - 1])
    spellings = names.dictionary_encode().indices.to_numpy()
    texts = np.searchsorted(tokens.text_offsets, firsts, "right")
    keys = np.column_stack([texts, spellings, lengths])
    _, earliest, group_of = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    originals = np.arange(len(tokens))
    originals[ranges(firsts, lengths)] = ranges(firsts[earliest[group_of]], lengths)
    return originals
