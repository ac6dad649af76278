"""From a hub name or a path to a folder of checkpoint files. Does not import torch."""

import json
import os
from pathlib import Path

from batchner.errors import BatchnerError, UsageError

_VOCABULARIES = ["tokenizer.json", "vocab.txt", "vocab.json", "*.model"]
_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_WEIGHTS = ["model.safetensors", "pytorch_model.bin"]


def locate(model: str, revision: str | None = None) -> Path:
    """A local folder as it is, or the hub cache's snapshot, which is named after its commit."""
    if (folder := Path(model).expanduser()).is_dir():
        if revision is not None:
            raise UsageError(f"--revision is for hub models, and {model} is a folder. Drop it.")
    else:
        folder = _download(model, revision)
    for what, is_present in [
        ("config.json", (folder / "config.json").is_file()),
        (f"weights ({' or '.join(_WEIGHTS)})", bool(_weight_files(folder))),
        ("tokenizer", _has_tokenizer(folder)),
    ]:
        if not is_present:
            raise UsageError(
                f"The model {model} has no {what}. Give a Hugging Face checkpoint, with both the "
                "model and its tokenizer saved by save_pretrained()."
            )
    return folder


def checkpoint_files(folder: Path) -> list[Path]:
    """The files that decide what a checkpoint computes."""
    patterns = [*_VOCABULARIES, "config.json", "tokenizer_config.json", "merges.txt"]
    return sorted({path for p in patterns for path in folder.glob(p)} | set(_weight_files(folder)))


def _download(name: str, revision: str | None) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants, errors, hf_hub_download, snapshot_download

    # The variable is read at import, which the calling program may have done already.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    remedy = "Check the name or path; a private or gated model also needs HF_TOKEN."
    try:
        # This one request settles the commit, and falls back on the cache if the hub is away.
        folder = Path(
            hf_hub_download(name, "config.json", revision=revision, etag_timeout=3)
        ).parent
        if not (_has_tokenizer(folder) and _weight_files(folder)):
            for weights in _WEIGHTS:
                stem, suffix = weights.split(".")
                wanted = [*_SMALL_FILES, weights, f"{stem}-*.{suffix}"]
                snapshot_download(
                    name, revision=folder.name, allow_patterns=wanted, ignore_patterns="*/*"
                )
                if _weight_files(folder):
                    break
        return folder
    except errors.RevisionNotFoundError:
        raise UsageError(
            f"The model {name} has no revision {revision}. Check --revision."
        ) from None
    except errors.HFValidationError:
        raise UsageError(f"No such model: {name} is not a folder or a hub name. {remedy}") from None
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if getattr(response, "status_code", None) in (401, 403, 404):
            raise UsageError(
                f"No such model: {name} is not a folder, and the hub does not offer it. {remedy}"
            ) from None
        raise BatchnerError(
            f"The model {name} is not a folder or in the cache, and the hub could not be reached "
            f"({type(error).__name__}). Check the name and the network, or give a local folder."
        ) from error


def _has_tokenizer(folder: Path) -> bool:
    return any(path.is_file() for pattern in _VOCABULARIES for path in folder.glob(pattern))


def _weight_files(folder: Path) -> list[Path]:
    """The weights in the first format of which every shard is present."""
    for name in _WEIGHTS:
        files = [folder / name]
        if (index := folder / f"{name}.index.json").is_file():
            files = [folder / shard for shard in _shard_names(index)]
        if all(path.is_file() for path in files):
            return files
    return []


def _shard_names(index: Path) -> list[str]:
    try:
        return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    except (ValueError, KeyError, TypeError):
        raise UsageError(
            f"{index} does not list the model's weight files. Download or save the model again."
        ) from None
