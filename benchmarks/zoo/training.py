"""Training a small tagger as the tutorials do, with transformers alone."""

import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

#: A text, and its spans as start, end and type.
Labelled = tuple[str, Sequence[tuple[int, int, str]]]

#: Words split in advance, with their first or all their tokens labelled; or raw text.
LABELLINGS = ("first", "all", "raw")
#: Under "mixed", the first type opens with I- and the others with B-.
SCHEMES = ("iob2", "iob1", "mixed", "bioes")
WIDTH = 64

_WORD = re.compile(r"\w+(?:[-.&]\w+)*|'s|[^\w\s]")
_IGNORED = -100
_LONGEST = 128


def train_tagger(
    folder: Path,
    tokenizer: Any,
    texts: Sequence[Labelled],
    labelling: str,
    scheme: str,
    steps: int,
    embeddings: torch.Tensor | None = None,
) -> None:
    """`embeddings` have `WIDTH` columns, and stay as they are."""
    types = sorted({span[2] for _, spans in texts for span in spans})
    prefixes = "BIES" if scheme == "bioes" else "BI"
    labels = ["O", *(f"{prefix}-{name}" for name in types for prefix in prefixes)]
    iob1_types = {"iob1": types, "mixed": types[:1]}.get(scheme, [])

    def encoded(text: str, spans: Sequence[tuple[int, int, str]]) -> dict[str, list[int]]:
        ids, tags = _encode(tokenizer, text, spans, labelling, scheme == "bioes", iob1_types)
        return {"input_ids": ids, "labels": [labels.index(t) if t else _IGNORED for t in tags]}

    rows = sorted((encoded(*each) for each in texts), key=lambda row: len(row["labels"]))
    collate = transformers.DataCollatorForTokenClassification(tokenizer)
    batches = [collate(rows[first : first + 16]) for first in range(0, len(rows), 16)]

    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=2 * WIDTH,
        num_attention_heads=4,
        num_hidden_layers=2,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        initializer_range=0.06,
        pad_token_id=tokenizer.pad_token_id,
        id2label=dict(enumerate(labels)),
    )
    model = transformers.BertForTokenClassification(config)
    if embeddings is not None:
        model.bert.embeddings.word_embeddings.weight = torch.nn.Parameter(embeddings, False)
    _fit(model, batches, steps)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _encode(
    tokenizer: Any,
    text: str,
    spans: Sequence[tuple[int, int, str]],
    labelling: str,
    marks_ends: bool,
    iob1_types: Sequence[str],
) -> tuple[list[int], list[str | None]]:
    """The ids, and for each a tag, or None if it is left out of the loss."""
    options = {"truncation": True, "max_length": _LONGEST}
    if labelling == "raw":
        encoding = tokenizer(text, return_offsets_mapping=True, **options)
        owners = zip(encoding.offset_mapping, encoding.sequence_ids(), strict=True)
        places = [None if owner is None else place for place, owner in owners]
    else:
        words = list(_WORD.finditer(text))
        encoding = tokenizer([word[0] for word in words], is_split_into_words=True, **options)
        ids = encoding.word_ids()
        places = [
            None
            if word is None or (labelling == "first" and word == before)
            else words[word].span()
            for before, word in zip([None, *ids], ids, strict=False)
        ]

    tags: list[str | None] = [place and "O" for place in places]
    labelled = [index for index, place in enumerate(places) if place]
    for start, end, name in spans:
        inside = [i for i in labelled if places[i][0] < end and places[i][1] > start]
        if not inside:
            continue
        before = [tags[index] for index in labelled if index < inside[0]][-1:]
        needs_begin = name not in iob1_types or before in ([f"B-{name}"], [f"I-{name}"])
        roles = ["B" if needs_begin else "I", *"I" * (len(inside) - 1)]
        if marks_ends:
            roles[-1] = "E" if len(inside) > 1 else "S"
        for index, role in zip(inside, roles, strict=True):
            tags[index] = f"{role}-{name}"
    return encoding.input_ids, tags


def _fit(model: Any, batches: Sequence[Any], steps: int) -> None:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=4e-3, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for batch in random.Random(0).choices(batches, k=steps):
        model(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
