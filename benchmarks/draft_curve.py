"""What each routing of one draft sends to the full model, and how well it agrees, as a plot.

    python -m benchmarks.draft_curve CORPUS --draft DIR -o curve.png

CORPUS should be text that the draft has not seen. The full model runs in int8, and agreement is
with its default precision. Tokens are counted, not timed: benchmarks.annotate gives the speed.
"""

import argparse
from dataclasses import replace

from matplotlib.figure import Figure

from batchner.corpus.records import ReadOptions
from batchner.finders.model.draft import load_cascade
from batchner.finders.model.routing import Routing
from batchner.finders.model.tagger import Tagger
from batchner.learn.distill.sample import sample_documents
from batchner.learn.distill.tuning import HeldBack
from batchner.options import DEFAULT_MODEL, Options

THRESHOLDS = (0.0, 0.7, 0.9, 0.98)
#: The context, and whether repeats of a name copy the answer.
LINES = {
    "4 tokens each way, a name once": (4, True),
    "8 tokens each way, a name once": (8, True),
    "20 tokens each way, every mention": (20, False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--draft", required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--tokens", type=int, default=40_000)
    parser.add_argument("-o", "--output", required=True)
    arguments = parser.parse_args()

    exact = Tagger(Options(arguments.model, device="cpu"))
    full = Tagger(Options(arguments.model, device="cpu", precision="int8"), exact.defaults)
    cascade = load_cascade(full, arguments.draft)
    text = HeldBack(sample_documents([arguments.corpus], ReadOptions(), arguments.tokens, 0), exact)
    drafted = cascade.drafted(text.work)

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, choices in LINES.items():
        points = []
        for threshold in THRESHOLDS:
            router = replace(cascade, routing=Routing(threshold, *choices)).router
            trial = text.trial(router, drafted, cascade.answer)
            points.append((100 * trial.share, 100 * trial.agreement))
            print(f"{name}, {threshold}: {trial.agreement:.1%} for {trial.share:.1%}", flush=True)
        axes.plot(*zip(*points, strict=True), marker="o", markersize=4, label=name)
    axes.set(xlabel="tokens sent to the full model (%)", ylabel="agreement with it (%)")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(arguments.output, dpi=100)


if __name__ == "__main__":
    main()
