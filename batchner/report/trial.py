"""One text through a model, with the subwords that it was read as."""

import numpy as np
import pyarrow as pa

from batchner.annotator.annotator import Annotator
from batchner.report.documents import Text
from batchner.text.characters import Characters
from batchner.text.spans import Spans


def try_text(annotator: Annotator, text: str, words: bool) -> Text:
    entities = annotator.annotate([text])[0].values
    tagged = _with_subwords(annotator, text) if words else None
    return Text("text", text, entities, tagged)


def _with_subwords(annotator: Annotator, text: str) -> pa.StructArray:
    """The tagged words, each with its `subwords` and what the model makes of each one alone."""
    words = annotator.words([text])[0].values
    characters = Characters.of(pa.array([text]))
    tagger = annotator.models[0].tagger
    work = tagger.prepare(characters)
    logits = tagger.score(work)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True, initial=-np.inf))
    starts, ends = work.text.words.trimmed(work.tokens.starts, work.tokens.ends)
    tokens = Spans(starts, ends, odds.argmax(axis=1), 1 / odds.sum(axis=1), tagger.tags.labels)
    tokens = tokens.picked(starts < ends)
    subwords = pa.StructArray.from_arrays(
        [
            work.text.view.characters.slices(tokens.starts, tokens.ends),
            pa.array(tokens.label_names).take(tokens.labels),
            tokens.scores,
        ],
        ["text", "label", "score"],
    )
    starts = work.text.view.to_stored(tokens).starts
    offsets = np.append(np.searchsorted(starts, words.field("start").to_numpy()), len(starts))
    lists = pa.LargeListArray.from_arrays(offsets, subwords)
    return pa.StructArray.from_arrays([*words.flatten(), lists], [*words.type.names, "subwords"])
