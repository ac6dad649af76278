"""Speed on sentences and on long documents, with every contender taking turns."""

import importlib.util
import statistics
import time
from collections.abc import Callable
from dataclasses import astuple
from functools import partial

import transformers

from benchmarks.annotate.corpora import BYTES_PER_TOKEN, make_texts, write_parquet
from benchmarks.annotate.measure import Rate, rate_of, run_batchner
from benchmarks.annotate.peers import Peer, pipeline_peer, torch_loop_peer
from benchmarks.annotate.setup import Setup

TimedPeer = Callable[[list[str]], tuple[int, float]]


def speed(setup: Setup) -> None:
    peers = _peers(setup)
    for kind in ("sentences", "documents"):
        contenders: dict[str, Callable[[], Rate]] = {}
        for name, (precision, options) in setup.variants().items():
            tokens = 0.8 * setup.seconds * setup.limit(precision)
            if "draft" in name:
                # A draft's speed depends on the text, so it gets none that is spliced.
                tokens = min(2 * tokens, sum(map(len, setup.sentences)) / BYTES_PER_TOKEN)
            texts = make_texts(setup.sentences, kind, tokens)
            corpus = write_parquet(texts, setup.work / f"{kind}-{len(contenders)}.parquet")
            contenders[name] = partial(lambda *call: rate_of(run_batchner(*call)), corpus, *options)
        for name, (peer, share_of_limit) in peers.items():
            texts = make_texts(
                setup.sentences, kind, setup.seconds * setup.limit() * share_of_limit
            )
            peer(texts[: max(len(texts) // 8, 1)])
            contenders[name] = partial(_rate_of_peer, peer, texts, setup, name)

        rounds = [_round(contenders, setup) for _ in range(setup.rounds)]
        print(f"\n| {kind} | tokens/s | of the limit | source tokens/s | documents/s | relative |")
        print("|---|---|---|---|---|---|")
        for name in contenders:
            columns = zip(*(each[name] for each in rounds), strict=True)
            tokens, source, documents, of_limit, relative = map(statistics.median, columns)
            # Most of a draft's tokens cost far less than the limit assumes.
            share = "" if "draft" in name else f"{of_limit:.0%}"
            cells = f"{tokens:,.0f} | {share} | {source:,.0f} | {documents:,.1f} | {relative:.3f}"
            print(f"| {name} | {cells} |", flush=True)


def _round(contenders: dict[str, Callable[[], Rate]], setup: Setup) -> dict[str, tuple[float, ...]]:
    """Ratios are taken within a round, and the limit just before each turn: machines drift."""
    rows, own = {}, None
    for name, run in contenders.items():
        precision = "int8" if "int8" in name else "fp8" if "fp8" in name else "auto"
        limit, rate = setup.measure_limit(precision), run()
        own = own or rate
        rows[name] = (*astuple(rate), rate.tokens / limit, rate.source_tokens / own.source_tokens)
    return rows


def _peers(setup: Setup) -> dict[str, tuple[TimedPeer, float]]:
    """Each with a rough share of the limit, so that its turn is about as long as the others'."""
    model, hardware = setup.model, setup.hardware()
    makers: dict[str, tuple[Callable[[], TimedPeer], float]] = {}

    def add(name: str, share: float, make: Callable[..., Peer], *arguments: object) -> None:
        makers[name] = (lambda: partial(_timed, make(model, hardware, *arguments)), share)

    if setup.on_gpu:
        add("pipeline, defaults", 0.001, pipeline_peer, None)
        for batch_size in (64, 256):
            add(f"pipeline, tuned, batch {batch_size}", 0.005, pipeline_peer, batch_size)
        add("torch loop", 0.25, torch_loop_peer, False)
        add("torch loop, compiled", 0.25, torch_loop_peer, True)
    else:
        add("pipeline, defaults", 0.15, pipeline_peer, None)
        add("pipeline, tuned", 0.4, pipeline_peer, 8)
        add("torch loop", 0.4, torch_loop_peer, False)
        if importlib.util.find_spec("openvino"):
            from benchmarks.annotate.openvino_loop import openvino_loop

            sample = setup.sentences[-300:]
            makers["OpenVINO, model only"] = partial(openvino_loop, model, None, setup.work), 0.8
            makers["OpenVINO int8, model only"] = (
                partial(openvino_loop, model, sample, setup.work),
                1.6,
            )
    return {name: (make(), share) for name, (make, share) in makers.items() if setup.wants(name)}


def _timed(peer: Peer, texts: list[str]) -> tuple[int, float]:
    started = time.perf_counter()
    return peer(texts), time.perf_counter() - started


def _rate_of_peer(peer: TimedPeer, texts: list[str], setup: Setup, name: str) -> Rate:
    tokens, seconds = peer(texts)
    tokenizer = transformers.AutoTokenizer.from_pretrained(setup.model)
    # The default pipeline gets no credit for the text that it drops.
    cut = {"truncation": True, "max_length": 510} if name == "pipeline, defaults" else {}
    source = sum(
        map(len, tokenizer(texts, add_special_tokens=False, verbose=False, **cut).input_ids)
    )
    return Rate(tokens / seconds, source / seconds, len(texts) / seconds)
