"""Loading a checkpoint through transformers, and checking that it can tag."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from batchner.errors import UsageError
from batchner.model.locate import locate
from batchner.text.tokens import Tokenizer

#: The key in config.json under which a checkpoint may record `scheme`, `window` and `word_rule`.
RECORD_KEY = "batchner"
_SAFE_LOADING = {"trust_remote_code": False, "local_files_only": True}


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    #: transformers' own model, in fp32 on the CPU.
    stock: Any
    tokenizer: Tokenizer
    labels: tuple[str, ...]
    recorded: Mapping[str, Any]

    def fingerprint(self) -> str:
        """The same for a model under any name. Only the head counts: any training changes it."""
        encoder = set(self.stock.base_model.parameters())
        digest = hashlib.sha256()
        for weight in self.stock.parameters():
            if weight not in encoder:
                digest.update(weight.detach().numpy().tobytes())
        return digest.hexdigest()[:32]


def load_checkpoint(
    model: str, revision: str | None = None, label_names: Mapping[str, str] | None = None
) -> Checkpoint:
    folder = locate(model, revision)
    with loading(model):
        stock, untrained = load_stock_model(folder)
        tokenizer = Tokenizer.of(load_stock_tokenizer(folder))
    saved_as = stock.config.architectures or ["TokenClassification"]
    if untrained or any(name.endswith("SequenceClassification") for name in saved_as):
        found = f"lacks {', '.join(untrained[:3])}" if untrained else f"is a {saved_as[0]}"
        raise UsageError(
            f"The model {model} has no trained token-classification head: it {found}. "
            "Choose a model fine-tuned for NER, or train one."
        )
    labels = _name_labels(model, stock.config.id2label, label_names)
    return Checkpoint(folder, stock, tokenizer, labels, getattr(stock.config, RECORD_KEY, {}))


def load_stock_tokenizer(folder: Path) -> Any:
    return transformers.AutoTokenizer.from_pretrained(folder, **_SAFE_LOADING)


def load_stock_model(folder: Path, **overrides: Any) -> tuple[Any, list[str]]:
    """The model, and the names of the weights that the checkpoint did not supply."""
    stock, report = transformers.AutoModelForTokenClassification.from_pretrained(
        folder,
        dtype=torch.float32,
        output_loading_info=True,
        # A config may name an attention kernel on the hub, which would be remote code.
        attn_implementation=None,
        **_SAFE_LOADING,
        **overrides,
    )
    return stock.eval(), sorted(report["missing_keys"])


def longest_window(config: Any) -> int | None:
    """The most tokens that the model can read at once, special ones included."""
    positions: int | None = getattr(config, "max_position_embeddings", None)
    if positions is None or positions <= 0:
        return None
    # RoBERTa and its kin spend the first positions on padding: 514 holds 512.
    return positions - 2 if positions % 8 == 2 else positions


@contextmanager
def quiet_transformers() -> Iterator[None]:
    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def loading(model: str) -> Iterator[None]:
    """Keep transformers' own reports off the terminal, and name the model in what it raises."""
    try:
        with quiet_transformers():
            yield
    except Exception as error:  # each file format and architecture has errors of its own
        if "trust_remote_code" in str(error):
            raise UsageError(
                f"The model {model} needs its own code, which batchner never runs. "
                "Choose an architecture that transformers includes."
            ) from None
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"The model {model} cannot be loaded for token classification: {cause} "
            "Check that its files are whole and that transformers knows its architecture."
        ) from error


def _name_labels(
    model: str, id2label: Mapping[int, str], names: Mapping[str, str] | None
) -> tuple[str, ...]:
    own = [str(id2label[index]) for index in range(len(id2label))]
    names = names or {}
    if unknown := set(names) - {*own, *map(str, range(len(own)))}:
        raise UsageError(
            f"--labels names {', '.join(sorted(unknown))}, but the model {model} has ids 0 to "
            f"{len(own) - 1}, called {', '.join(own)}. Use those as its keys."
        )
    labels = tuple(names.get(str(index), names.get(name, name)) for index, name in enumerate(own))
    if unnamed := [label for label in labels if re.fullmatch(r"LABEL_\d+", label)]:
        raise UsageError(
            f"The model {model} does not say what {', '.join(unnamed)} mean. Name all "
            f'{len(own)} labels with --labels MAP.json, as in {{"0": "O", "1": "B-PER"}}.'
        )
    return labels
