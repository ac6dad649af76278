"""Loading the finders that options ask for, here or in a copy. Only a model brings in torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from batchner.corpus.input_file import InputFile
from batchner.errors import UsageError
from batchner.finders.finder import RuleFinder
from batchner.model.locate import checkpoint_files, is_gliner, is_local, locate
from batchner.options import OTHER_LANGUAGES, ModelDefaults, Options, absolute
from batchner.startup import collection_paused
from batchner.text.language import LANGUAGES, told_as

if TYPE_CHECKING:
    from batchner.finders.model.finder import ModelFinder

_TYPES_SHOWN = 40


@dataclass(frozen=True)
class Loaded:
    rules: list[RuleFinder]
    models: "list[ModelFinder]"
    #: The labels that they can give.
    types: tuple[str, ...]


@dataclass(frozen=True)
class Origin:
    """What an annotator is loaded from, and all that its pickle holds."""

    options: Options
    #: One for each model, once they are settled.
    defaults: tuple[ModelDefaults, ...] = ()
    revisions: tuple[str | None, ...] = ()
    #: `datasets` caches results by the pickle, which must change when a folder is trained anew.
    stamps: tuple[tuple[str, int, int], ...] = ()

    def load(self) -> Loaded:
        # Models come last, so that any other slip shows before one is downloaded.
        _check_languages(self.options)
        rules = _load_rules(self.options)
        asked = zip_longest(self.options.each_model(), self.defaults, self.revisions)
        models = [
            _load_model(replace(options, revision=revision or options.revision), defaults)
            for options, defaults, revision in asked
        ]
        finders: list[ModelFinder | RuleFinder] = [*models, *rules]
        types = tuple(dict.fromkeys(name for finder in finders for name in finder.types))
        if unknown := set(self.options.types or ()) - set(types):
            raise UsageError(
                f"--types names {', '.join(sorted(unknown))}, which no model, term or pattern "
                f"gives. Choose from {', '.join(types[:_TYPES_SHOWN])}."
            )
        return Loaded(rules, models, types)

    def pinned(self, models: Sequence["ModelFinder"]) -> "Origin":
        """One that names the same models and term lists from any folder and on any day."""
        options = replace(
            self.options,
            model=tuple(map(absolute, self.options.models)),
            draft=self.options.draft and absolute(self.options.draft),
            terms=tuple(map(absolute, self.options.terms)),
        )
        local = [*options.models, options.draft]
        folders = [Path(name) for name in local if name and is_local(name)]
        paths = [str(path) for folder in folders for path in checkpoint_files(folder)]
        return Origin(
            options,
            tuple(model.defaults for model in models),
            tuple(
                None if is_local(name) else model.folder.name
                for name, model in zip(options.models, models, strict=True)
            ),
            tuple(
                (f.path, f.size, f.mtime_ns) for f in map(InputFile.at, [*paths, *options.terms])
            ),
        )


def _check_languages(options: Options) -> None:
    for code in ",".join(options.languages).split(","):
        if code not in ("", OTHER_LANGUAGES) and told_as(code) not in LANGUAGES:
            raise UsageError(
                f"--model is given for {code!r}, which is not the code of a language that can be "
                f"told. Use {OTHER_LANGUAGES}=MODEL, or one of {' '.join(sorted(LANGUAGES))}."
            )


def _load_rules(options: Options) -> list[RuleFinder]:
    """Where two give the very same span, the earlier wins: the user's own before the built-in."""
    rules: list[RuleFinder] = []
    if options.terms:
        from batchner.finders.terms.finder import TermFinder
        from batchner.finders.terms.term_list import read_terms

        rules.append(TermFinder(read_terms(options.terms), options.clean is not False))
    if options.pattern or options.patterns:
        from batchner.finders.patterns.finder import BuiltInFinder, RegexFinder

        rules += [RegexFinder(*pattern.split("=", 1)) for pattern in options.pattern]
        if options.patterns:
            rules.append(BuiltInFinder(options.patterns))
    return rules


def _load_model(options: Options, defaults: ModelDefaults | None) -> "ModelFinder":
    folder = locate(options.models[0], options.revision)
    with collection_paused():
        if is_gliner(folder):
            from batchner.finders.model.gliner import GlinerFinder as Kind
        else:
            from batchner.finders.model.tagger import Tagger as Kind  # type: ignore[assignment]

    # At its commit, a model is found again without asking the hub.
    commit = None if is_local(options.models[0]) else folder.name
    model = Kind(replace(options, revision=commit), defaults)
    model.options = replace(model.options, revision=options.revision)
    return model
