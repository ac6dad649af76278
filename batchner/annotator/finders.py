"""The finders that a set of options asks for, loaded. Only a model brings in torch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import TYPE_CHECKING

from batchner.annotator.pieces import InPieces, scaled
from batchner.errors import UsageError
from batchner.finders.finder import Finder
from batchner.finders.merge import merge
from batchner.options import BUFFER_BYTES, ModelDefaults, Options
from batchner.progress import OnBatch
from batchner.startup import collection_paused
from batchner.text.characters import Characters
from batchner.text.spans import Spans

if TYPE_CHECKING:
    from batchner.finders.model.finder import ModelFinder

#: A CPU's batches are full with less text than a GPU's.
_CPU_PORTION, _GPU_PORTION = 192 << 10, 2 * BUFFER_BYTES
_TYPES_SHOWN = 40


@dataclass(frozen=True)
class Candidates:
    """The spans of each finder, before they are merged."""

    of_rules: list[Spans]
    of_models: list[Spans]
    #: Those of the first model.
    words: Spans | None
    counts: Counter[str]


class Finders:
    def __init__(
        self, options: Options, defaults: Sequence[ModelDefaults], revisions: Sequence[str | None]
    ) -> None:
        # Rules come first, so that a slip in one shows before a model is downloaded.
        self.rules = _load_rules(options)
        self.models = [
            _load_model(replace(each, revision=revision or each.revision), settled)
            for each, settled, revision in zip_longest(options.each_model(), defaults, revisions)
        ]
        self.on_gpu = any(model.options.device.startswith("cuda") for model in self.models)
        #: Patterns are compiled anew for each buffer, which shows only when no model runs.
        self.buffer_bytes = BUFFER_BYTES if self.models else 4 * BUFFER_BYTES
        finders: list[Finder] = [*self.models, *self.rules]
        self.types = tuple(dict.fromkeys(name for finder in finders for name in finder.types))
        self._wanted_types = options.types or self.types
        if unknown := set(self._wanted_types) - set(self.types):
            raise UsageError(
                f"--types names {', '.join(sorted(unknown))}, which no model, term or pattern "
                f"gives. Choose from {', '.join(self.types[:_TYPES_SHOWN])}."
            )

    def find(self, characters: Characters, on_batch: OnBatch, words: bool = False) -> Candidates:
        portion = _GPU_PORTION if self.on_gpu else _CPU_PORTION
        found = [
            InPieces(model, portion).find(
                characters, scaled(on_batch, 1 / len(self.models)), words and number == 0
            )
            for number, model in enumerate(self.models)
        ]
        of_rules = self.find_by_rules(characters)
        if not found:
            on_batch(0, 1.0)
        return Candidates(
            of_rules,
            [each.entities for each in found],
            found[0].words if found else None,
            sum((each.counts for each in found), Counter()),
        )

    def find_by_rules(self, characters: Characters) -> list[Spans]:
        return [rule.find(characters, lambda *_: None).entities for rule in self.rules]

    def merge(self, of_rules: Sequence[Spans], of_models: Sequence[Spans]) -> Spans:
        entities = merge(of_rules, of_models)
        return entities.picked(entities.has_label(set(self._wanted_types)))


def _load_rules(options: Options) -> list[Finder]:
    """Where two give the very same span, the earlier wins: the user's own before the built-in."""
    rules: list[Finder] = []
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
    with collection_paused():
        from batchner.finders.model.finder import ModelFinder

    return ModelFinder(options, defaults)
