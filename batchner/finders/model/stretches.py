"""Windows thinned to the stretches around some words, for the full model to read."""

from dataclasses import dataclass

import numpy as np

from batchner.finders.model.workload import Workload
from batchner.model.batches import Batch, frame, pack
from batchner.ragged import mask_of, offsets_of, ranges, run_ends
from batchner.text.tokens import Tokenizer
from batchner.text.windows import Windows

# Beside shorter stretches, the other names cost a fifth more tokens and gain no agreement.
_LEAST_CONTEXT_WITH_NAMES = 8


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


def stretches_for(question: Question, work: Workload, tokenizer: Tokenizer) -> Stretches:
    """The windows that hold a token that is asked about, thinned to its context.

    A stretch cut out and read alone often gets other tags than it has in its window. So a thinned
    window keeps each token's position and, unless the stretches are short, its other names.
    """
    windows = _owners(work.text.windows, work.wanted[question.is_asked])
    lengths = windows.ends - windows.starts
    prefix, suffix = tokenizer.prefix, tokenizer.suffix
    ids, offsets = frame(work.text.tokens.ids, windows.starts, lengths, prefix, suffix)
    owned, counts = owned_tokens(work, windows)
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
    is_kept = spread_over_runs(is_kept, np.flatnonzero(begins))

    savings = np.add.reduceat(~is_kept, offsets[:-1], dtype=np.int64)
    allowances = np.add.reduceat(question.allowances[owned], offsets_of(counts)[:-1])
    in_whole_window = np.repeat(savings <= allowances, np.diff(offsets))
    kept = np.flatnonzero(is_kept | in_whole_window)

    # Near the edge of a stretch, the full model sees less than the draft did.
    is_answered = (in_whole_window | (distances <= context // 2))[places]
    edges, wanted = (np.searchsorted(kept, each) for each in (offsets, places[is_answered]))
    batch, rows = _packed(ids[kept], positions[kept], edges, wanted)
    return Stretches(batch, owned[is_answered], rows)


def owned_tokens(work: Workload, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """Those of `work.tokens` that the windows answer for, and how many each has."""
    firsts = np.searchsorted(work.wanted, windows.own_starts)
    counts = np.searchsorted(work.wanted, windows.own_ends) - firsts
    return ranges(firsts, counts), counts


def spread_over_runs(mask: np.ndarray, firsts: np.ndarray) -> np.ndarray:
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
