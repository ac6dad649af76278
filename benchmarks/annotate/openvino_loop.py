"""The fastest known CPU stack, timed on the model alone: no tokenizing, decoding or files."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

from benchmarks.annotate.peers import sorted_batches

# OpenVINO and NNCF report usage at import if they can load this package, and do without if not.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402

_BATCH_TOKENS = 512


def openvino_loop(
    model: str, calibration: list[str] | None, work: Path
) -> Callable[[list[str]], tuple[float, int]]:
    """Gives seconds and tokens. With calibration texts, the model is quantized by NNCF."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    def batches_of(texts: list[str]) -> list[dict[str, object]]:
        batches = sorted_batches(tokenizer, _BATCH_TOKENS, texts)
        return [{name: tensor.numpy() for name, tensor in batch.items()} for batch in batches]

    saved = work / f"{model.replace('/', '-')}-{'int8' if calibration else 'float'}.xml"
    if not saved.exists():
        stock = transformers.AutoModelForTokenClassification.from_pretrained(model).eval()
        example = sorted_batches(tokenizer, 64, ["Anna lives in Oslo.", "So it is."])[0]
        with torch.no_grad():
            converted = openvino.convert_model(stock, example_input=example)
        if calibration:
            import nncf

            data = nncf.Dataset(batches_of(calibration))
            converted = nncf.quantize(converted, data, model_type=nncf.ModelType.TRANSFORMER)
        openvino.save_model(converted, saved, compress_to_fp16=False)

    # A stream for each core, which is its fastest setting.
    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": torch.get_num_threads()}
    queue = openvino.AsyncInferQueue(openvino.Core().compile_model(saved, "CPU", settings))

    def run(texts: list[str]) -> tuple[float, int]:
        batches = batches_of(texts)
        started = time.perf_counter()
        for batch in batches:
            queue.start_async(batch)
        queue.wait_all()
        seconds = time.perf_counter() - started
        return seconds, sum(int(batch["attention_mask"].sum()) for batch in batches)

    return run
