"""From word scores to tagged words and entities, as Arrow lists."""

import numpy as np

from batchner.decode.pooling import pool
from batchner.decode.viterbi import viterbi
from batchner.options import Options
from batchner.ragged import mask_of, run_ends
from batchner.tags import TagSet
from batchner.text.spans import Spans
from batchner.text.tokens import Tokens


def split_words(words: Spans, begins_word: np.ndarray, tags: TagSet) -> Spans:
    """Cut at the characters that begin a word: in Chinese or Thai, a token may cover several."""
    starts = np.flatnonzero(begins_word | mask_of(words.starts, len(begins_word)))
    whole = np.searchsorted(words.starts, starts, "right") - 1
    ends = np.minimum(words.ends[whole], np.append(starts, words.ends[-1:])[1:])
    labels = words.labels[whole]
    labels = np.where(starts > words.starts[whole], tags.as_not_first[labels], labels)
    labels = np.where(ends < words.ends[whole], tags.as_not_last[labels], labels)
    return Spans(starts, ends, labels, words.scores[whole], words.label_names)


def decode(
    tokens: Tokens, logits: np.ndarray, tags: TagSet, options: Options
) -> tuple[Spans, Spans]:
    """The tagged words, and the entities that pass the filters."""
    words, scores = pool(tokens, logits, options.aggregation, tags)
    starts_text = mask_of(words.text_offsets, len(words))
    if options.decode == "viterbi":
        path = viterbi(scores, starts_text, tags)
    else:
        path = scores.argmax(axis=1)
    probabilities = np.exp(scores[np.arange(len(path)), path])

    firsts = np.flatnonzero(tags.span_starts(path, starts_text))
    ends = run_ends(firsts, len(path))
    means = (np.add.reduceat(probabilities, firsts) / (ends - firsts)).astype(np.float32)
    wanted_types = [tags.types.index(name) for name in options.types or tags.types]
    kept = np.isin(tags.type_of, wanted_types)[path[firsts]] & (means >= options.min_score)
    firsts, lasts = firsts[kept], ends[kept] - 1
    entities = Spans(
        words.starts[firsts], words.ends[lasts], tags.type_of[path[firsts]], means[kept], tags.types
    )
    return Spans(words.starts, words.ends, path, probabilities, tags.labels), entities
