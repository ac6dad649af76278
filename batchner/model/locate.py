"""From a hub name or a path to a folder of checkpoint files. Does not import torch."""

import errno
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from batchner.errors import BatchnerError, UsageError
from batchner.startup import expanded

GLINER_CONFIG = "gliner_config.json"
_CARD = "README.md"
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
    folder = _folder_of(model, revision, _WEIGHTS)
    if lacking := _lacking(folder, _WEIGHTS):
        raise UsageError(
            f"The model {model} has no {lacking}. Give a Hugging Face checkpoint, with both the "
            "model and its tokenizer saved by save_pretrained()."
        )
    return folder


def locate_tagger(model: str, revision: str | None = None) -> Path:
    """For the uses that need a label for each token."""
    folder = locate(model, revision)
    if is_gliner(folder):
        raise UsageError(
            f"The model {model} is a GLiNER, which can find entities but cannot be a base, a "
            "teacher or a draft. Annotate a sample with it, export and correct that, and train "
            "another model on the result."
        )
    return folder


def locate_without_weights(model: str) -> Path:
    """For its config and tokenizer alone."""
    return _folder_of(model, None, [])


def checkpoint_files(folder: Path) -> list[Path]:
    """The files that decide what a checkpoint computes. Outputs record a digest of just these."""
    patterns = [*_VOCABULARIES, "config.json", GLINER_CONFIG, "tokenizer_config.json", "merges.txt"]
    return sorted({path for p in patterns for path in folder.glob(p)} | set(weight_files(folder)))


def _folder_of(model: str, revision: str | None, weights: list[str]) -> Path:
    if not is_local(model):
        return _download(model, revision, weights)
    if revision is not None:
        raise UsageError(f"--revision is for hub models, and {model} is a folder. Drop it.")
    return expanded(model)


def _lacking(folder: Path, weights: list[str]) -> str | None:
    """The first part that a checkpoint needs and has not. A GLiNER may borrow its tokenizer."""
    if not (is_gliner(folder) or (folder / "config.json").is_file()):
        return "config.json"
    if weights and not weight_files(folder):
        return f"weights ({' or '.join(weights)}, or all its shards)"
    return None if is_gliner(folder) or _has_tokenizer(folder) else "tokenizer"


def _download(name: str, revision: str | None, weights: list[str]) -> Path:
    from huggingface_hub import constants, errors

    constants.HF_HUB_DISABLE_TELEMETRY = True
    remedy = "Check the name or path; a private or gated model also needs HF_TOKEN."
    try:
        config = _download_config(name, revision)
        _complete(name, config, weights)
        return config.parent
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


def _download_config(name: str, revision: str | None) -> Path:
    """This request settles the commit, and falls back on the cache if the hub is away."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    def download(file: str) -> Path:
        return Path(hf_hub_download(name, file, revision=revision, etag_timeout=_PATIENCE_SECONDS))

    if not isinstance(try_to_load_from_cache(name, GLINER_CONFIG, revision=revision), str):
        with suppress(errors.RemoteEntryNotFoundError):
            return download("config.json")
    return download(GLINER_CONFIG)


def _complete(name: str, config: Path, weights: list[str]) -> None:
    """Fetches what the snapshot lacks, by the hub client's own list of the commit's files."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    folder = config.parent
    if not _listed_files(name, folder) and not _hub_answers(name, config):
        _require_usable(name, folder, weights)
        return

    class BarIfSlow(tqdm):
        def __init__(self, *arguments: Any, **settings: Any) -> None:
            super().__init__(*arguments, **settings, delay=1)

    def download(*patterns: str) -> None:
        snapshot_download(
            name,
            revision=folder.name,
            allow_patterns=list(patterns),
            ignore_patterns="*/*",
            tqdm_class=BarIfSlow,
        )

    # One form of the tokenizer and of the weights is enough, so one that is cached is kept.
    sources = [] if (folder / "tokenizer.json").is_file() else _TOKENIZER_SOURCES
    download(GLINER_CONFIG, *_TOKENIZER_FILES, *sources)
    cached = [path.suffix for path in weight_files(folder)]
    for form in sorted(map(Path, weights), key=lambda each: each.suffix not in cached):
        download(str(form), f"{form}.index.json", f"{form.stem}-*{form.suffix}")
        if weight_files(folder):
            break
    listed = _listed_files(name, folder)
    if not listed:
        _require_usable(name, folder, weights)
    # The card names the model's languages, but the model runs without it.
    if _CARD in listed and not (folder / _CARD).exists() and _hub_answers(name, config):
        download(_CARD)


def _listed_files(name: str, folder: Path) -> set[str]:
    from huggingface_hub import errors, get_cached_repo_tree

    with suppress(errors.CachedRepoTreeNotFoundError):
        return {file.path for file in get_cached_repo_tree(name, revision=folder.name)}
    return set()


def _hub_answers(name: str, config: Path) -> bool:
    """Asked first, since the request for a list of files has no time limit."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with suppress(Exception):  # as in `_download`
        url = hf_hub_url(name, config.name, revision=config.parent.name)
        return bool(get_hf_file_metadata(url, timeout=_PATIENCE_SECONDS))
    return False


def _require_usable(name: str, folder: Path, weights: list[str]) -> None:
    """With no list of files to go by, as in a cache that transformers filled."""
    from huggingface_hub import errors, try_to_load_from_cache

    # Without its settings a tokenizer still loads, but reads differently. None means "not known".
    settings = try_to_load_from_cache(name, "tokenizer_config.json", revision=folder.name)
    if (settings is None and _has_tokenizer(folder)) or _lacking(folder, weights):
        raise errors.LocalEntryNotFoundError(f"{folder} is not whole.")


def _has_tokenizer(folder: Path) -> bool:
    return any(path.is_file() for pattern in _VOCABULARIES for path in folder.glob(pattern))


def weight_files(folder: Path) -> list[Path]:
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
