"""A checkpoint is prepared once for a machine. After that, a compiled one runs without torch."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import tokenizers

from batchner.concurrency import fork_detector
from batchner.errors import BatchnerError, UsageError
from batchner.finders.model.draft import DraftFacts, Routing
from batchner.finders.model.network import Facts, Network
from batchner.model import cache
from batchner.model.batches import Forward
from batchner.model.hardware import Hardware, choose_hardware
from batchner.model.locate import is_local, locate_tagger
from batchner.model.runner import OverflowGuard, Runner
from batchner.options import Options
from batchner.startup import collection_paused
from batchner.text.tokens import Tokenizer

if TYPE_CHECKING:
    from batchner.model.checkpoint import Checkpoint

_FACTS, _TOKENIZER, _GRAPH = "facts.json", "tokenizer.json", "graph.xml"
# A fork may be unable to run the graph, and then its check says nothing about other processes.
_is_forked = fork_detector()


def load_network(options: Options, checkpoint: "Checkpoint | None" = None) -> Network:
    """A `checkpoint` that is at hand spares reading it again."""
    hardware = choose_hardware(options.device, options.precision, options.threads)
    return _load(options, hardware, checkpoint)


def load_draft(folder: str, full: Network) -> tuple[Runner, Routing]:
    """The draft runs on the streams of the full model."""
    remedy = "Make one for this model with batchner distill."
    if not is_local(folder):
        raise UsageError(f"--draft {folder} is not a folder. {remedy}")
    draft = _load(Options(folder), full.hardware)
    if draft.facts.draft is None:
        raise UsageError(f"--draft {folder} is a model, but not a draft. {remedy}")
    try:
        facts = msgspec.convert(draft.facts.draft, DraftFacts)
    except msgspec.ValidationError as error:
        raise UsageError(
            f'--draft {folder} has a faulty entry "draft" in its config.json: {error}. {remedy}'
        ) from None
    if facts.teacher != full.fingerprint:
        raise UsageError(
            f"--draft {folder} was made for another model, {facts.teacher_name}. {remedy}"
        )
    return full.runner.sibling(draft.runner.forward), facts.routing


def _load(options: Options, hardware: Hardware, checkpoint: "Checkpoint | None" = None) -> Network:
    folder = locate_tagger(options.models[0], options.revision)
    choices = hardware.precision, options.labels
    # A card and its driver are checked anew each time.
    if hardware.on_gpu or not (entry := cache.entry_for(folder, *choices)):
        return _prepare(options, hardware, checkpoint)

    known = None
    # Another process may discard the entry at any moment.
    with suppress(OSError, RuntimeError):
        if cache.is_whole(entry):
            facts = msgspec.json.decode((entry / _FACTS).read_bytes(), type=Facts)
            if facts.is_compiled:
                return _restore(entry, facts, folder, options, hardware)
            known = facts
    if not known:
        cache.discard(entry)

    network = _prepare(options, hardware, checkpoint, known)
    is_news = network.facts != known and not _is_forked()
    # The files may have been replaced while they were being read.
    if is_news and cache.entry_for(network.folder, *choices) == entry:
        if known:
            cache.discard(entry)
        cache.store(entry, partial(_write, network))
    return network


def _prepare(
    options: Options,
    hardware: Hardware,
    checkpoint: "Checkpoint | None" = None,
    known: Facts | None = None,
) -> Network:
    with collection_paused():
        from batchner.finders.model.preparing import prepare
    return prepare(options, hardware, checkpoint, known)


def _write(network: Network, folder: Path) -> None:
    (folder / _FACTS).write_bytes(msgspec.json.encode(network.facts))
    if network.facts.is_compiled:
        from batchner.finders.model.preparing import tokenizer_as_text
        from batchner.model.compiled import openvino

        (folder / _TOKENIZER).write_text(tokenizer_as_text(network), "utf-8")
        openvino.save_model(network.graph, folder / _GRAPH, compress_to_fp16=False)


def _restore(
    entry: Path, facts: Facts, folder: Path, options: Options, hardware: Hardware
) -> Network:
    from batchner.model.compiled import CompiledForward, openvino

    # By now the caller may be in another working folder, and the hub at another commit.
    source = Options(str(folder.absolute()), labels=options.labels)

    def prepared_anew(precision: str) -> Forward:
        network = _prepare(source, replace(hardware, precision=precision))
        if network.fingerprint != facts.fingerprint:
            raise BatchnerError(f"The model {folder} changed while it was in use. Run again.")
        return network.runner.forward

    read_graph = partial(openvino.Core().read_model, entry / _GRAPH)
    on_torch = partial(prepared_anew, hardware.precision)
    # Either may take half a second, and compiling does not hold the GIL.
    with ThreadPoolExecutor(1) as thread:
        compiled = thread.submit(CompiledForward, read_graph, hardware, on_torch)
        backend = tokenizers.Tokenizer.from_str((entry / _TOKENIZER).read_text("utf-8"))
        tokenizer = Tokenizer(backend, facts.unknown_id)
    forward = OverflowGuard(compiled.result(), hardware.precision, partial(prepared_anew, "fp32"))
    return Network(facts, folder, tokenizer, hardware, Runner(forward, hardware))
