"""The settings of a run: what was asked for, completed from what the output records."""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import structs

from batchner.corpus.column_paths import or_default
from batchner.corpus.input_file import InputFile
from batchner.corpus.schema import fold
from batchner.errors import UsageError
from batchner.finders.terms.term_list import terms_digest
from batchner.job.request import Job
from batchner.model.locate import checkpoint_files, is_local, locate
from batchner.options import Options
from batchner.output.contents import files_digest
from batchner.output.footer import Model, Segment, Settings, Source, encode, release
from batchner.output.state import State

if TYPE_CHECKING:
    from batchner.annotator.annotator import Annotator

_LOCAL_REVISION = "sha256:"
#: Every other field of `Options` is a setting.
_NOT_SETTINGS = ("model", "revision", "device", "threads")
_OPEN = (None, "auto")


def wanted_settings(job: Job, recorded: Sequence[Settings], state: State) -> Settings:
    """What only loading the models can settle is taken from the closest of the `recorded`."""
    options, privacy = job.options, job.privacy
    privacy.check_records(recorded, job.output, state)
    asked = _plain(_as_settings(options)) | {
        "text_column": list(job.text_columns or _text_columns(recorded)),
        "keep_columns": job.keep_columns and sorted(job.keep_columns),
        "encoding": codecs.lookup(job.encoding).name.removesuffix("-sig"),
        **job.product.settings(),
    }
    if options.draft:
        if not is_local(options.draft):
            raise UsageError(
                f"--draft {options.draft} is not a folder. Make one with batchner distill."
            )
        asked["draft"] = _revision(job, options.draft, None, (), state)
    if options.terms:
        asked["terms"] = terms_digest(options.terms)
    for name in ("terms", "pattern", *job.product.secrets):
        # What an output has long held in the clear, such as a key's check value, stays comparable.
        if not any(each.asked.get(name) == asked[name] for each in recorded):
            asked[name] = privacy.setting(asked[name])
    models = tuple(
        Model(name, _revision(job, name, each.revision, recorded, state), each.revision)
        for name, each in zip(options.models, options.each_model(), strict=True)
    )
    request = Settings(_plain(asked), models, privacy.is_private, privacy.salt_check)
    candidates = [(_completed(job, request, each), each) for each in recorded]
    # After an interrupted --overwrite there are several; go on with the one that was asked for.
    wanted, closest = min(candidates, key=_distance, default=(request, request))
    if differences(wanted, closest):
        models = tuple(structs.replace(model, defaults=None) for model in wanted.models)
        return structs.replace(wanted, models=models)
    return wanted


def settled_by(annotator: "Annotator", job: Job, settings: Settings) -> Settings:
    models = tuple(
        structs.replace(
            model,
            revision=model.revision or loaded.folder.name,
            defaults=loaded.defaults,
            settled=_settled(asked, loaded.options)
            | {"device": loaded.options.device.split(":")[0]},
        )
        for model, asked, loaded in zip(
            settings.models, job.options.each_model(), annotator.models, strict=True
        )
    )
    return structs.replace(settings, models=models, release=release(), types=annotator.types)


def differences(wanted: Settings, recorded: Settings) -> list[str]:
    """What would make `wanted` give other results, in the user's words.

    An option that is given as before is no difference, even where "auto" has changed its meaning.
    """
    has_same_languages = _asked(wanted, "languages") == _asked(recorded, "languages")
    if not (_has_same_models(wanted, recorded) and has_same_languages):
        return [f"--model is {_model_names(wanted)}, was {_model_names(recorded)}"]
    found = []
    for name in wanted.asked | recorded.asked:
        now, before = _in_force(wanted, name), _in_force(recorded, name)
        is_as_before = _comparable(wanted, name) == _comparable(recorded, name)
        # Each machine has its own best precision.
        is_free = name == "precision" and wanted.asked[name] == "auto"
        if is_as_before or is_free or now == before:
            continue
        if name.isupper():  # a secret from the environment, of which only a check value is stored
            found += [] if None in (*now, *before) else [f"{name} holds another key"]
        else:
            found.append(f"--{name.replace('_', '-')} is {_show(now)}, was {_show(before)}")
    return found


def differences_from(settings: Settings | None) -> Callable[[Segment], list[str]]:
    """Gives the differences of any stored segment, quickly. Without settings there are none."""
    differing = cache(lambda recorded: differences(settings, recorded) if settings else [])
    return lambda segment: differing(segment.settings)


def outdated(job: Job, settings: Settings) -> Callable[[Segment], bool]:
    """Says of a stored segment whether the job does it again, if it can."""
    differing = differences_from(settings if job.overwrite else None)
    return lambda segment: segment.sample not in (None, job.sample) or bool(differing(segment))


def refuse_other_settings(
    job: Job, settings: Settings, stored: Sequence[Segment], is_orphan: Callable[[Source], bool]
) -> None:
    """An orphan's rows cannot be done again, so they keep their settings through an --overwrite."""
    differences_of = differences_from(settings)
    differing = list(filter(differences_of, stored))
    orphans = [each for each in differing if is_orphan(each.source)]
    are_leftovers = len(differing) == len(orphans) < len(stored)
    if differing and not (job.overwrite or are_leftovers):
        raise other_settings(job, differences_of(differing[-1]))
    if orphans and not job.privacy.keeps_outdated_rows:
        raise UsageError(
            f"The output {job.output} has rows that were redacted with other settings "
            f"({'; '.join(differences_of(orphans[-1]))}), and their inputs are gone. "
            "Put those back, repeat the earlier settings, or choose another output."
        )


def other_settings(job: Job, found: Sequence[str]) -> UsageError:
    return UsageError(
        f"The output {job.output} was made with other settings: {'; '.join(found)}. Repeat "
        "the earlier settings, add --overwrite to do the rows again, or choose another output."
    )


def pinned_revisions(settings: Settings) -> list[str | None]:
    """For each model, the hub commit that it must be loaded at, if any."""
    return [None if _was_local(model) else model.revision for model in settings.models]


def _revision(
    job: Job, name: str, revision: str | None, recorded: Sequence[Settings], state: State
) -> str | None:
    """A folder is known by its files, and a hub model by its commit."""
    if is_local(name):
        paths = checkpoint_files(locate(name, revision))
        return _LOCAL_REVISION + files_digest(
            [InputFile.at(str(p.resolve())) for p in paths], state
        )
    if revision is None:
        return None
    for model in (model for each in recorded for model in each.models):
        # A branch stays at the commit that the output was begun with, until an --overwrite.
        is_pinned = (model.name, model.asked_revision) == (name, revision) and not job.overwrite
        if is_pinned or model.revision == revision:
            return model.revision
    return locate(name, revision).name


def _completed(job: Job, request: Settings, recorded: Settings) -> Settings:
    models = []
    for model, options in zip(request.models, job.options.each_model(), strict=True):
        if earlier := next((each for each in recorded.models if _is_same(model, each)), None):
            in_force = options.with_defaults(earlier.defaults) if earlier.defaults else options
            settled = _settled(options, in_force) | {"device": earlier.settled["device"]}
            model = Model(model.name, earlier.revision, options.revision, earlier.defaults, settled)
        models.append(model)
    return structs.replace(request, models=tuple(models))


def _distance(pair: tuple[Settings, Settings]) -> tuple[bool, int, bool]:
    wanted, recorded = pair
    is_unprobed = any(model.defaults is None for model in wanted.models)
    return not _has_same_models(wanted, recorded), len(differences(wanted, recorded)), is_unprobed


def _has_same_models(wanted: Settings, recorded: Settings) -> bool:
    is_as_many = len(wanted.models) == len(recorded.models)
    return is_as_many and all(map(_is_same, wanted.models, recorded.models))


def _is_same(wanted: Model, recorded: Model) -> bool:
    if wanted.revision is None:
        return wanted.name == recorded.name and not _was_local(recorded)
    return wanted.revision == recorded.revision


def _was_local(model: Model) -> bool:
    return (model.revision or "").startswith(_LOCAL_REVISION)


def _text_columns(recorded: Sequence[Settings]) -> Sequence[str]:
    return or_default(recorded[0].asked["text_column"] if recorded else ())


def _as_settings(options: Options) -> dict[str, Any]:
    return {name: value for name, value in asdict(options).items() if name not in _NOT_SETTINGS}


def _settled(asked: Options, in_force: Options) -> dict[str, Any]:
    now = _as_settings(in_force)
    left_open = (name for name, value in _as_settings(asked).items() if value in _OPEN)
    return _plain({name: now[name] for name in left_open if now[name] not in _OPEN})


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """As they will be when they are read back."""
    return msgspec.json.decode(encode(values), type=dict[str, Any])


@cache
def _defaults() -> dict[str, Any]:
    return _plain(_as_settings(Options()))


def _asked(settings: Settings, name: str) -> Any:
    """An option that is younger than the record was not given."""
    return settings.asked.get(name, _defaults().get(name))


def _comparable(settings: Settings, name: str) -> Any:
    value = _asked(settings, name)
    if name == "text_column":
        return [fold(column) for column in value]
    if name == "min_score" and not any(
        m.defaults and m.defaults.min_score for m in settings.models
    ):
        return value or 0.0  # for these models, to give none is to give 0
    return sorted(value) if name == "types" and value else value


def _in_force(settings: Settings, name: str) -> list[Any]:
    """The option's values among the models."""
    asked = _asked(settings, name)
    return [model.settled.get(name, asked) for model in settings.models] or [asked]


def _model_names(settings: Settings) -> str:
    def describe(name: str, model: Model) -> str:
        revision = (model.revision or "").removeprefix(_LOCAL_REVISION)[:12]
        return f"{name} (revision {revision})" if revision else name

    return " and ".join(map(describe, settings.model_names(), settings.models)) or "none"


def _show(values: list[Any]) -> str:
    def show(value: Any) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        if isinstance(value, list):
            return ",".join(value) or "unset"
        return "unset" if value is None else str(value)

    return " and ".join(dict.fromkeys(map(show, values)))
