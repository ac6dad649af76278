"""One text through a model, with the subwords that it was read as."""

import numpy as np
import pyarrow as pa

from batchner.annotator.annotator import Annotator
from batchner.report.documents import Text
from batchner.text.characters import Characters


def try_text(annotator: Annotator, text: str, words: bool) -> Text:
    entities = annotator.annotate([text])[0].values
    tagged = _with_subwords(annotator, text) if words else None
    return Text("text", text, entities, tagged)


def _with_subwords(annotator: Annotator, text: str) -> pa.StructArray:
    """The tagged words, each with its `subwords` and what the model makes of each one alone."""
    words = annotator.words([text])[0].values
    tokens, spellings = annotator.models[0].subwords(Characters.of(pa.array([text])))
    labels = pa.array(tokens.label_names).take(tokens.labels)
    subwords = pa.StructArray.from_arrays(
        [spellings, labels, tokens.scores], ["text", "label", "score"]
    )
    firsts = np.searchsorted(tokens.starts, words.field("start").to_numpy())
    offsets = np.append(firsts, len(tokens))
    lists = pa.LargeListArray.from_arrays(offsets, subwords)
    return pa.StructArray.from_arrays([*words.flatten(), lists], [*words.type.names, "subwords"])
