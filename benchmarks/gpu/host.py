"""Whether the host can feed a card: a whole job with a GPU's settings, and a card that sleeps.

Needs no GPU: `python -m benchmarks.gpu.host CORPUS --rates 3e6 inf`.
"""

import argparse
import math
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from batchner.finders.model.tagger import Tagger
from batchner.model.batches import Batch
from batchner.model.graphs import fill
from batchner.model.hardware import GPU_STREAMS, Hardware
from batchner.model.runner import Runner
from batchner.options import DEFAULT_MODEL
from benchmarks.annotate.corpora import make_texts, read_sentences, write_parquet
from benchmarks.annotate.measure import rate_of, run_batchner
from benchmarks.annotate.overheads import ready_forward
from benchmarks.gpu.bench import KINDS, Bench

_H100 = Hardware("cuda:0", "fp16", 33_792, GPU_STREAMS, 1)
_TARGET_RATE = 3e6


class SleepingCard:
    """A `Forward` that takes batches in turn. It logs how long it waited and worked for each."""

    def __init__(self, labels: int, rate: float, log: str) -> None:
        self._logits_of, self._rate = ready_forward(labels), rate
        self._log = Path(log).open("w", buffering=1)  # noqa: SIM115 (the process ends with the job)
        self._queueing, self._free_at = threading.Lock(), 0.0

    def __call__(self, batch: Batch) -> np.ndarray:
        fill(np.empty((4, _H100.budget), np.int32), batch)
        with self._queueing:
            now, working = time.perf_counter(), len(batch.ids) / self._rate
            waiting = max(now - self._free_at, 0) if self._free_at else 0
            done_at = self._free_at = max(now, self._free_at) + working
            print(waiting, working, file=self._log)
        time.sleep(max(done_at - time.perf_counter(), 0))
        return self._logits_of(batch)


def use_sleeping_card(rate: float, log: str) -> None:
    """The model loads on the CPU, and from then on all takes it for a GPU's."""
    load = Tagger.__init__

    def load_and_replace(tagger: Tagger, *arguments: Any) -> None:
        load(tagger, *arguments)
        runner = Runner(SleepingCard(len(tagger.tags.labels), rate, log), _H100)
        object.__setattr__(tagger.network, "runner", runner)
        tagger.options = replace(tagger.options, device=str(_H100.device))

    Tagger.__init__ = load_and_replace


def feed(corpus: Path, model: str, rate: float) -> dict[str, Any]:
    """At an infinite rate, that is the speed of the host alone."""
    log = corpus.with_suffix(".log")
    before = f"import benchmarks.gpu.host as h; h.use_sleeping_card(float('{rate}'), {str(log)!r})"
    summary = run_batchner(corpus, "--model", model, "--device", "cpu", before=before)
    figures: dict[str, Any] = {"tokens_per_second": round(rate_of(summary).tokens)}
    if rate < math.inf:
        waiting, working = np.loadtxt(log, ndmin=2).T
        figures["batches"] = len(waiting)
        figures["times_the_queue_drained"] = int(np.count_nonzero(waiting))
        figures["card_idle_share"] = round(float(waiting.sum() / (waiting + working).sum()), 4)
    return figures


def host(bench: Bench) -> None:
    for name, rate in [("a card that sleeps at 3M tokens/s", _TARGET_RATE), ("alone", math.inf)]:
        for kind in KINDS:
            bench.record(f"{kind}, {name}", **feed(bench.corpus(kind), bench.model, rate))


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure whether this host can feed a GPU.")
    parser.add_argument("corpus", help="any input of batchner annotate")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--tokens", type=float, default=24e6)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--rates", nargs="+", type=float, default=[_TARGET_RATE, math.inf])
    arguments = parser.parse_args()
    sentences = read_sentences(arguments.corpus)
    with tempfile.TemporaryDirectory() as work:
        for kind in arguments.kinds:
            texts = make_texts(sentences, kind, arguments.tokens)
            corpus = write_parquet(texts, Path(work, f"{kind}.parquet"))
            for rate in arguments.rates:
                print(f"{kind} at {rate:,.0f}:", feed(corpus, arguments.model, rate), flush=True)


if __name__ == "__main__":
    main()
