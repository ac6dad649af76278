"""batchner's variants and its peers, each as a function that takes a turn on some texts."""

import importlib.util
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.annotate.corpora import write_parquet
from benchmarks.annotate.measure import flags_of, run_batchner
from benchmarks.annotate.peers import Entities, Peer, pipeline_peer, torch_loop_peer
from benchmarks.annotate.setup import Setup

_CALIBRATION_SENTENCES = 100


@dataclass(frozen=True)
class Turn:
    seconds: float
    #: Those that a model computed, without padding.
    tokens: int
    #: None from a peer that stops before decoding.
    entities: Entities | None


@dataclass(frozen=True)
class Contender:
    take_turn: Callable[[list[str]], Turn]
    precision: str
    #: Its rough share of the machine's limit, by which turns can be made about equally long.
    pace: float


def contenders(setup: Setup) -> dict[str, Contender]:
    """batchner's default comes first. The peers are loaded and warm."""
    found = {
        name: Contender(partial(_batchner_turn, setup, options), options["precision"], 0.8)
        for name, options in setup.variants().items()
    }
    for name, precision, pace, make in _peers(setup):
        if setup.wants(name):
            found[name] = Contender(make(), precision, pace)
            found[name].take_turn(setup.sentences[-20:])
    return found


def _batchner_turn(setup: Setup, options: dict[str, str], texts: list[str]) -> Turn:
    """From file to file, after start-up."""
    corpus = write_parquet(texts, setup.work / "turn.parquet")
    summary = run_batchner(corpus, *flags_of(options), read=True)
    seconds = summary["seconds"] - summary["startup_seconds"]
    return Turn(seconds, summary["tokens"], summary["found"])


def _peers(setup: Setup) -> list[tuple[str, str, float, Callable[[], Callable[..., Turn]]]]:
    def timed(make: Callable[..., Peer], setting: object) -> Callable[[], Callable[..., Turn]]:
        return lambda: partial(_peer_turn, make(setup.model, setup.hardware(), setting))

    if setup.on_gpu:
        return [
            ("pipeline, defaults", "auto", 0.001, timed(pipeline_peer, None)),
            ("pipeline, tuned, batch 64", "auto", 0.005, timed(pipeline_peer, 64)),
            ("pipeline, tuned, batch 256", "auto", 0.005, timed(pipeline_peer, 256)),
            ("torch loop", "auto", 0.25, timed(torch_loop_peer, False)),
            ("torch loop, compiled", "auto", 0.25, timed(torch_loop_peer, True)),
        ]
    peers = [
        ("pipeline, defaults", "auto", 0.15, timed(pipeline_peer, None)),
        ("pipeline, tuned", "auto", 0.4, timed(pipeline_peer, 8)),
        ("torch loop", "auto", 0.4, timed(torch_loop_peer, False)),
    ]
    if importlib.util.find_spec("openvino"):
        calibration = setup.sentences[-_CALIBRATION_SENTENCES:]
        peers += [
            ("OpenVINO, model only", "auto", 0.8, partial(_openvino, setup, None)),
            ("OpenVINO int8, model only", "int8", 0.8, partial(_openvino, setup, calibration)),
        ]
    return peers


def _peer_turn(peer: Peer, texts: list[str]) -> Turn:
    started = time.perf_counter()
    tokens, entities = peer(texts)
    return Turn(time.perf_counter() - started, tokens, entities)


def _openvino(setup: Setup, calibration: list[str] | None) -> Callable[[list[str]], Turn]:
    from benchmarks.annotate.openvino_loop import openvino_loop

    run = openvino_loop(setup.model, calibration, setup.work)
    return lambda texts: Turn(*run(texts), entities=None)
