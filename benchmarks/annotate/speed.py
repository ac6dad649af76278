"""Speed on the corpus's own documents with their F1, and on texts cut from it to any size."""

import statistics

import numpy as np
import transformers

from benchmarks.annotate.accuracy import gold_f1, spans_of
from benchmarks.annotate.contenders import Turn, contenders
from benchmarks.annotate.corpora import BYTES_PER_TOKEN, make_texts
from benchmarks.annotate.setup import Document, Setup


def headline(setup: Setup) -> None:
    """All contenders read the same whole documents, a part in each round."""
    sizes = np.cumsum([len(document.text) for document in setup.documents]) / BYTES_PER_TOKEN
    wanted = 0.8 * setup.seconds * setup.limit() * setup.rounds
    documents = setup.documents[: max(int(np.searchsorted(sizes, wanted)), setup.rounds)]
    parts = [documents[first :: setup.rounds] for first in range(setup.rounds)]
    texts = [[document.text for document in part] for part in parts]
    field = contenders(setup)
    rounds = [{name: each.take_turn(part) for name, each in field.items()} for part in texts]

    # By source tokens, so that the default pipeline gets no credit for the text that it drops.
    rates = {}
    for name in field:
        turns = zip(texts, rounds, strict=True)
        rates[name] = [_source_tokens(setup, name, part) / t[name].seconds for part, t in turns]
    print(f"\n| {len(documents)} documents | source tokens/s | documents/s | relative | F1 |")
    print("|---|---|---|---|---|")
    for name, contender in field.items():
        own = [each[name] for each in rounds]
        peer = f"OpenVINO{' int8' * (contender.precision == 'int8')}, model only"
        peer = peer if peer in field else "batchner"
        relative = statistics.median(np.divide(rates[name], rates[peer]))
        seconds = sum(turn.seconds for turn in own)
        cells = f"{statistics.median(rates[name]):,.0f} | {len(documents) / seconds:,.2f}"
        print(f"| {name} | {cells} | {relative:.3f}x {peer} | {_f1(own, parts)} |", flush=True)


def sentences(setup: Setup) -> None:
    _at_equal_turns(setup, "sentences")


def documents(setup: Setup) -> None:
    _at_equal_turns(setup, "documents")


def _at_equal_turns(setup: Setup, kind: str) -> None:
    """Ratios are taken within a round, and the limit just before each turn: machines drift."""
    field, texts = contenders(setup), {}
    for name, contender in field.items():
        tokens = contender.pace * setup.seconds * setup.limit(contender.precision)
        if "draft" in name:
            # A draft's speed depends on the text, so it gets none that is spliced.
            tokens = min(2 * tokens, sum(map(len, setup.sentences)) / BYTES_PER_TOKEN)
        texts[name] = make_texts(setup.sentences, kind, tokens)

    rows: dict[str, list[tuple[float, ...]]] = {name: [] for name in field}
    for _ in range(setup.rounds):
        own = None
        for name, contender in field.items():
            limit, turn = setup.measure_limit(contender.precision), contender.take_turn(texts[name])
            counts = turn.tokens, _source_tokens(setup, name, texts[name]), len(texts[name])
            tokens, source, count = (each / turn.seconds for each in counts)
            own = own or source
            rows[name].append((tokens, tokens / limit, source, count, source / own))

    print(f"\n| {kind} | tokens/s | of the limit | source tokens/s | documents/s | relative |")
    print("|---|---|---|---|---|---|")
    for name in field:
        tokens, of_limit, source, count, relative = np.median(rows[name], axis=0)
        # Most of a draft's tokens cost far less than the limit assumes.
        share = "" if "draft" in name else f"{of_limit:.0%}"
        cells = f"{tokens:,.0f} | {share} | {source:,.0f} | {count:,.1f} | {relative:.3f}"
        print(f"| {name} | {cells} |", flush=True)


def _source_tokens(setup: Setup, name: str, texts: list[str]) -> int:
    tokenizer = transformers.AutoTokenizer.from_pretrained(setup.model)
    cut = {"truncation": True, "max_length": 510} if name == "pipeline, defaults" else {}
    return sum(map(len, tokenizer(texts, add_special_tokens=False, verbose=False, **cut).input_ids))


def _f1(turns: list[Turn], parts: list[list[Document]]) -> str:
    if turns[0].entities is None:
        return ""
    found = spans_of(row for turn in turns for row in turn.entities or [])
    return gold_f1(found, [document for part in parts for document in part])
