"""From a hub name or a path to a folder of checkpoint files. Does not import torch."""

import errno
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from batchner.errors import BatchnerError, UsageError
from batchner.startup import expanded

GLINER_CONFIG = "gliner_config.json"
_VOCABULARIES = ["tokenizer.json", "vocab.txt", "vocab.json", "*.model"]
_TOKENIZER_FILES = ["tokenizer*.json", "special_tokens_map.json", "added_tokens.json"]
_TOKENIZER_SOURCES = ["*vocab*.txt", "*vocab*.json", "merges.txt", "*.model"]
_CACHE_FAULTS = (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EDQUOT)
_PATIENCE_SECONDS = 3
_WEIGHTS = ["model.safetensors", "pytorch_model.bin"]


def is_local(model: str) -> bool:
    """Whether it names a folder, and not a model on the hub."""
    return expanded(model).is_dir()


def is_gliner(folder: Path) -> bool:
    """Whether the checkpoint finds types by name, and has no labels of its own."""
    return (folder / GLINER_CONFIG).is_file()


def locate(model: str, revision: str | None = None) -> Path:
    """A local folder as it is, or the hub cache's snapshot, which is named after its commit."""
    if is_local(model):
        folder = expanded(model)
        if revision is not None:
            raise UsageError(f"--revision is for hub models, and {model} is a folder. Drop it.")
    else:
        folder = _download(model, revision)
    for what, is_present in [
        ("config.json", (folder / "config.json").is_file()),
        (f"weights ({' or '.join(_WEIGHTS)}, or all its shards)", bool(_weight_files(folder))),
        ("tokenizer", _has_tokenizer(folder)),
    ]:
        if not is_present:
            raise UsageError(
                f"The model {model} has no {what}. Give a Hugging Face checkpoint, with both the "
                "model and its tokenizer saved by save_pretrained()."
            )
    return folder


def checkpoint_files(folder: Path) -> list[Path]:
    """The files that decide what a checkpoint computes. Outputs record a digest of just these."""
    patterns = [*_VOCABULARIES, "config.json", "tokenizer_config.json", "merges.txt"]
    return sorted({path for p in patterns for path in folder.glob(p)} | set(_weight_files(folder)))


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import constants, errors, hf_hub_download

    constants.HF_HUB_DISABLE_TELEMETRY = True
    remedy = "Check the name or path; a private or gated model also needs HF_TOKEN."
    try:
        # This one request settles the commit, and falls back on the cache if the hub is away.
        config = hf_hub_download(
            name, "config.json", revision=revision, etag_timeout=_PATIENCE_SECONDS
        )
        _complete(name, Path(config).parent)
        return Path(config).parent
    except errors.RevisionNotFoundError:
        raise UsageError(
            f"The model {name} has no revision {revision}. Check --revision."
        ) from None
    except errors.HFValidationError:
        raise UsageError(f"No such model: {name} is not a folder or a hub name. {remedy}") from None
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        if isinstance(error, OSError) and error.errno in _CACHE_FAULTS:
            raise BatchnerError(
                f"The model {name} cannot be stored in {constants.HF_HUB_CACHE}: {error.strerror}. "
                "Set HF_HOME to a folder that this user can write to, and that has room."
            ) from None
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if getattr(response, "status_code", None) in (401, 403, 404):
            raise UsageError(
                f"No such model: {name} is not a folder, and the hub does not offer it. {remedy}"
            ) from None
        raise BatchnerError(
            f"The model {name} is not a folder or whole in the cache, and could not be downloaded "
            f"({type(error).__name__}). Check the name and the network, or give a local folder."
        ) from error


def _complete(name: str, folder: Path) -> None:
    """Fetches what the snapshot lacks, by the hub client's own list of the commit's files."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    if not _is_listed(name, folder) and not _hub_answers(name, folder):
        _require_usable(name, folder)
        return

    class BarIfSlow(tqdm):
        def __init__(self, *arguments: Any, **settings: Any) -> None:
            super().__init__(*arguments, **settings, delay=1)

    # One form of the tokenizer and of the weights is enough, so one that is cached is kept.
    sources = [] if (folder / "tokenizer.json").is_file() else _TOKENIZER_SOURCES
    cached = [path.suffix for path in _weight_files(folder)]
    for weights in sorted(map(Path, _WEIGHTS), key=lambda each: each.suffix not in cached):
        shards = [f"{weights}.index.json", f"{weights.stem}-*{weights.suffix}"]
        snapshot_download(
            name,
            revision=folder.name,
            allow_patterns=[*_TOKENIZER_FILES, *sources, str(weights), *shards],
            ignore_patterns="*/*",
            tqdm_class=BarIfSlow,
        )
        if _weight_files(folder):
            break
    if not _is_listed(name, folder):
        _require_usable(name, folder)


def _is_listed(name: str, folder: Path) -> bool:
    from huggingface_hub import errors, get_cached_repo_tree

    with suppress(errors.CachedRepoTreeNotFoundError):
        return bool(get_cached_repo_tree(name, revision=folder.name))
    return False


def _hub_answers(name: str, folder: Path) -> bool:
    """Asked first, since the request for a list of files has no time limit."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with suppress(Exception):  # as in `_download`
        url = hf_hub_url(name, "config.json", revision=folder.name)
        return bool(get_hf_file_metadata(url, timeout=_PATIENCE_SECONDS))
    return False


def _require_usable(name: str, folder: Path) -> None:
    """With no list of files to go by, as in a cache that transformers filled."""
    from huggingface_hub import errors, try_to_load_from_cache

    # Without its settings a tokenizer still loads, but reads differently. None means "not known".
    settings = try_to_load_from_cache(name, "tokenizer_config.json", revision=folder.name)
    if settings is None or not (_has_tokenizer(folder) and _weight_files(folder)):
        raise errors.LocalEntryNotFoundError(f"{folder} is not whole.")


def _has_tokenizer(folder: Path) -> bool:
    return any(path.is_file() for pattern in _VOCABULARIES for path in folder.glob(pattern))


def _weight_files(folder: Path) -> list[Path]:
    """The weights in the first format of which every shard is present."""
    for name in _WEIGHTS:
        if (index := folder / f"{name}.index.json").is_file():
            shards = [folder / shard for shard in _shard_names(index)]
            if all(path.is_file() for path in shards):
                return shards
        # Saving one file in place of shards leaves their index behind.
        if (folder / name).is_file():
            return [folder / name]
    return []


def _shard_names(index: Path) -> list[str]:
    try:
        return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    except (ValueError, KeyError, TypeError):
        raise UsageError(
            f"{index} does not list the model's weight files. Download or save the model again."
        ) from None
