"""Runs in the `gliner` package's environment: saves a random model, and notes what it finds."""

import json
import sys
from pathlib import Path

import torch
from gliner import GLiNER


def build(folder, settings, layout):
    torch.manual_seed(0)
    model = GLiNER.from_config(settings, backbone_from_pretrained=False)
    for name, weight in model.model.named_parameters():
        # Fresh weights would score all spans nearly alike.
        if "bert_layer" in name:
            weight += 0.1 * torch.randn_like(weight)
        else:
            weight *= 2 if weight.ndim == 2 else 0.2
    model.save_pretrained(folder, safe_serialization=layout == "safetensors")
    if layout == "v2.1":
        for path in folder.iterdir():
            if path.name != "pytorch_model.bin":
                path.unlink()
        (folder / "gliner_config.json").write_text(json.dumps(settings))


def main(request):
    torch.set_grad_enabled(False)
    for folder, settings, layout in request["models"]:
        build(Path(folder), settings, layout)
        model = GLiNER.from_pretrained(folder)
        found = model.inference(request["texts"], request["types"], threshold=request["least"])
        Path(f"{folder}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(json.load(sys.stdin))
