"""Making a checkpoint ready to run. For a tagger, only this step needs torch and transformers."""

import msgspec

from batchner.errors import UsageError
from batchner.finders.model.draft import DraftFacts, Routing
from batchner.finders.model.network import Network
from batchner.finders.model.probe import RAW_WINDOW, sample_batch, settle_defaults
from batchner.model.checkpoint import Checkpoint, load_checkpoint, longest_window
from batchner.model.engine import build_forward
from batchner.model.hardware import choose_hardware
from batchner.model.int8 import calibration_texts
from batchner.model.locate import is_local
from batchner.model.runner import Runner
from batchner.options import ModelDefaults, Options


def load_network(
    options: Options, defaults: ModelDefaults | None, checkpoint: Checkpoint | None
) -> Network:
    """The `defaults` are probed for, and the `checkpoint` is read, unless they are given."""
    hardware = choose_hardware(options.device, options.precision, options.threads)
    if checkpoint is None:
        checkpoint = load_checkpoint(options.models[0], options.revision, options.labels)
    hardware = hardware.suited_to(checkpoint.config)
    # First, because building the forward pass may round the weights.
    fingerprint = checkpoint.fingerprint()

    sample = sample_batch(checkpoint, calibration_texts() if hardware.precision == "int8" else [])
    # The default window is settled only once the model runs, and is seldom above this.
    checked_window = options.window or checkpoint.window(RAW_WINDOW)
    forward, engine = build_forward(checkpoint, hardware, sample, checked_window)
    runner = Runner(forward, hardware)
    return Network(
        folder=checkpoint.folder,
        fingerprint=fingerprint,
        tokenizer=checkpoint.tokenizer,
        labels=checkpoint.labels,
        word_rule=checkpoint.word_rule,
        longest_window=longest_window(checkpoint.config),
        defaults=defaults or settle_defaults(checkpoint, runner),
        hardware=hardware,
        runner=runner,
        engine=engine,
        sample=sample,
    )


def load_draft(folder: str, full: Network) -> tuple[Runner, Routing]:
    """The draft runs on the streams of the full model."""
    remedy = "Make one for this model with batchner distill."
    if not is_local(folder):
        raise UsageError(f"--draft {folder} is not a folder. {remedy}")
    checkpoint = load_checkpoint(folder)
    if "draft" not in checkpoint.recorded:
        raise UsageError(f"--draft {folder} is a model, but not a draft. {remedy}")
    try:
        facts = msgspec.convert(checkpoint.recorded["draft"], DraftFacts)
    except msgspec.ValidationError as error:
        raise UsageError(
            f'--draft {folder} has a faulty entry "draft" in its config.json: {error}. {remedy}'
        ) from None
    if facts.teacher != full.fingerprint:
        raise UsageError(
            f"--draft {folder} was made for another model, {facts.teacher_name}. {remedy}"
        )
    forward, _ = build_forward(checkpoint, full.hardware, full.sample)
    return full.runner.sibling(forward), facts.routing
