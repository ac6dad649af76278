"""The settings of a run: what was asked for, completed from what the output records."""

import codecs
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchner.corpus.columns import DEFAULT_TEXT_COLUMN, fold
from batchner.corpus.records import ReadOptions
from batchner.errors import UsageError
from batchner.job.planning.fingerprints import LOCAL_REVISION, model_revision
from batchner.job.request import Job
from batchner.model.locate import locate
from batchner.options import Options, default_overlap
from batchner.output.footer import Settings
from batchner.output.state import State

if TYPE_CHECKING:
    from batchner.annotator.annotator import Annotator

_SHARED_FIELDS = {field.name for field in fields(Settings)} & {f.name for f in fields(Options)}


def wanted_settings(job: Job, recorded: Sequence[Settings], state: State) -> Settings:
    """Fields that only a model new to this output can settle are None."""
    options = job.options
    asked = {name: getattr(options, name) for name in _SHARED_FIELDS}
    asked = {name: None if value == "auto" else value for name, value in asked.items()}
    if Path(options.model).expanduser().is_dir():
        asked["revision"] = model_revision(locate(options.model, options.revision), state)
    elif options.revision:
        asked["revision"] = _commit(job, recorded)
    if options.draft and Path(options.draft).expanduser().is_dir():
        asked["draft_digest"] = model_revision(locate(options.draft), state)
    elif options.draft:
        raise UsageError(
            f"--draft {options.draft} is not a folder. Make one with batchner distill."
        )
    request = Settings(
        **asked,
        asked_revision=options.revision,
        asked_precision=asked["precision"],
        text_column=job.text_column
        or (recorded[0].text_column if recorded else None)
        or DEFAULT_TEXT_COLUMN,
        output_column=job.output_column,
        keep_columns=job.keep_columns and tuple(sorted(job.keep_columns)),
        encoding=codecs.lookup(job.encoding).name.removesuffix("-sig"),
    )
    same_model = [each for each in recorded if _is_same_model(request, each)]
    candidates = [(_completed(request, each, job), each) for each in same_model]
    # After an interrupted --overwrite there are several; go on with the one that was asked for.
    return min(candidates, key=lambda pair: len(differences(*pair)), default=[request])[0]


def _commit(job: Job, recorded: Sequence[Settings]) -> str | None:
    """A branch stays at the commit that the output was begun with, until an --overwrite."""
    model, revision = job.options.model, job.options.revision
    for each in recorded:
        is_pinned = (each.model, each.asked_revision) == (model, revision) and not job.overwrite
        if is_pinned or each.revision == revision:
            return each.revision
    return locate(model, revision).name


def _is_same_model(wanted: Settings, recorded: Settings) -> bool:
    if wanted.revision is None:
        return wanted.model == recorded.model and not _is_local(recorded)
    return wanted.revision == recorded.revision


def _is_local(settings: Settings) -> bool:
    return (settings.revision or "").startswith(LOCAL_REVISION)


def _completed(request: Settings, recorded: Settings, job: Job) -> Settings:
    window = request.window or recorded.default_window
    assert window is not None
    # A job that began on a GPU must not crawl on unnoticed on a CPU.
    device = request.device or ("cuda" if recorded.device == "cuda" else None)
    has_moved = device is not None and device.partition(":")[0] != recorded.device
    return replace(
        request,
        revision=recorded.revision,
        scheme=request.scheme or recorded.default_scheme,
        window=window,
        overlap=default_overlap(window) if request.overlap is None else request.overlap,
        precision=request.precision or (None if has_moved else recorded.precision),
        text_column=job.text_column or recorded.text_column,
        device=device,
    )


def differences(wanted: Settings, recorded: Settings) -> list[str]:
    """What would make `wanted` give other results, in the user's words."""
    if not _is_same_model(wanted, recorded):
        return [f"--model is {_model_name(wanted)}, was {_model_name(recorded)}"]
    skipped = {"model", "revision"}
    # A job that was moved between GPU and CPU holds parts in the precision of each.
    if wanted.precision is None or (not wanted.asked_precision and _is_elsewhere(wanted, recorded)):
        skipped.add("precision")
    if fold(wanted.text_column) == fold(recorded.text_column):
        skipped.add("text_column")
    return [
        f"--{name.removesuffix('_digest').replace('_', '-')} is {_show(now)}, was {_show(before)}"
        for name in (field.name for field in fields(Settings) if field.compare)
        if name not in skipped
        and (now := getattr(wanted, name)) != (before := getattr(recorded, name))
    ]


def _is_elsewhere(wanted: Settings, recorded: Settings) -> bool:
    return (wanted.device or "cpu").partition(":")[0] != recorded.device


def annotator_options(settings: Settings) -> dict[str, Any]:
    chosen = {name: getattr(settings, name) for name in _SHARED_FIELDS}
    if _is_local(settings):
        del chosen["revision"]
    return {name: value for name, value in chosen.items() if value is not None}


def read_options(settings: Settings) -> ReadOptions:
    column = None if settings.text_column == DEFAULT_TEXT_COLUMN else settings.text_column
    return ReadOptions(column, settings.keep_columns, settings.encoding)


def settled_by(annotator: "Annotator", settings: Settings) -> Settings:
    options, tagger = annotator.options, annotator.tagger
    return replace(
        settings,
        revision=settings.revision or tagger.folder.name,
        scheme=options.scheme,
        window=options.window,
        overlap=options.overlap,
        precision=options.precision,
        device=tagger.hardware.device.type,
        default_scheme=tagger.default_scheme,
        default_window=tagger.default_window,
    )


def _model_name(settings: Settings) -> str:
    if settings.revision is None:
        return settings.model
    return f"{settings.model} (revision {settings.revision.removeprefix(LOCAL_REVISION)[:12]})"


def _show(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return ",".join(value)
    return "unset" if value is None else str(value)
