"""Where each model family keeps the weights that the encoder needs."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from batchner.model.blocks import (
    Attention,
    Convolution,
    Distances,
    Experts,
    LayerWeights,
    Mlp,
    Norm,
    Rotary,
    Weights,
)


class UnsupportedModelError(Exception):
    """The packed encoder does not cover this checkpoint."""

    def __init__(self, feature: str) -> None:
        super().__init__(f"the packed encoder does not cover {feature}")


@torch.no_grad()
def weights_of(stock: Any) -> Weights:
    config = stock.config
    if (read := FAMILIES.get(config.model_type)) is None:
        raise UnsupportedModelError(config.model_type)
    if getattr(config, "is_decoder", False):
        raise UnsupportedModelError("causal attention")
    return read(stock)


def _bert(stock: Any) -> Weights:
    embeddings = stock.base_model.embeddings
    # RoBERTa and its kin count positions from after the padding id.
    first_position = getattr(embeddings, "padding_idx", -1) + 1
    positions = embeddings.position_embeddings.weight[first_position:]
    return Weights(
        words=embeddings.word_embeddings.weight,
        positions=positions + embeddings.token_type_embeddings.weight[0],
        embedding_norm=_layer_norm(embeddings.LayerNorm),
        projection=getattr(stock.base_model, "embeddings_project", None),
        layers=[
            _bert_layer(layer, ("query", "key", "value"), stock.config)
            for layer in stock.base_model.encoder.layer
        ],
        classifier=stock.classifier,
    )


def _bert_layer(layer: Any, qkv_names: tuple[str, ...], config: Any) -> LayerWeights:
    _require_gelu(config.hidden_act)
    return LayerWeights(
        qkv=[getattr(layer.attention.self, name) for name in qkv_names],
        attention=_attention(config.num_attention_heads, layer.attention.self.attention_head_size),
        out=layer.attention.output.dense,
        attention_norm=_layer_norm(layer.attention.output.LayerNorm),
        mlp=Mlp(layer.intermediate.dense, layer.output.dense),
        mlp_norm=_layer_norm(layer.output.LayerNorm),
    )


def _distilbert(stock: Any) -> Weights:
    config, embeddings = stock.config, stock.base_model.embeddings
    _require_gelu(config.activation)
    layers = [
        LayerWeights(
            qkv=[layer.attention.q_lin, layer.attention.k_lin, layer.attention.v_lin],
            attention=_attention(config.n_heads, config.dim // config.n_heads),
            out=layer.attention.out_lin,
            attention_norm=_layer_norm(layer.sa_layer_norm),
            mlp=Mlp(layer.ffn.lin1, layer.ffn.lin2),
            mlp_norm=_layer_norm(layer.output_layer_norm),
        )
        for layer in stock.base_model.transformer.layer
    ]
    return Weights(
        words=embeddings.word_embeddings.weight,
        positions=embeddings.position_embeddings.weight,
        embedding_norm=_layer_norm(embeddings.LayerNorm),
        layers=layers,
        classifier=stock.classifier,
    )


def _deberta(stock: Any) -> Weights:
    embeddings, encoder = stock.base_model.embeddings, stock.base_model.encoder
    if embeddings.embed_proj or embeddings.token_type_embeddings:
        raise UnsupportedModelError("DeBERTa with narrow embeddings or token types")
    if not encoder.relative_attention or set(stock.config.pos_att_type or ()) != {"c2p", "p2c"}:
        raise UnsupportedModelError("DeBERTa without both kinds of relative attention")
    layers = []
    for stock_layer in encoder.layer:
        layer = _bert_layer(stock_layer, ("query_proj", "key_proj", "value_proj"), stock.config)
        attention = replace(
            layer.attention,
            # A score is the sum of three products.
            scale=layer.attention.scale / 3**0.5,
            distances=_distances(stock_layer.attention.self, encoder, stock.config),
        )
        layers.append(replace(layer, attention=attention))
    if conv := encoder.conv:
        if len(layers) == 1 or conv.conv_act not in ("gelu", "tanh"):
            raise UnsupportedModelError(f"a convolution with {conv.conv_act} or in the last layer")
        block = Convolution(conv.conv, conv.conv_act, _layer_norm(conv.LayerNorm))
        layers[0] = replace(layers[0], convolution=block)
    return Weights(
        words=embeddings.word_embeddings.weight,
        positions=getattr(embeddings.position_embeddings, "weight", None),
        embedding_norm=_layer_norm(embeddings.LayerNorm),
        layers=layers,
        classifier=stock.classifier,
    )


def _distances(attention: Any, encoder: Any, config: Any) -> Distances:
    """Projected once here, where transformers projects them again for every batch."""
    from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

    embeddings = encoder.get_rel_embedding()
    prefix = "" if attention.share_att_key else "pos_"
    keys, queries = (
        getattr(attention, prefix + name)(embeddings)
        .unflatten(1, (config.num_attention_heads, -1))
        .transpose(0, 1)
        for name in ("key_proj", "query_proj")
    )
    # Distances beyond this share the outermost buckets.
    furthest = encoder.max_relative_positions
    buckets = torch.arange(-2 * furthest, 2 * furthest + 1)
    if encoder.position_buckets > 0:
        buckets = make_log_bucket_position(buckets, encoder.position_buckets, furthest).long()
    count = len(embeddings)
    return Distances(keys, queries, (buckets + count // 2).clamp(0, count - 1))


def _modernbert(stock: Any) -> Weights:
    config, base = stock.config, stock.base_model
    _require_gelu(config.hidden_activation, config.classifier_activation)
    head_size = config.hidden_size // config.num_attention_heads
    everywhere = _attention(config.num_attention_heads, head_size)
    nearby = replace(everywhere, reach=config.local_attention // 2)
    exponents = -torch.arange(0, head_size, 2) / head_size
    rotaries = {
        kind: Rotary(config.rope_parameters[kind]["rope_theta"] ** exponents)
        for kind in set(config.layer_types)
    }
    # The norm before the next block does here what BERT's norm after this block does.
    next_norms = [*(layer.attn_norm for layer in base.layers[1:]), base.final_norm]
    layers = [
        LayerWeights(
            qkv=[layer.attn.Wqkv],
            rotary=rotaries[kind],
            attention=nearby if kind == "sliding_attention" else everywhere,
            out=layer.attn.Wo,
            attention_norm=_layer_norm(layer.mlp_norm, pre_norm=True),
            mlp=Mlp(layer.mlp.Wi, layer.mlp.Wo, gated=True),
            mlp_norm=_layer_norm(next_norm, pre_norm=next_norm is not base.final_norm),
        )
        for layer, next_norm, kind in zip(base.layers, next_norms, config.layer_types, strict=True)
    ]
    return Weights(
        words=base.embeddings.tok_embeddings.weight,
        positions=None,
        embedding_norm=_layer_norm(base.embeddings.norm),
        layers=layers,
        head=stock.head and (stock.head.dense, _layer_norm(stock.head.norm)),
        classifier=stock.classifier,
    )


def _privacy_filter(stock: Any) -> Weights:
    config, base = stock.config, stock.base_model
    if base.rotary_emb.rope_type in ("dynamic", "longrope"):
        raise UnsupportedModelError("rotary positions that change with a text's length")
    rotary = Rotary(base.rotary_emb.inv_freq, base.rotary_emb.attention_scaling)
    attention = replace(
        _attention(config.num_attention_heads, config.head_dim),
        key_heads=config.num_key_value_heads,
        reach=config.sliding_window,
    )

    def rms_norm(norm: Any) -> Norm:
        pre_norm = norm is not base.norm
        return Norm(norm.weight, None, norm.variance_epsilon, centred=False, pre_norm=pre_norm)

    next_norms = [*(layer.input_layernorm for layer in base.layers[1:]), base.norm]
    layers = [
        LayerWeights(
            qkv=[
                _pairs_parted(layer.self_attn.q_proj, config.head_dim),
                _pairs_parted(layer.self_attn.k_proj, config.head_dim),
                layer.self_attn.v_proj,
            ],
            rotary=rotary,
            attention=replace(attention, sinks=layer.self_attn.sinks),
            out=layer.self_attn.o_proj,
            attention_norm=rms_norm(layer.post_attention_layernorm),
            mlp=_experts(layer.mlp.router, layer.mlp.experts),
            mlp_norm=rms_norm(next_norm),
        )
        for layer, next_norm in zip(base.layers, next_norms, strict=True)
    ]
    return Weights(
        words=base.embed_tokens.weight,
        positions=None,
        embedding_norm=rms_norm(base.layers[0].input_layernorm),
        layers=layers,
        classifier=stock.score,
    )


def _experts(router: Any, experts: Any) -> Experts:
    return Experts(
        router=router,
        active=router.top_k,
        up=experts.gate_up_proj,
        up_bias=experts.gate_up_proj_bias,
        down=experts.down_proj,
        down_bias=experts.down_proj_bias,
        sharpness=experts.alpha,
        limit=experts.limit,
    )


def _pairs_parted(layer: nn.Linear, head_size: int) -> nn.Linear:
    """Reorders each head's outputs from pairs of neighbours to the halves that `Rotary` turns."""

    def parted(values: Tensor) -> nn.Parameter:
        pairs = values.unflatten(0, (-1, head_size // 2, 2))
        return nn.Parameter(pairs.transpose(1, 2).reshape(values.shape))

    result = nn.Linear(layer.in_features, layer.out_features, bias=False, device="meta")
    for name, values in layer.named_parameters():
        setattr(result, name, parted(values))
    return result


def _attention(heads: int, head_size: int) -> Attention:
    return Attention(heads, heads, head_size, head_size**-0.5)


def _layer_norm(norm: nn.LayerNorm, pre_norm: bool = False) -> Norm:
    return Norm(norm.weight, norm.bias, norm.eps, pre_norm=pre_norm)


def _require_gelu(*activations: str) -> None:
    for activation in activations:
        if activation != "gelu":
            raise UnsupportedModelError(activation)


FAMILIES = {
    "bert": _bert,
    "roberta": _bert,
    "xlm-roberta": _bert,
    "camembert": _bert,
    "electra": _bert,
    "distilbert": _distilbert,
    "deberta-v2": _deberta,
    "modernbert": _modernbert,
    "openai_privacy_filter": _privacy_filter,
}
