"""The examples that score a model: keeping them apart, and scoring it between epochs."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from batchner.decode.decoder import Decoder
from batchner.decode.pooling import Pooling
from batchner.errors import UsageError
from batchner.finders.model.network import Workload
from batchner.learn.flat_examples import FlatExamples
from batchner.learn.gold.examples import Example, Notes, types_of
from batchner.learn.scores import has_enough_documents, score
from batchner.learn.targets import Record
from batchner.model.forward import logits_during_training
from batchner.model.hardware import Hardware
from batchner.tags import TagSet
from batchner.text.tokens import Tokenizer

_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 2000


def split(
    examples: Sequence[Example], dev: Sequence[Example] | None, seed: int, notes: Notes
) -> tuple[list[Example], list[Example]]:
    """Training and held-out examples, each in an order that does not depend on that of the rows."""
    if dev is None:
        training, held_out = hold_out(examples, seed)
    else:
        _compare_types(types_of(examples), types_of(dev), notes)
        training, held_out = without_held_out(examples, dev, notes), list(dev)
    order = attrgetter("text", "spans")
    return sorted(training, key=order), sorted(held_out, key=order)


def _compare_types(types: Sequence[str], dev_types: Sequence[str], notes: Notes) -> None:
    if not set(dev_types) & set(types):
        raise UsageError(
            f"--dev has the types {', '.join(dev_types)}, and the training examples have "
            f"{', '.join(types)}. Label both with the same names."
        )
    for name in sorted(set(dev_types) - set(types)):
        notes.add("Types that only --dev has, which the model cannot learn", name)


def entity_count(examples: Sequence[Example]) -> int:
    return sum(len(example.spans) for example in examples)


def is_bare_name(example: Example) -> bool:
    """Whether all of its letters and digits lie in entities, and those have one type."""
    edges = [0, *(edge for span in example.spans for edge in span[:2]), len(example.text)]
    around = "".join(example.text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
    return len(types_of([example])) == 1 and not any(map(str.isalnum, around))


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
        # A name with nothing around it is too easy to find, and would flatter the model.
        is_spare &= not all(map(is_bare_name, group))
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
