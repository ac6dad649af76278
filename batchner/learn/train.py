"""From labelled examples to a checkpoint.

A first model learns from the training examples, and the held-out ones score it. Small gold can
spare none, so the model then learns those too. If there is unlabelled text, the first model labels
it, and a second one learns from both.
"""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from batchner.annotator.annotator import Annotator
from batchner.errors import UsageError
from batchner.finders.model.probe import SENTENCE_WINDOW
from batchner.learn.augment import label_with, mentions_in, mixed_epochs, with_names_swapped
from batchner.learn.destination import Destination, model_card, open_destination
from batchner.learn.evaluate import Evaluation, evaluate
from batchner.learn.fit import Fitted, fit, training_hardware
from batchner.learn.flat_examples import FlatExamples
from batchner.learn.gold.examples import Example, Notes, types_of
from batchner.learn.held_out import HeldOutF1, entity_count, is_bare_name, split
from batchner.learn.recipe import Base, Recipe, base_for, choose_recipe, languages_in, load_base
from batchner.learn.targets import (
    Record,
    TrainingWindows,
    choose_record,
    labels_for,
    windows_of,
)
from batchner.model.checkpoint import longest_window
from batchner.model.hardware import Hardware
from batchner.printable import counted

log = logging.getLogger(__name__)

# In entities. Gold with fewer is small: its names are swapped, and all of it is learnt.
_AMPLE_GOLD = 2000
# With fewer held-out entities, which epoch scores best is chance.
_FEWEST_TO_CHOOSE_BY = 100
_FEWEST_IN_CONTEXT = 10
# The held-out examples catch up in a few gentle epochs, in which each comes several times.
_CATCH_UP_EPOCHS, _CATCH_UP_RATE, _CATCH_UP_COPIES = 0.2, 0.5, 3


@dataclass(frozen=True)
class Trained:
    base: str
    languages: list[str]
    #: What the saved model has learnt from.
    training_examples: int
    unlabelled_texts: int
    labels: list[str]
    record: Record
    recipe: Recipe
    #: These two are of the last model that had not learnt the held-out examples.
    fitted: Fitted
    evaluation: Evaluation
    #: A sentence that says what the evaluation rests on.
    scored: str


def train(
    examples: Sequence[Example],
    dev: Sequence[Example] | None,
    base: str | None,
    output: str,
    *,
    unlabelled: Sequence[str] = (),
    revision: str | None = None,
    window: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    seed: int = 0,
    **choices: Any,
) -> Trained:
    """`choices` are those of `choose_recipe`."""
    _refuse_bare_names(examples)
    hardware, notes = training_hardware(device, precision, threads), Notes()
    training, held_out = split(examples, dev, seed, notes)
    labels, languages = labels_for(types_of(examples)), languages_in(examples)
    is_small = entity_count(examples) < _AMPLE_GOLD
    learns_held_out = is_small and dev is None
    gold = [*training, *held_out] if learns_held_out else training

    with open_destination(output, overwrite) as destination:
        start = load_base(base or base_for(languages), revision, labels, seed)
        _warn_of_lost_types(start, types_of(examples), output)
        record = _record(gold, start, window, notes)
        for line in notes.lines():
            log.warning("%s", line)
        can_choose = not is_small and entity_count(held_out) >= _FEWEST_TO_CHOOSE_BY
        size = windows_of(training, start.tokenizer, record, labels).lengths
        recipe = choose_recipe(size, start.width, can_choose, seed=seed, **choices)
        log.info(
            f"Training on {len(training):,} examples with {len(held_out):,} held out: "
            f"{len(labels) // 2} types, {recipe.epochs} epochs, "
            f"{hardware.precision} on {hardware.device}, from {start.name}."
        )
        load = partial(Annotator, device=device, precision=precision, threads=threads)
        learner = _Learner(start, labels, record, recipe, hardware, destination, load)
        judges = held_out if can_choose or recipe.patience else []

        fitted = learner.learn_gold(training, is_small, judges)
        if learns_held_out:
            evaluation = evaluate(learner.annotator(), held_out)
            if unlabelled:
                learner.learn_again_with(unlabelled, gold)
            else:
                learner.catch_up(training, held_out)
        else:
            if unlabelled:
                fitted = learner.learn_again_with(unlabelled, gold, judges)
            evaluation = evaluate(learner.annotator(), held_out)

        trained = Trained(
            base=start.name,
            languages=languages,
            training_examples=len(gold),
            unlabelled_texts=len(unlabelled),
            labels=labels,
            record=record,
            recipe=recipe,
            fitted=fitted,
            evaluation=replace(evaluation, options=replace(evaluation.options, model=output)),
            scored=_what_scores_rest_on(evaluation, learns_held_out, bool(judges)),
        )
        learner.stage()
        destination.publish(*_describe(trained))
    return trained


@dataclass
class _Learner:
    """Teaches the model of its `base`, in rounds that each can go on after an interruption."""

    base: Base
    labels: list[str]
    record: Record
    recipe: Recipe
    hardware: Hardware
    destination: Destination
    load: Callable[[str], Annotator]
    _rounds: int = 0
    _staged: Path | None = None

    def learn_gold(self, gold: Sequence[Example], swaps: bool, judges: Sequence[Example]) -> Fitted:
        if not swaps:
            return self._fit([self._windows(gold)] * self.recipe.epochs, self.recipe, judges)
        epochs = with_names_swapped(
            [gold] * self.recipe.epochs, mentions_in(gold), self.recipe.seed
        )
        return self._fit(map(self._windows, epochs), self.recipe, judges)

    def catch_up(self, learnt: Sequence[Example], held_out: Sequence[Example]) -> None:
        log.info("Learning the held-out examples too.")
        count = math.ceil(_CATCH_UP_EPOCHS * self.recipe.epochs)
        gentle = replace(self.recipe, learning_rate=_CATCH_UP_RATE * self.recipe.learning_rate)
        epoch = [*learnt, *list(held_out) * _CATCH_UP_COPIES]
        epochs = with_names_swapped([epoch] * count, mentions_in(epoch), self.recipe.seed)
        self._fit(map(self._windows, epochs), gentle)

    def learn_again_with(
        self, texts: Sequence[str], gold: Sequence[Example], judges: Sequence[Example] = ()
    ) -> Fitted:
        """From the base again: a model that goes on from its own labels learns nothing new."""
        log.info(f"Labelling {counted(len(texts), 'text')}, and training again with those too.")
        labelled, sure_mentions = label_with(self.annotator(), texts, gold)
        seed = self.recipe.seed + 1
        self.base.model = load_base(self.base.name, self.base.revision, self.labels, seed).model
        mixed = mixed_epochs(gold, labelled, self.recipe.epochs, seed)
        epochs = with_names_swapped(mixed, [*mentions_in(gold), *sure_mentions], seed)
        return self._fit(map(self._windows, epochs), self.recipe, judges)

    def annotator(self) -> Annotator:
        return self.load(str(self.stage()))

    def stage(self) -> Path:
        if self._staged is None:
            base = self.base
            self._staged = self.destination.stage(base.model, base.stock_tokenizer, self.record)
        return self._staged

    def _windows(self, examples: Sequence[Example]) -> TrainingWindows:
        return windows_of(examples, self.base.tokenizer, self.record, self.labels)

    def _fit(
        self, epochs: Iterable[TrainingWindows], recipe: Recipe, judges: Sequence[Example] = ()
    ) -> Fitted:
        self._rounds, self._staged = self._rounds + 1, None
        score = None
        if judges:
            score = HeldOutF1(judges, self.base.tokenizer, self.labels, self.record, self.hardware)
        identity = repr([(example.text, example.spans) for example in judges])
        scratch = self.destination.scratch / f"round-{self._rounds}"
        return fit(self.base.model, list(epochs), recipe, score, self.hardware, scratch, identity)


def _refuse_bare_names(examples: Sequence[Example]) -> None:
    named = [example for example in examples if example.spans]
    bare = [example for example in named if is_bare_name(example)]
    if len(named) - len(bare) < min(_FEWEST_IN_CONTEXT, len(named) / 2):
        raise UsageError(
            f"{len(bare):,} of the {len(named):,} labelled examples are a name and nothing else, "
            f"such as the one at {bare[0].place}. A model learns from the words around a name, so "
            "it would tag every word. To find a list of names, give it to annotate with --terms. "
            "To train, label the names in whole sentences."
        )


def _warn_of_lost_types(base: Base, types: Sequence[str], output: str) -> None:
    if lost := [name for name in base.types if name not in types]:
        log.warning(
            f"The base tags {', '.join(lost)}, and the gold does not. These types will be lost, "
            "and the new model may give such names one of yours. To keep them, label them in the "
            f"gold too, or annotate with both models: --model {base.name} --model {output}"
        )


def _record(gold: Sequence[Example], base: Base, window: int | None, notes: Notes) -> Record:
    longest = longest_window(base.model.config)
    if window and longest and window > longest:
        raise UsageError(f"--window is {window}, but the base reads at most {longest} tokens.")
    flat = FlatExamples.of(gold)
    record = choose_record(flat, base.tokenizer, min(SENTENCE_WINDOW, longest or SENTENCE_WINDOW))
    text = record.preprocessor(base.tokenizer)(flat.characters)
    unit = "token" if record.aggregation == "token" else "word"
    for place in flat.cut_units(text, record.aggregation):
        notes.add(f"Spans that cut a {unit}, which the model can only learn whole", place)
    return record if window is None else replace(record, window=window)


def _what_scores_rest_on(evaluation: Evaluation, were_learnt: bool, chose_epoch: bool) -> str:
    sentence = (
        f"The scores rest on {counted(evaluation.overall.support, 'entity', 'entities')} in "
        f"{counted(evaluation.examples, 'held-out example')}."
    )
    if were_learnt:
        sentence += " They were taken before the model went on to learn those too."
    if chose_epoch:
        sentence += " The same examples chose the best epoch, so expect a little less on new text."
    return sentence


def _describe(trained: Trained) -> tuple[str, dict[str, Any]]:
    """The model card and the manifest's facts. Neither quotes the user's text."""
    summary = (
        f"Trained by `batchner train` on {counted(trained.training_examples, 'example')}, and "
        f"scored by exact spans, in percent. {trained.scored}"
    )
    settings = asdict(trained.record) | asdict(trained.recipe)
    settings["best_epoch"] = trained.fitted.best_epoch
    settings["unlabelled_texts"] = trained.unlabelled_texts
    scores = trained.evaluation.types | {"all types": trained.evaluation.overall}
    facts = settings | {"scores": {name: asdict(score) for name, score in scores.items()}}
    return model_card(trained.base, summary, scores, settings, trained.languages), facts
