"""Reading the checkpoints that the `gliner` package saves, without that package."""

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

import msgspec
import torch
import transformers
from torch import Tensor, nn
from transformers.modeling_utils import load_state_dict

from batchner.errors import UsageError
from batchner.model.checkpoint import (
    Checkpoint,
    load_as,
    load_stock_config,
    load_stock_tokenizer,
    loading,
    some_of,
)
from batchner.model.gliner.head import HEADS, Head, take
from batchner.model.hardware import Hardware
from batchner.model.locate import GLINER_CONFIG, locate, locate_without_weights, weight_files
from batchner.model.weights import FAMILIES
from batchner.startup import collection_paused
from batchner.text.tokens import Tokenizer

#: The settings that choose a variant of GLiNER, each with the values that batchner runs.
_VARIANTS = {
    "span_mode": tuple(HEADS),
    "subtoken_pooling": ("first",),
    "words_splitter_type": ("whitespace",),
    "labels_encoder": (),
    "labels_decoder": (),
    "decoder_config": (),
    "relations_layer": (),
    "post_fusion_schema": (),
    "span_encoder_config": (),
    "fuse_layers": (),
    "represent_spans": (),
    "precomputed_prompts_mode": (),
}
_ENCODER, _PROJECTION = "token_rep_layer.bert_layer.model.", "token_rep_layer.projection."
_WORD_TABLES = {"embeddings.word_embeddings.weight", "embeddings.tok_embeddings.weight"}
_Count = Annotated[int, msgspec.Meta(ge=1)]


class GlinerConfig(msgspec.Struct, frozen=True):
    """What running needs of gliner_config.json, with the package's defaults."""

    #: Its base. Older checkpoints keep no copy of that model's tokenizer and config.
    model_name: str = "microsoft/deberta-v3-small"
    encoder_config: dict[str, Any] | None = None
    span_mode: str = "markerV0"
    #: The most words in a span and in a text, and the most types, that it was trained on.
    max_width: _Count = 12
    max_len: _Count = 384
    max_types: _Count = 25
    #: The markers before each type, and after the last.
    ent_token: str = "<<ENT>>"
    sep_token: str = "<<SEP>>"
    #: Whether a type's vector is that of its marker, or of the token after it.
    embed_ent_token: bool = True


@dataclass(frozen=True)
class Gliner:
    config: GlinerConfig
    #: Its "logits" are the vectors that the head reads, so it runs and is checked as a tagger is.
    encoder: Checkpoint
    head: Head
    #: The ids of `ent_token` and `sep_token`.
    markers: tuple[int, int]


def load_gliner(model: str, revision: str | None, hardware: Hardware) -> Gliner:
    folder = locate(model, revision)
    with loading(model), collection_paused():
        config = _read_config(model, folder)
        has_own_tokenizer = (folder / "tokenizer_config.json").is_file()
        tokenizer = load_stock_tokenizer(folder if has_own_tokenizer else _base(model, config))
        if config.encoder_config:
            encoder_config = transformers.AutoConfig.for_model(**config.encoder_config)
        else:
            encoder_config = load_stock_config(_base(model, config))
        if encoder_config.model_type not in FAMILIES:
            raise _unsupported(model, f"a {encoder_config.model_type} encoder")

        weights = _read_weights(folder)
        stock = _WordVectors(encoder_config, weights)
        head = HEADS[config.span_mode](weights, config.max_width, hardware)
        if weights:
            raise _unsupported(model, f"the weights {some_of(sorted(weights))}")
        markers = _marker_ids(model, tokenizer, config, encoder_config.vocab_size)

    def load_afresh() -> nn.Module:
        return _WordVectors(encoder_config, _read_weights(folder))

    encoder = Checkpoint(folder, stock, Tokenizer.of(tokenizer), (), {}, load_afresh)
    # The package hands the tokenizer bare words, with no space before them.
    encoder.tokenizer.needs_spaces = False
    return Gliner(config, encoder, head, markers)


def _read_config(model: str, folder: Path) -> GlinerConfig:
    path = folder / GLINER_CONFIG
    try:
        settings = msgspec.json.decode(path.read_bytes(), type=dict)
        config = msgspec.convert(settings, GlinerConfig)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is faulty: {error}. Correct it, or download it again.") from None
    for name, supported in _VARIANTS.items():
        if settings.get(name) and settings[name] not in supported:
            raise _unsupported(model, f"{name} {settings[name]!r:.60}")
    return config


def _unsupported(model: str, feature: str) -> UsageError:
    return UsageError(
        f"The model {model} is a variant of GLiNER that batchner does not run: it has {feature}. "
        "Choose one like urchade/gliner_small-v2.1, or run it with the gliner package."
    )


def _base(model: str, config: GlinerConfig) -> Path:
    try:
        return locate_without_weights(config.model_name)
    except UsageError as error:
        raise UsageError(
            f"The model {model} needs the tokenizer and config of {config.model_name}, the "
            f"model_name in its {GLINER_CONFIG}. {error}"
        ) from None


def _read_weights(folder: Path) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for path in weight_files(folder):
        try:
            weights |= load_state_dict(str(path), weights_only=True)
        except Exception as error:  # each format has its own, and torch's advises running code
            raise UsageError(
                f"{path} does not hold plain weights: it is cut short, is a pointer that git left "
                "without git-lfs, or holds code, which batchner never runs. Download it again."
            ) from error
    return weights


def _marker_ids(model: str, tokenizer: Any, config: GlinerConfig, rows: int) -> tuple[int, int]:
    """`rows` is the size of the encoder's table of embeddings."""
    markers = [config.ent_token, config.sep_token]
    fits = len(tokenizer) <= rows
    if config.ent_token not in tokenizer.get_added_vocab():
        # As the package did before training, when it grew the table to match.
        tokenizer.add_tokens(["[FLERT]", *markers], special_tokens=True)
        fits = len(tokenizer) == rows
    if not fits:
        raise UsageError(
            f"The tokenizer of {model} has {len(tokenizer):,} tokens, and its encoder {rows:,}. "
            "Save the model with the tokenizer it was trained with."
        )
    opening, closing = tokenizer.convert_tokens_to_ids(markers)
    return opening, closing


class _WordVectors(nn.Module):
    """transformers' encoder in the form of a tagger, with GLiNER's projection as its classifier."""

    def __init__(self, config: Any, weights: dict[str, Tensor]) -> None:
        """Takes what it uses out of `weights`."""
        super().__init__()
        own = take(weights, _ENCODER)
        # The markers have made the table longer than the base's config says.
        for name in own.keys() & _WORD_TABLES:
            config.vocab_size = len(own[name])
        kind = transformers.MODEL_MAPPING[type(config)]
        self.base_model, report = load_as(kind, None, torch.float32, config=config, state_dict=own)
        if missing := sorted(k for k in report["missing_keys"] if not k.startswith("pooler.")):
            raise ValueError(f"Its encoder lacks {some_of(missing)}.")
        self.config, self.head = config, None

        width = config.hidden_size
        projection = take(weights, _PROJECTION) or {"weight": torch.eye(width)}
        self.classifier = nn.Linear(width, len(projection["weight"]), "bias" in projection)
        self.classifier.load_state_dict(projection)

    def forward(self, **inputs: Tensor) -> SimpleNamespace:
        return SimpleNamespace(logits=self.classifier(self.base_model(**inputs)[0]))
