"""What each routing of one draft sends to the full model, and how well it agrees.

    python -m benchmarks.draft_curve CORPUS --draft DIR

CORPUS should be text that the draft has not seen. The full model runs in int8, and agreement is
with its default precision. Tokens are counted, not timed: benchmarks.annotate gives the speed.
"""

import argparse
from dataclasses import astuple, replace

from batchner.corpus.records import ReadOptions
from batchner.finders.model.tagger import Tagger
from batchner.learn.distill import ROUTINGS, HeldBack
from batchner.learn.sample import sample_documents
from batchner.options import DEFAULT_MODEL, Options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--draft", required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--tokens", type=int, default=40_000)
    arguments = parser.parse_args()

    full = Tagger(Options(arguments.model, device="cpu", precision="int8"))
    cascade = full.cascade(arguments.draft)
    documents = sample_documents([arguments.corpus], ReadOptions(), arguments.tokens, 0)
    held_back = HeldBack(documents, full.exact_twin())
    drafted = cascade.drafted(held_back.work)

    print("| threshold | context | copies | tokens per error | tokens sent | agreement |")
    print("|---|---|---|---|---|---|")
    for routing in ROUTINGS:
        outcome = held_back.trial(replace(cascade, routing=routing), drafted)
        cells = " | ".join(map(str, astuple(routing)))
        print(f"| {cells} | {outcome.share:.1%} | {outcome.agreement:.1%} |", flush=True)


if __name__ == "__main__":
    main()
