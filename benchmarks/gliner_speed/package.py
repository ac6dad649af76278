"""The half of the benchmark that runs in the `gliner` package's environment."""

import json
import sys
import time
from pathlib import Path

# OpenVINO reports its own import over the network if it can load this package.
sys.modules["openvino_telemetry"] = None

import torch  # noqa: E402
from gliner import GLiNER  # noqa: E402

_PASSAGE_CHARACTERS = 1000
_SET_UPS = {
    "as it comes": {},
    "bf16": {"dtype": "bf16"},
    "OpenVINO": {"runtime": "openvino", "runtime_model_file": "model.xml"},
}


def build(work: Path) -> None:
    model = GLiNER.from_config({"model_name": str(work / "base")}, backbone_from_pretrained=False)
    # Random weights would pass half of all spans, and the package's decoder is slow on so many.
    model.model.prompt_rep_layer[-1].bias[0] = 10
    model.model.span_rep_layer.span_rep_layer.out_project[-1].bias[0] = -10
    model.save_pretrained(work / "model", safe_serialization=True)
    model.eval().export_to_openvino(work / "model")


def passages_of(text: str, size: int) -> list[str]:
    """Paragraphs, joined while they fit in `size`. The package would cut a document short."""
    passages: list[str] = []
    for paragraph in filter(str.strip, text.splitlines()):
        if passages and len(passages[-1]) + len(paragraph) < size:
            passages[-1] += f"\n{paragraph}"
        else:
            passages.append(paragraph)
    return passages


def measure(work: Path, set_up: str, types: list[str]) -> None:
    model = GLiNER.from_pretrained(str(work / "model"), **_SET_UPS[set_up])
    texts = [json.loads(line)["text"] for line in (work / "corpus.jsonl").read_text().splitlines()]
    paragraphs, passages = (
        [each for text in texts for each in passages_of(text, size)]
        for size in (0, _PASSAGE_CHARACTERS)
    )
    ways = {"paragraphs": (paragraphs, 8)}
    if set_up != "as it comes":
        ways = {
            "paragraphs by length": (sorted(paragraphs, key=len), 8),
            "passages by length": (sorted(passages, key=len), 2),
        }
    seconds = {}
    for way, (pieces, batch_size) in ways.items():
        model.inference(pieces[:batch_size], types)
        started = time.perf_counter()
        model.inference(pieces, types, batch_size=batch_size)
        seconds[way] = time.perf_counter() - started
    print(json.dumps(seconds))


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    folder, task, *names = sys.argv[1:]
    if task == "build":
        build(Path(folder))
    else:
        measure(Path(folder), task, names)
