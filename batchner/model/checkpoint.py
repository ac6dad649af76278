"""Loading a checkpoint through transformers, and checking that it can tag."""

import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from batchner.errors import UsageError
from batchner.model.locate import locate_tagger
from batchner.options import CHOICES
from batchner.startup import collection_paused
from batchner.text.tokens import Tokenizer
from batchner.text.view import CLEANING
from batchner.text.words import DEFAULT_WORD_RULE, WORD_RULES

#: The key in config.json under which a checkpoint may record how it reads text.
RECORD_KEY = "batchner"
_SAFE_LOADING = {"trust_remote_code": False, "local_files_only": True}
# RoBERTa and its kin count positions from after the padding id: 514 of them hold 512 tokens.
_ROBERTA_KIN = re.compile(
    r".*roberta.*|camembert|data2vec-text|esm|ibert|layoutlmv3|lilt|longformer|luke|markuplm"
    r"|mpnet|xmod"
)
# What tagging never reads: poolers, the heads of pre-training, and stored constants.
_DISPENSABLE = re.compile(
    r"(^|\.)(pooler|cls|lm_head|lm_predictions|mask_predictions|predictions|sop_classifier"
    r"|vocab_(transform|layer_norm|projector)|(discriminator|generator)_\w+|entity_predictions"
    r"|lm_loss|pred_layer|sequence_summary|mlm|loss\w*|criterion)\."
    r"|^decoder\.(weight|bias)$"
    r"|(^|\.)(position_ids|token_type_ids|inv_freq|masked_bias|attn\.bias|class_weights)$"
)
_LIBRARY_DEFAULTS = {"TORCHINDUCTOR_CACHE_DIR", "KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK"}
# transformers patches its own classes while it loads, and two loads at once leave them patched.
_ONE_LOAD_AT_A_TIME = threading.RLock()
_RECORDED_CHOICES = {
    "word_rule": tuple(WORD_RULES),
    "reading": CHOICES["reading"][1:],
    "aggregation": ("first", "average", "max", "token"),
}


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    #: transformers' own model, which computes in fp32 on the CPU.
    stock: Any
    tokenizer: Tokenizer
    labels: tuple[str, ...]
    recorded: Mapping[str, Any]
    #: Reads `stock` from its files again, since running it may narrow its weights.
    load_afresh: Callable[[], Any]

    @property
    def config(self) -> Any:
        return self.stock.config

    @property
    def word_rule(self) -> str:
        return str(self.recorded.get("word_rule", DEFAULT_WORD_RULE))

    def window(self, usual: int) -> int:
        """The recorded one, or else the `usual`, as far as the model can read it."""
        window: int = self.recorded.get("window") or usual
        return min(window, longest_window(self.config) or window)

    def fingerprint(self) -> str:
        """The same for a model under any name. Only the head counts: any training changes it."""
        encoder = set(self.stock.base_model.parameters())
        return weights_digest(each for each in self.stock.parameters() if each not in encoder)


def load_checkpoint(
    model: str, revision: str | None = None, label_names: Mapping[str, str] | None = None
) -> Checkpoint:
    folder = locate_tagger(model, revision)
    with loading(model), collection_paused():
        stock, report = load_lean_model(folder)
        stock_tokenizer = load_stock_tokenizer(folder)
        tokenizer = Tokenizer.of(stock_tokenizer)
    untrained = sorted(report["missing_keys"])
    saved_as = stock.config.architectures or ["TokenClassification"]
    if untrained or any(name.endswith("SequenceClassification") for name in saved_as):
        found = f"lacks {some_of(untrained)}" if untrained else f"is a {saved_as[0]}"
        raise UsageError(
            f"The model {model} has no trained token-classification head: it {found}. "
            "Choose a model fine-tuned for NER, or train one."
        )
    if unused := sorted(key for key in report["unexpected_keys"] if not _DISPENSABLE.search(key)):
        raise UsageError(
            f"The model {model} has trained weights that transformers' {type(stock).__name__} "
            f"would not use: {some_of(unused)}. Without them its tags would be wrong. Run it with "
            "the code that trained it, or choose another model."
        )
    if unknown := _tokens_without_embedding(stock_tokenizer, stock.config):
        raise UsageError(
            f"The tokenizer of {model} has {len(unknown)} tokens that the model has no embedding "
            f"for, such as {unknown[0]!r}. Save the model with the tokenizer it was trained with."
        )
    labels = name_labels(model, stock.config.id2label, label_names)
    record = checked_record(model, getattr(stock.config, RECORD_KEY, None) or {})
    return Checkpoint(folder, stock, tokenizer, labels, record, lambda: load_lean_model(folder)[0])


def some_of(keys: list[str]) -> str:
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")


def _tokens_without_embedding(tokenizer: Any, config: Any) -> list[str]:
    """Special tokens do not count, since no text turns into them."""
    special = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    size = len(tokenizer)
    beyond = range(getattr(config, "vocab_size", size), size)
    return list(tokenizer.convert_ids_to_tokens([i for i in beyond if i not in special]))


def load_stock_config(folder: Path) -> Any:
    return transformers.AutoConfig.from_pretrained(folder, **_SAFE_LOADING)


def load_stock_tokenizer(folder: Path) -> Any:
    return transformers.AutoTokenizer.from_pretrained(folder, **_SAFE_LOADING)


def load_stock_model(folder: Path) -> tuple[Any, list[str]]:
    """The model in fp32, and the names of the weights that the checkpoint did not supply."""
    stock, report = _load(folder, torch.float32)
    return stock, sorted(report["missing_keys"])


def load_lean_model(folder: Path) -> tuple[Any, dict[str, Any]]:
    """A model that computes in fp32 but is not for training, and transformers' report on it.

    privacy-filter's experts and word table, nearly all of its weights, stay as they are stored.
    """
    if load_stock_config(folder).model_type != "openai_privacy_filter":
        return _load(folder, torch.float32)
    stock, report = _load(folder, "auto")
    for name, weight in stock.named_parameters():
        # transformers widens each expert as it uses it.
        if ".experts." not in name and ".embed_tokens." not in name:
            weight.data = weight.data.float()
    stock.get_input_embeddings().register_forward_hook(lambda _, __, rows: rows.float())
    return stock, report


def _load(folder: Path, dtype: torch.dtype | str) -> tuple[Any, dict[str, Any]]:
    return load_as(transformers.AutoModelForTokenClassification, folder, dtype, return_dict=True)


def load_as(
    kind: Any, folder: Path | None, dtype: torch.dtype | str, **settings: Any
) -> tuple[Any, dict[str, Any]]:
    """Without a folder, the `settings` hold a config and a state_dict."""
    stock, report = kind.from_pretrained(
        folder,
        dtype=dtype,
        output_loading_info=True,
        # Or the error only points to a report that is not shown.
        ignore_mismatched_sizes=True,
        # Kernels from the hub are remote code, and a config may ask for them too.
        use_kernels=False,
        attn_implementation=None,
        experts_implementation=None,
        **_SAFE_LOADING,
        **settings,
    )
    if report["mismatched_keys"]:
        name, found, wanted = min(report["mismatched_keys"])
        raise ValueError(f"{name} has shape {list(found)}, and config.json says {list(wanted)}.")
    return stock.eval(), report


def has_experts(config: Any) -> bool:
    return hasattr(config, "num_experts_per_tok")


def longest_window(config: Any) -> int | None:
    """The most tokens that the model can read at once, special ones included."""
    positions: int | None = getattr(config, "max_position_embeddings", None)
    if positions is None or positions <= 0:
        return None
    if _ROBERTA_KIN.fullmatch(config.model_type):
        return positions - int(config.pad_token_id or 1) - 1
    return positions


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
def _environment_kept() -> Iterator[None]:
    """The libraries that transformers imports for a model write their defaults there."""
    unset = _LIBRARY_DEFAULTS - set(os.environ)
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)


@contextmanager
def loading(model: str) -> Iterator[None]:
    """Keep transformers' own reports off the terminal, and name the model in what it raises."""
    try:
        with _ONE_LOAD_AT_A_TIME, _environment_kept(), quiet_transformers():
            yield
    except UsageError:
        raise
    except Exception as error:  # each file format and architecture has errors of its own
        if "trust_remote_code" in str(error):
            raise UsageError(
                f"The model {model} needs its own code, which batchner never runs. "
                "Choose an architecture that transformers includes."
            ) from None
        # What follows the first sentence is advice for programmers, and some of it is unsafe.
        cause = re.split(r"\.(?:\s|$)|\n", str(error).strip())[0]
        raise UsageError(
            f"The model {model} cannot be loaded: {cause}. Check that its files are whole "
            "(git needs git-lfs), and that transformers knows its architecture."
        ) from error


def name_labels(
    model: str, id2label: Mapping[int, str], names: Mapping[str, str] | None
) -> tuple[str, ...]:
    if sorted(id2label) != list(range(len(id2label))):
        raise UsageError(
            f"The model {model} does not number its labels from 0 to {len(id2label) - 1}. "
            "Correct id2label in its config.json."
        )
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


def checked_record(model: str, record: Any) -> Mapping[str, Any]:
    if need := _unmet_need(record):
        raise UsageError(
            f"The model {model} records {record!r} for batchner in its config.json, but {need}. "
            "Correct the entry."
        )
    return dict(record)


def _unmet_need(record: Any) -> str | None:
    if not isinstance(record, Mapping):
        return "that must be an object"
    if not isinstance(record.get("window", 0), int):
        return "a window must be a whole number"
    for name, choices in _RECORDED_CHOICES.items():
        if record.get(name, choices[0]) not in choices:
            return f"a {name} must be one of {', '.join(choices)}"
    steps = record.get("cleaning", [])
    if not (isinstance(steps, list) and all(step in CLEANING for step in steps)):
        return f"cleaning must list some of {', '.join(CLEANING)}"
    return None


def weights_digest(weights: Iterable[Tensor], context: bytes = b"") -> str:
    """Drafts record this digest of their teacher, so it must not change."""
    digest = hashlib.sha256(context)
    for weight in weights:
        digest.update(weight.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:32]
