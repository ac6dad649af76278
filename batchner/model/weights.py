"""Where each model family keeps the weights that the encoder needs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


class UnsupportedModelError(Exception):
    """The packed encoder does not cover this checkpoint."""


@dataclass(frozen=True)
class LayerWeights:
    qkv: list[nn.Linear]
    out: nn.Linear
    attention_norm: nn.LayerNorm
    up: nn.Linear
    down: nn.Linear
    mlp_norm: nn.LayerNorm
    #: How many tokens each way attention sees; None for all.
    reach: int | None = None
    rope_theta: float | None = None


@dataclass(frozen=True)
class Weights:
    words: Tensor
    #: Indexed from 0 at the start of a sequence; None where positions are rotary.
    positions: Tensor | None
    embedding_norm: nn.LayerNorm
    layers: list[LayerWeights]
    heads: int
    classifier: nn.Linear
    #: Whether norms feed the next block only, leaving the residual stream as it is.
    pre_norm: bool = False
    gated: bool = False
    head: tuple[nn.Linear, nn.LayerNorm] | None = None


@torch.no_grad()
def weights_of(stock: Any) -> Weights:
    config = stock.config
    if (read := _FAMILIES.get(config.model_type)) is None:
        raise UnsupportedModelError(f"the packed encoder does not cover {config.model_type}")
    if getattr(config, "is_decoder", False):
        raise UnsupportedModelError("the packed encoder does not cover causal attention")
    for name in ("hidden_act", "activation", "hidden_activation", "classifier_activation"):
        if (activation := getattr(config, name, "gelu")) != "gelu":
            raise UnsupportedModelError(f"the packed encoder does not cover {activation}")
    return read(stock)


def _bert(stock: Any) -> Weights:
    embeddings = stock.base_model.embeddings
    first_position = 0 if stock.config.model_type == "bert" else embeddings.padding_idx + 1
    positions = embeddings.position_embeddings.weight[first_position:]
    layers = [
        LayerWeights(
            qkv=[getattr(layer.attention.self, name) for name in ("query", "key", "value")],
            out=layer.attention.output.dense,
            attention_norm=layer.attention.output.LayerNorm,
            up=layer.intermediate.dense,
            down=layer.output.dense,
            mlp_norm=layer.output.LayerNorm,
        )
        for layer in stock.base_model.encoder.layer
    ]
    return Weights(
        words=embeddings.word_embeddings.weight,
        positions=positions + embeddings.token_type_embeddings.weight[0],
        embedding_norm=embeddings.LayerNorm,
        layers=layers,
        heads=stock.config.num_attention_heads,
        classifier=stock.classifier,
    )


def _distilbert(stock: Any) -> Weights:
    embeddings = stock.base_model.embeddings
    layers = [
        LayerWeights(
            qkv=[layer.attention.q_lin, layer.attention.k_lin, layer.attention.v_lin],
            out=layer.attention.out_lin,
            attention_norm=layer.sa_layer_norm,
            up=layer.ffn.lin1,
            down=layer.ffn.lin2,
            mlp_norm=layer.output_layer_norm,
        )
        for layer in stock.base_model.transformer.layer
    ]
    return Weights(
        words=embeddings.word_embeddings.weight,
        positions=embeddings.position_embeddings.weight,
        embedding_norm=embeddings.LayerNorm,
        layers=layers,
        heads=stock.config.n_heads,
        classifier=stock.classifier,
    )


def _modernbert(stock: Any) -> Weights:
    config, base = stock.config, stock.base_model
    # The norm before the next block does here what BERT's norm after this block does.
    next_norms = [*(layer.attn_norm for layer in base.layers[1:]), base.final_norm]
    layers = [
        LayerWeights(
            qkv=[layer.attn.Wqkv],
            out=layer.attn.Wo,
            attention_norm=layer.mlp_norm,
            up=layer.mlp.Wi,
            down=layer.mlp.Wo,
            mlp_norm=next_norm,
            reach=config.local_attention // 2 if kind == "sliding_attention" else None,
            rope_theta=config.rope_parameters[kind]["rope_theta"],
        )
        for layer, next_norm, kind in zip(base.layers, next_norms, config.layer_types, strict=True)
    ]
    return Weights(
        words=base.embeddings.tok_embeddings.weight,
        positions=None,
        embedding_norm=base.embeddings.norm,
        layers=layers,
        heads=config.num_attention_heads,
        classifier=stock.classifier,
        pre_norm=True,
        gated=True,
        head=(stock.head.dense, stock.head.norm),
    )


_FAMILIES = {
    "bert": _bert,
    "roberta": _bert,
    "xlm-roberta": _bert,
    "camembert": _bert,
    "distilbert": _distilbert,
    "modernbert": _modernbert,
}
