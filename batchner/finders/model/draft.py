"""A small model tags everything, and the full model reads the stretches where it is unsure."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from batchner.decode.pooling import log_softmax, row_max
from batchner.finders.model.network import Network, Workload
from batchner.model.batches import Batch, frame, pack
from batchner.progress import OnBatch
from batchner.ragged import mask_of, offsets_of, ranges, run_ends
from batchner.tags import TagSet
from batchner.text.tokens import Tokenizer
from batchner.text.windows import Windows
from batchner.text.words import WORD

if TYPE_CHECKING:
    from batchner.model.runner import Runner

# Where the full model is less sure of a name, it tends to tag each mention differently.
_WORTH_COPYING = 0.9
# Beside shorter stretches, the other names cost a fifth more tokens and gain no agreement.
_LEAST_CONTEXT_WITH_NAMES = 8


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
class DraftFacts:
    """What a draft's checkpoint records under "draft"."""

    #: The fingerprint of the model that it was made for.
    teacher: str
    teacher_name: str
    routing: Routing


@dataclass(frozen=True)
class Question:
    """What a draft wants to know. Each array has an entry for each of a workload's tokens."""

    is_asked: np.ndarray
    is_named: np.ndarray
    #: The tokens to keep on each side of those that are asked about; None for all.
    context: int | None
    #: A window is not thinned unless that saves more tokens than its allowances add up to.
    allowances: np.ndarray


@dataclass(frozen=True)
class Stretches:
    batch: Batch
    #: The workload's tokens that they answer for, and each one's row among the batch's logits.
    answered: np.ndarray
    rows: np.ndarray


#: The full model's logits for the tokens that some stretches answer for.
Answer = Callable[[Stretches], np.ndarray]


@dataclass(frozen=True)
class Cascade:
    draft: "Runner"
    full: Network
    tags: TagSet
    routing: Routing

    @property
    def router(self) -> "Router":
        return Router(self.routing, self.tags, self.full.tokenizer)

    def score(self, work: Workload, on_batch: OnBatch = lambda *_: None) -> np.ndarray:
        """Stands in for `Network.score`."""
        if not len(work.wanted):
            return self.full.score(work)
        drafted = self.drafted(work, lambda tokens, share: on_batch(tokens, share / 2))
        # How much the full model has to read is known only at the end.
        answer = partial(self.answer, on_batch=lambda tokens, _: on_batch(tokens, 0))
        logits = self.router.corrected(work, drafted, answer)
        on_batch(0, 0.5)
        return logits

    def drafted(self, work: Workload, on_batch: OnBatch = lambda *_: None) -> np.ndarray:
        return self.draft.run(work.batch, on_batch).take(work.rows, axis=0)

    def answer(self, stretches: Stretches, on_batch: OnBatch = lambda *_: None) -> np.ndarray:
        return self.full.runner.run(stretches.batch, on_batch).take(stretches.rows, axis=0)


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
        is_open = _spread_over_runs(is_unsure, runs)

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
            is_copied = _spread_over_runs(is_open, runs) & can_be_copied
            logits[is_copied] = logits[originals[is_copied]]
            is_open[is_copied] = False
        ask(is_open)
        return logits

    def _can_be_copied(self, logits: np.ndarray, runs: np.ndarray) -> np.ndarray:
        """Not in a run with a doubtful tag, nor in one that goes on from the word before it."""
        is_doubtful = _confidence(logits) < _WORTH_COPYING
        openings = logits[runs].argmax(axis=1)
        is_doubtful[runs] |= self.tags.as_first[openings] != openings
        return ~_spread_over_runs(is_doubtful, runs)


def _confidence(logits: np.ndarray) -> np.ndarray:
    return np.exp(row_max(log_softmax(logits)))


def _runs(work: Workload, is_marked: np.ndarray) -> np.ndarray:
    """The first token of each run of marked words, which counts as a name, and of each gap."""
    tokens = work.tokens
    in_name = _spread_over_runs(is_marked, np.flatnonzero(tokens.boundaries == WORD))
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


def stretches_for(question: Question, work: Workload, tokenizer: Tokenizer) -> Stretches:
    """The windows that hold a token that is asked about, thinned to its context.

    A stretch cut out and read alone often gets other tags than it has in its window. So a thinned
    window keeps each token's position and, unless the stretches are short, its other names.
    """
    windows = _owners(work.text.windows, work.wanted[question.is_asked])
    lengths = windows.ends - windows.starts
    prefix, suffix = tokenizer.prefix, tokenizer.suffix
    ids, offsets = frame(work.text.tokens.ids, windows.starts, lengths, prefix, suffix)
    owned, counts = work.owned_by(windows)
    places = work.wanted[owned] + np.repeat(offsets[:-1] + len(prefix) - windows.starts, counts)
    positions = ranges(0, np.diff(offsets))

    context = 2 * int(lengths.max()) if question.context is None else question.context
    distances = _distances(places[question.is_asked[owned]], offsets, context)
    is_special = ~mask_of(ranges(offsets[:-1] + len(prefix), lengths), len(ids))
    is_kept = (distances <= context) | is_special
    if context >= _LEAST_CONTEXT_WITH_NAMES:
        is_kept[places[question.is_named[owned]]] = True
    # A word stays or goes whole; so does a margin that another window answers for.
    begins = mask_of(places, len(ids)) | is_special | np.roll(is_special, 1) | (positions == 0)
    is_kept = _spread_over_runs(is_kept, np.flatnonzero(begins))

    savings = np.add.reduceat(~is_kept, offsets[:-1], dtype=np.int64)
    allowances = np.add.reduceat(question.allowances[owned], offsets_of(counts)[:-1])
    in_whole_window = np.repeat(savings <= allowances, np.diff(offsets))
    kept = np.flatnonzero(is_kept | in_whole_window)

    # Near the edge of a stretch, the full model sees less than the draft did.
    is_answered = (in_whole_window | (distances <= context // 2))[places]
    edges, wanted = (np.searchsorted(kept, each) for each in (offsets, places[is_answered]))
    batch, rows = _packed(ids[kept], positions[kept], edges, wanted)
    return Stretches(batch, owned[is_answered], rows)


def _spread_over_runs(mask: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """True all through each run that is true anywhere."""
    return np.repeat(np.logical_or.reduceat(mask, firsts), run_ends(firsts, len(mask)) - firsts)


def _owners(windows: Windows, tokens: np.ndarray) -> Windows:
    before, through = np.searchsorted(tokens, [windows.own_starts, windows.own_ends])
    return windows.picked(np.flatnonzero(before < through))


def _distances(marks: np.ndarray, offsets: np.ndarray, reach: int) -> np.ndarray:
    """From each token to the nearest mark. One in another window is beyond `reach`."""
    window_of = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    spaced = np.arange(offsets[-1]) + window_of * reach
    bounds = np.concatenate([[-reach - 1], spaced[marks], [spaced[-1] + reach + 1]])
    after = np.searchsorted(bounds, spaced)
    return np.minimum(bounds[after] - spaced, spaced - bounds[after - 1])


def _packed(
    ids: np.ndarray, positions: np.ndarray, offsets: np.ndarray, wanted: np.ndarray
) -> tuple[Batch, np.ndarray]:
    """As `pack`, where two windows are the same only if their positions are too."""
    _, examples, keys = np.unique(positions << 32 | ids, return_index=True, return_inverse=True)
    starts, ends = offsets[:-1], offsets[1:]
    keyed, rows = pack(keys, Windows(starts, ends, starts, ends), wanted, [], [])
    tokens = examples[keyed.ids]
    return Batch(ids[tokens], keyed.offsets, keyed.wanted, positions[tokens]), rows
