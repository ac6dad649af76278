"""The examples that score a model: keeping them apart, and scoring it between epochs."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from batchner.decode.decoder import Decoder
from batchner.decode.pooling import Pooling
from batchner.errors import UsageError
from batchner.finders.model.network import Workload
from batchner.learn.flat_examples import FlatExamples
from batchner.learn.gold.examples import Example, Notes
from batchner.learn.scores import has_enough_documents, score
from batchner.learn.targets import Record
from batchner.model.forward import logits_during_training
from batchner.model.hardware import Hardware
from batchner.tags import TagSet
from batchner.text.tokens import Tokenizer

_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 2000


def hold_out(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Training and held-out examples. The choice does not depend on the order of rows."""
    wanted = min(_HELD_OUT_SHARE * len(examples), _MOST_HELD_OUT)
    total, taken = _type_counts(examples), Counter[str]()
    texts: set[str] = set()
    rows = 0
    for group in _groups(examples, seed):
        counts = _type_counts(group)
        # Every type keeps at least half of its entities for training.
        is_spare = all(2 * (taken[name] + count) <= total[name] for name, count in counts.items())
        if is_spare and (rows < wanted or (counts and not taken)):
            texts.update(map(_text_key, group))
            taken += counts
            rows += len(group)
    if not taken:
        raise UsageError(
            f"The {len(examples):,} examples are too few to hold any entity out for scoring. "
            "Label more, with each type in several texts, or give a --dev file."
        )
    training = [example for example in examples if _text_key(example) not in texts]
    return training, [example for example in examples if _text_key(example) in texts]


def without_held_out(
    examples: Sequence[Example], held_out: Sequence[Example], notes: Notes
) -> list[Example]:
    texts = set(map(_text_key, held_out))
    training = []
    for example in examples:
        if _text_key(example) in texts:
            notes.add("Texts that are in --dev too, left out of training", example.place)
        else:
            training.append(example)
    if not any(example.spans for example in training):
        raise UsageError(
            "Every labelled text is in --dev too, so its scores would mean nothing. "
            "Give other examples, or leave --dev out to have some held out."
        )
    return training


def _groups(examples: Sequence[Example], seed: int) -> list[list[Example]]:
    """Documents, or else copies of one text, in random order."""
    by_document = has_enough_documents(examples)
    groups = defaultdict(list)
    for example in examples:
        groups[(by_document and example.document) or _text_key(example)].append(example)

    def rank(group: list[Example]) -> bytes:
        return hashlib.sha256(repr((seed, sorted(set(map(_text_key, group))))).encode()).digest()

    return sorted(groups.values(), key=rank)


def _text_key(example: Example) -> str:
    return "".join(example.text.split()).casefold()


def _type_counts(examples: Sequence[Example]) -> Counter[str]:
    return Counter(span.label for example in examples for span in example.spans)


class HeldOutF1:
    """A `score` for `fit`."""

    def __init__(
        self,
        examples: Sequence[Example],
        tokenizer: Tokenizer,
        labels: Sequence[str],
        record: Record,
        hardware: Hardware,
    ) -> None:
        self._flat, self._hardware = FlatExamples.of(examples), hardware
        given = self._flat.given_words()
        text = record.preprocessor(tokenizer)(self._flat.characters, given)
        decoder = Decoder(Pooling(TagSet(labels, record.scheme), record.aggregation))
        self._decoder = decoder.for_whole_words() if given else decoder
        self._work = Workload.serving(text, [self._decoder], tokenizer)

    def __call__(self, model: Any) -> float:
        work = self._work
        logits = logits_during_training(model, work.batch, self._hardware)
        spans, _ = self._decoder(work.text, work.tokens, logits[work.rows])
        return score(self._flat.examples, self._flat.spans_by_example(spans))[0].f1
