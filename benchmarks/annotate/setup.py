"""What all sections of the benchmark share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
import transformers

from batchner.learn.gold.read import read_documents
from batchner.model.hardware import Hardware, choose_hardware
from benchmarks.annotate.corpora import BYTES_PER_TOKEN, make_texts
from benchmarks.annotate.measure import token_limit

# About that of news text.
_ENTITY_SHARE = 0.12
_MOST_UNLABELLED_TOKENS = 200_000
_TYPES = ("MISC", "PER", "ORG", "LOC")


@dataclass(frozen=True)
class Document:
    text: str
    spans: Sequence[tuple[int, int, str]]


@dataclass
class Setup:
    model: str
    device: str
    corpus: str
    is_labelled: bool
    sentences: list[str]
    drafts: list[str]
    work: Path
    seconds: float
    rounds: int
    only: str
    _limits: dict[str, float] = field(default_factory=dict)

    @cached_property
    def documents(self) -> list[Document]:
        if self.is_labelled:
            return [Document(each.text, each.spans) for each in read_documents([self.corpus])]
        tokens = min(sum(map(len, self.sentences)) / BYTES_PER_TOKEN, _MOST_UNLABELLED_TOKENS)
        return [Document(text, ()) for text in make_texts(self.sentences, "documents", tokens)]

    def hardware(self, precision: str = "auto") -> Hardware:
        return choose_hardware(self.device, precision)

    @property
    def on_gpu(self) -> bool:
        return self.hardware().device.type == "cuda"

    def wants(self, contender: str) -> bool:
        return contender == "batchner" or bool(re.search(self.only, contender))

    def measure_limit(self, precision: str) -> float:
        config = transformers.AutoConfig.from_pretrained(self.model)
        return token_limit(config, self.hardware(precision))

    def limit(self, precision: str = "auto") -> float:
        if precision not in self._limits:
            self._limits[precision] = self.measure_limit(precision)
            name = self.hardware(precision).precision
            print(f"Limit in {name}: {self._limits[precision]:,.0f} tokens/s", flush=True)
        return self._limits[precision]

    def variants(self) -> dict[str, dict[str, str]]:
        """Each way to run batchner here, with its options."""
        narrow = "fp8" if self.on_gpu else "int8"
        choices = {"batchner": {"precision": "auto"}}
        if not self.on_gpu or torch.cuda.get_device_capability() >= (8, 9):
            choices[f"batchner {narrow}"] = {"precision": narrow}
            for draft in self.drafts:
                name = f"batchner {narrow} with the draft {Path(draft).name}"
                choices[name] = {"precision": narrow, "draft": draft}
        common = {"model": self.model, "device": str(self.hardware().device)}
        return {name: common | own for name, own in choices.items() if self.wants(name)}


@torch.no_grad()
def with_random_weights(model: str, sentences: list[str], folder: Path) -> str:
    """For a machine without the real weights: their shape and vocabulary, and as many entities."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    labels = ["O", *(f"{prefix}-{kind}" for kind in _TYPES for prefix in "BI")]
    config = transformers.AutoConfig.from_pretrained(
        model, id2label=dict(enumerate(labels)), label2id={n: i for i, n in enumerate(labels)}
    )
    torch.manual_seed(0)
    stock = transformers.AutoModelForTokenClassification.from_config(config).eval()
    # As sure of itself as a trained model, or the decoder would have far more to search.
    stock.classifier.weight *= 20
    inputs = tokenizer(sentences[:64], padding=True, truncation=True, return_tensors="pt")
    logits = stock(**inputs).logits[inputs.attention_mask.bool()]
    stock.classifier.bias -= logits.mean(0)
    logits, outside = logits - logits.mean(0), config.label2id["O"]
    stock.classifier.bias[outside] += (logits.amax(1) - logits[:, outside]).quantile(
        1 - _ENTITY_SHARE
    )
    stock.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
