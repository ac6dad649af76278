"""Speed against agreement for one draft, at every threshold and context, as a plot.

    python -m benchmarks.draft_curve CORPUS --draft DIR -o curve.svg

CORPUS should be text that the draft has not seen. Speed is that of the models alone, in int8,
relative to the full model in int8; agreement is with the full model at its default precision.
"""

import argparse
import time
from dataclasses import replace

from matplotlib.figure import Figure

from batchner.finders.model.draft import load_cascade
from batchner.finders.model.routing import Routing
from batchner.finders.model.tagger import Tagger
from batchner.learn.distill.tuning import HeldBack
from batchner.options import DEFAULT_MODEL, Options
from benchmarks.annotate.corpora import make_texts, read_sentences

THRESHOLDS = (0.0, 0.6, 0.8, 0.9, 0.975, 0.995)
CONTEXTS = {"12 tokens each way": 12, "20 tokens each way": 20, "whole window": None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--draft", required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--tokens", type=int, default=40_000)
    parser.add_argument("-o", "--output", required=True)
    arguments = parser.parse_args()

    exact = Tagger(Options(arguments.model, device="cpu"))
    full = Tagger(Options(arguments.model, device="cpu", precision="int8"))
    cascade, sentences = load_cascade(full, arguments.draft), read_sentences(arguments.corpus)
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for kind, panel in zip(("sentences", "documents"), panels, strict=True):
        text = HeldBack(make_texts(sentences, kind, arguments.tokens), exact)
        started = time.perf_counter()
        full.runner.run(text.work)
        full_seconds = time.perf_counter() - started
        logits = cascade.run_draft(text.work, lambda *_: None)
        draft_seconds = time.perf_counter() - started - full_seconds
        for name, context in CONTEXTS.items():
            points = []
            for threshold in THRESHOLDS:
                started = time.perf_counter()
                trial = text.trial(replace(cascade, routing=Routing(threshold, context)), logits)
                speed = full_seconds / (draft_seconds + time.perf_counter() - started)
                points.append((100 * trial.agreement, speed))
                print(
                    f"{kind}, {name}, {threshold}: {trial.agreement:.1%} at {speed:.2f}x",
                    flush=True,
                )
            panel.plot(*zip(*points, strict=True), marker="o", markersize=4, label=name)
        panel.set(title=kind, xlabel="agreement with the full model (%)")
        panel.grid(alpha=0.3)
    panels[0].set(ylabel="speed, relative to the full model in int8", ylim=0)
    panels[0].legend(title="sent to the full model")
    figure.savefig(arguments.output, dpi=100)


if __name__ == "__main__":
    main()
