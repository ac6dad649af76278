"""`python -m benchmarks.gliner_speed CORPUS.jsonl --python VENV/bin/python --work DIR`

VENV has the `gliner` package and OpenVINO. Both sides use every core. Start-up is not counted.
"""

import argparse
import json
import os
import subprocess
from itertools import islice
from pathlib import Path

import transformers

from benchmarks.annotate.measure import run_batchner

TYPES = ["person", "organization", "location", "date", "product"]
_DEBERTA_V3_SMALL = {
    "vocab_size": 128_100,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "relative_attention": True,
    "pos_att_type": ["p2c", "c2p"],
    "position_buckets": 256,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
}
#: For each, the number of documents that it gets through in some ten seconds on two cores.
_DOCUMENTS = {"batchner": 60, "batchner fp32": 24, "as it comes": 6, "bf16": 12, "OpenVINO": 12}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="JSONL with a document's text in each line")
    parser.add_argument("--python", required=True, help="that of the package's environment")
    parser.add_argument("--work", type=Path, required=True, help="keeps the model between runs")
    parser.add_argument("--tokenizer", default="google-bert/bert-base-cased")
    parser.add_argument("--only", nargs="*", choices=_DOCUMENTS, default=list(_DOCUMENTS))
    arguments = parser.parse_args()
    work = arguments.work
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

    def in_package(*task: object) -> str:
        command = [arguments.python, "-P", Path(__file__).with_name("package.py"), work, *task]
        return subprocess.check_output(list(map(str, command)), text=True)

    if not (work / "model/model.xml").exists():
        transformers.DebertaV2Config(**_DEBERTA_V3_SMALL).save_pretrained(work / "base")
        tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.tokenizer)
        tokenizer.save_pretrained(work / "base")
        in_package("build")

    for name in arguments.only:
        with arguments.corpus.open(encoding="utf-8") as lines:
            texts = [json.loads(line)["text"] for line in islice(lines, _DOCUMENTS[name])]
        corpus = work / "corpus.jsonl"
        corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        if name.startswith("batchner"):
            precision = name.partition(" ")[2] or "auto"
            model = ["--model", str(work / "model"), "--types", ",".join(TYPES)]
            summary = run_batchner(corpus, *model, "--device", "cpu", "--precision", precision)
            seconds = {"whole documents": summary["seconds"] - summary["startup_seconds"]}
        else:
            seconds = json.loads(in_package(name, *TYPES).splitlines()[-1])
        for way, taken in seconds.items():
            print(f"{name}, {way}: {sum(map(len, texts)) / taken:,.0f} characters/s", flush=True)


if __name__ == "__main__":
    main()
