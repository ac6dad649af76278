"""Finding out how to run and read a checkpoint. A tagger needs torch and transformers only here."""

from batchner.finders.model.network import Facts, Network
from batchner.finders.model.probe import RAW_WINDOW, sample_batch, settle_defaults
from batchner.model.checkpoint import (
    Checkpoint,
    load_checkpoint,
    load_stock_tokenizer,
    loading,
    longest_window,
)
from batchner.model.engine import build_forward
from batchner.model.hardware import Hardware
from batchner.model.int8 import calibration_texts
from batchner.model.runner import Runner
from batchner.options import Options


def prepare(
    options: Options, hardware: Hardware, checkpoint: Checkpoint | None, known: Facts | None
) -> Network:
    """The `checkpoint` is read unless it is given. What is `known` is not probed for again."""
    if checkpoint is None:
        checkpoint = load_checkpoint(options.models[0], options.revision, options.labels)
    hardware = hardware.suited_to(checkpoint.config)
    # First, because building the forward pass may round the weights.
    fingerprint = checkpoint.fingerprint()

    sample = sample_batch(checkpoint, calibration_texts() if hardware.precision == "int8" else [])
    # The default window is settled only once the model runs, and is seldom above this.
    checked_window = options.window or checkpoint.window(RAW_WINDOW)
    proven = known.engine if known else None
    forward, engine = build_forward(checkpoint, hardware, sample, checked_window, proven)
    runner = Runner(forward, hardware)
    facts = Facts(
        fingerprint=fingerprint,
        labels=checkpoint.labels,
        word_rule=checkpoint.word_rule,
        longest_window=longest_window(checkpoint.config),
        defaults=known.defaults if known else settle_defaults(checkpoint, runner),
        engine=engine,
        unknown_id=checkpoint.tokenizer.unknown_id,
        draft=checkpoint.recorded.get("draft"),
    )
    graph = getattr(forward.guarded, "graph", None)
    return Network(facts, checkpoint.folder, checkpoint.tokenizer, hardware, runner, graph)


def tokenizer_as_text(network: Network) -> str:
    """As transformers sets it up, which is not always what the checkpoint's files say."""
    with loading(str(network.folder)):
        return str(load_stock_tokenizer(network.folder).backend_tokenizer.to_str())
