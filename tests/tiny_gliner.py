"""GLiNER checkpoints with random weights, and what they find, computed the long way."""

import json
import re
from pathlib import Path

import sentencepiece
import torch
import transformers
from torch import nn

from tests.tiny_models import SAMPLE_TEXTS, build_model

MARKERS = ["[FLERT]", "<<ENT>>", "<<SEP>>"]
WIDTH = 16


def build_base(folder, family="deberta-v2"):
    """DeBERTa's is laid out as the published ones are: its tokenizer is SentencePiece's file."""
    folder = Path(build_model(folder, family))
    if family == "deberta-v2":
        (folder / "tokenizer.json").unlink()
        settings = {"do_lower_case": False, "vocab_type": "spm"}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
        special = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(SAMPLE_TEXTS),
            model_prefix=folder / "spm",
            vocab_size=400,
            hard_vocab_limit=False,
            minloglevel=2,
            **{f"{name}_piece": piece for name, piece in special.items()},
            **{f"{name}_id": number for number, name in enumerate(special)},
        )
    return str(folder)


def _mlp(inputs, inner):
    return nn.Sequential(
        nn.Linear(inputs, inner), nn.ReLU(), nn.Identity(), nn.Linear(inner, WIDTH)
    )


def _named(**modules):
    return nn.ModuleDict(modules)


class TinyGliner(nn.Module):
    def __init__(self, base, span_mode="markerV0", **settings):
        super().__init__()
        torch.manual_seed(0)
        self.settings = {"model_name": base, "span_mode": span_mode, "max_width": 4, **settings}
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        self.tokenizer.add_tokens(MARKERS, special_tokens=True)
        encoder = transformers.AutoModel.from_pretrained(base)
        encoder.resize_token_embeddings(len(self.tokenizer), mean_resizing=False)
        self.token_rep_layer = _named(
            bert_layer=_named(model=encoder),
            projection=nn.Linear(encoder.config.hidden_size, WIDTH),
        )
        self.rnn = _named(lstm=nn.LSTM(WIDTH, WIDTH // 2, bidirectional=True))
        if span_mode == "token_level":
            layers = nn.Linear(3 * WIDTH, 64), nn.Identity(), nn.ReLU(), nn.Linear(64, 3)
            self.scorer = _named(
                proj_token=nn.Linear(WIDTH, 2 * WIDTH),
                proj_label=nn.Linear(WIDTH, 2 * WIDTH),
                out_mlp=nn.Sequential(*layers),
            )
        else:
            join = nn.Linear(2 * WIDTH, WIDTH) if span_mode == "marker" else _mlp(2 * WIDTH, 64)
            spans = _named(
                project_start=_mlp(WIDTH, 32), project_end=_mlp(WIDTH, 32), out_project=join
            )
            self.span_rep_layer = _named(span_rep_layer=spans)
            self.prompt_rep_layer = _mlp(WIDTH, 64)
        self.eval().requires_grad_(False)
        for name, weight in self.named_parameters():
            # Or all spans would score nearly alike.
            if "bert_layer" not in name:
                weight *= 2.5 if weight.ndim == 2 else 0.2

    def save(self, folder, whole=True):
        """An older checkpoint is not `whole`: it has neither tokenizer nor encoder config."""
        folder, settings = Path(folder), dict(self.settings)
        folder.mkdir(exist_ok=True)
        if whole:
            settings["encoder_config"] = self.token_rep_layer.bert_layer.model.config.to_dict()
            self.tokenizer.save_pretrained(folder)
        (folder / "gliner_config.json").write_text(json.dumps(settings))
        torch.save(self.state_dict(), folder / "pytorch_model.bin")
        return str(folder)

    def candidates(self, text, types, min_score=0.5):
        """As (score, start, end, type)."""
        found = list(re.finditer(r"\w+(?:[-_]\w+)*|\S", text))
        prompt = [*(part for name in types for part in ("<<ENT>>", name)), "<<SEP>>"]
        pieces = [*prompt, *(word[0] for word in found)]
        encoded = self.tokenizer(pieces, is_split_into_words=True, return_tensors="pt")
        layers = self.token_rep_layer
        vectors = layers.projection(layers.bert_layer.model(encoded.input_ids)[0][0])
        vectors = vectors[[encoded.word_ids().index(number) for number in range(len(pieces))]]
        names = vectors[not self.settings.get("embed_ent_token", True) : len(prompt) - 1 : 2]
        words = self.rnn.lstm(vectors[len(prompt) :])[0]
        return [
            (score, found[first].start(), found[last].end(), name)
            for first, last, logits in self._logits(words, names)
            for name, score in zip(types, logits.sigmoid().tolist(), strict=True)
            if score > min_score
        ]

    def _logits(self, words, names):
        pairs = [(first, last) for first in range(len(words)) for last in range(first, len(words))]
        if self.settings["span_mode"] == "token_level":
            of_word, of_name = torch.broadcast_tensors(
                self.scorer.proj_token(words)[:, None], self.scorer.proj_label(names)
            )
            both = (of_word * of_name)[..., WIDTH:]
            roles = self.scorer.out_mlp(
                torch.cat([of_word[..., :WIDTH], of_name[..., :WIDTH], both], -1)
            )
            for first, last in pairs:
                needs = [roles[first, :, 0], roles[last, :, 1], *roles[first : last + 1, :, 2]]
                yield first, last, torch.stack(needs).amin(0)
            return
        layers, names = self.span_rep_layer.span_rep_layer, self.prompt_rep_layer(names)
        for first, last in pairs:
            if last - first < self.settings["max_width"]:
                ends = layers.project_start(words[first]), layers.project_end(words[last])
                yield first, last, names @ layers.out_project(torch.cat(ends).relu())


def surest_first(candidates):
    """{(start, end, type): score} of those that no surer one overlaps."""
    kept = {}
    for score, start, end, name in sorted(candidates, key=lambda each: -each[0]):
        if all(end <= other[0] or other[1] <= start for other in kept):
            kept[start, end, name] = score
    return kept


def scores_by_span(entities):
    return {(each["start"], each["end"], each["label"]): each["score"] for each in entities}
