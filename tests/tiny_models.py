"""Checkpoints of each family that are small enough to build in a test."""

import json
import math
import re
from functools import partial
from pathlib import Path

import torch
import transformers
from tokenizers.models import Unigram, WordPiece

SAMPLE_DATA = Path(__file__).parent.parent / "sample_data"
SAMPLE_TEXTS = [
    json.loads(line)["text"] for line in (SAMPLE_DATA / "documents.jsonl").read_bytes().splitlines()
]
BIO = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "B-creative-work", "I-creative-work"]
#: Those that the fused GPU kernels cover.
PACKED_FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta", "modernbert"]

# WordPiece, byte BPE and Unigram, each with its own special tokens.
_TOKENIZERS = {
    "bert": partial(transformers.BertTokenizer, do_lower_case=False),
    "distilbert": partial(transformers.DistilBertTokenizer, do_lower_case=False),
    "roberta": transformers.RobertaTokenizer,
    "xlm-roberta": transformers.XLMRobertaTokenizer,
    "modernbert": transformers.RobertaTokenizer,
    "openai_privacy_filter": partial(transformers.GPT2Tokenizer, pad_token="<|endoftext|>"),
}
_EXTRAS = {
    "distilbert": {"hidden_dim": 96},
    "roberta": {"max_position_embeddings": 514},
    "xlm-roberta": {"max_position_embeddings": 514},
    "modernbert": {
        "local_attention": 16,
        "global_attn_every_n_layers": 2,
        **dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0),
    },
    # As DeBERTa-v3 is configured.
    "deberta-v2": {
        "relative_attention": True,
        "pos_att_type": "p2c|c2p",
        "position_buckets": 32,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "position_biased_input": False,
    },
    "electra": {"embedding_size": 32},
    "openai_privacy_filter": {
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "num_local_experts": 16,
        "sliding_window": 12,
        "eos_token_id": 0,
        "dtype": "bfloat16",
    },
}


def train_tokenizer(make, texts, size):
    """The same in every run, which of the library's own trainers holds only for BPE."""
    blank = make()
    train = partial(blank.train_new_from_iterator, texts, size, show_progress=False)
    match blank.backend_tokenizer.model:
        case WordPiece():
            # Ties go by id, and these would get theirs in the order of a hash table.
            inner_letters = sorted(
                {f"##{letter}" for letter in re.findall(r"\B\w", " ".join(texts))}
            )
            return make(vocab=train(new_special_tokens=inner_letters).get_vocab())
        case Unigram():
            # The pieces are steady, but not their order and scores.
            special = sorted(blank.get_vocab(), key=blank.get_vocab().get)
            pieces = sorted(set(train().get_vocab()) - set(special))
            spelt = "".join(f"▁{word}" for text in texts for word in text.split())
            scores = {piece: math.log(spelt.count(piece) / len(spelt)) for piece in pieces}
            return make(vocab=list((dict.fromkeys(special, 0.0) | scores).items()))
    return train()


def build_model(folder, family="bert", labels=BIO, seed=0, noise=0.12, **config):
    tokenizer = train_tokenizer(_TOKENIZERS.get(family, _TOKENIZERS["bert"]), SAMPLE_TEXTS, 420)
    settings = {
        "vocab_size": len(tokenizer),
        "hidden_size": 48,
        "intermediate_size": 96,
        "num_attention_heads": 3,
        "num_hidden_layers": 2,
        "pad_token_id": tokenizer.pad_token_id,
        "id2label": dict(enumerate(labels)),
        "label2id": {label: index for index, label in enumerate(labels)},
    }
    settings |= _EXTRAS.get(family, {}) | config
    torch.manual_seed(seed)
    model = transformers.AutoModelForTokenClassification.from_config(
        transformers.AutoConfig.for_model(family, **settings)
    )
    # Fresh norms and biases are ones and zeros, which would hide a mix-up between them.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += noise * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
