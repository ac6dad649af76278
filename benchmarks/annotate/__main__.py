import argparse
import os
import tempfile
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
import transformers

from batchner.options import DEFAULT_MODEL
from benchmarks.annotate.accuracy import accuracy
from benchmarks.annotate.corpora import read_sentences
from benchmarks.annotate.overheads import host, memory, startup
from benchmarks.annotate.setup import Setup, with_random_weights
from benchmarks.annotate.speed import documents, headline, sentences

SECTIONS = {
    section.__name__: section
    for section in (headline, sentences, documents, accuracy, startup, memory, host)
}
_SHARED = ("corpus", "model", "device", "drafts", "seconds", "rounds", "only")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure batchner annotate beside its peers.")
    add = parser.add_argument
    add("corpus", help="labelled documents, which serve for both speed and F1")
    add("--unlabelled", action="store_true", help="the corpus is any input of batchner annotate")
    add("--model", default=DEFAULT_MODEL)
    add("--random-weights", action="store_true", help="use only the model's config and tokenizer")
    add(
        "--draft",
        dest="drafts",
        action="append",
        default=[],
        metavar="DIR",
        help="a draft made from other text than the corpus; may be repeated",
    )
    add("--device", default="auto")
    add("--seconds", type=float, help="work in each turn (default: 10, or 30 on a GPU)")
    add("--rounds", type=int, default=3, help="turns for each contender; the median is shown")
    add("--sections", nargs="+", choices=SECTIONS, default=["headline"])
    add("--only", default="", metavar="REGEX", help="run only the contenders that match")
    add("--work", type=Path, help="keep the test corpora and converted models in this folder")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    with tempfile.TemporaryDirectory() as temporary:
        work = arguments.work or Path(temporary)
        work.mkdir(parents=True, exist_ok=True)
        setup = Setup(
            is_labelled=not arguments.unlabelled,
            sentences=read_sentences(arguments.corpus),
            work=work,
            **{name: vars(arguments)[name] for name in _SHARED},
        )
        if arguments.random_weights:
            setup.model = with_random_weights(setup.model, setup.sentences, work / "random-model")
        setup.seconds = setup.seconds or (30 if setup.on_gpu else 10)
        card = f", {torch.cuda.get_device_name()}" if setup.on_gpu else ""
        print(
            f"{arguments.model}; {torch.get_num_threads()} cores{card}; "
            f"torch {torch.__version__}, transformers {transformers.__version__}"
        )
        for name in arguments.sections:
            SECTIONS[name](setup)


main()
