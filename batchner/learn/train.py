"""From labelled examples to a checkpoint."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from batchner.annotator.annotator import Annotator
from batchner.errors import UsageError
from batchner.finders.model.probe import SENTENCE_WINDOW
from batchner.learn.destination import model_card, open_destination
from batchner.learn.evaluate import Evaluation, evaluate
from batchner.learn.fit import Fitted, fit, training_hardware
from batchner.learn.flat_examples import FlatExamples
from batchner.learn.gold.examples import Example, Notes, types_of
from batchner.learn.held_out import HeldOutF1, hold_out, without_held_out
from batchner.learn.recipe import Base, Recipe, choose_recipe, load_base
from batchner.learn.targets import Record, choose_record, labels_for, token_labels, training_windows
from batchner.model.checkpoint import longest_window

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    training_examples: int
    labels: list[str]
    record: Record
    recipe: Recipe
    fitted: Fitted
    #: Of the saved checkpoint, on the held-out examples.
    evaluation: Evaluation


def train(
    examples: Sequence[Example],
    dev: Sequence[Example] | None,
    base: str,
    output: str,
    *,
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
    hardware, notes = training_hardware(device, precision, threads), Notes()
    training, held_out = _split(examples, dev, seed, notes)
    labels = labels_for(types_of(examples))
    with open_destination(output, overwrite) as destination:
        start = load_base(base, revision, labels, seed)
        # Raw text is what `annotate` will meet, so even pre-split gold is split by the word rule.
        flat = FlatExamples.of(sorted(training, key=lambda example: (example.text, example.spans)))
        record = _record(flat, start, window)
        text = record.preprocessor(start.tokenizer)(flat.characters)
        unit = "token" if record.aggregation == "token" else "word"
        for place in flat.cut_units(text, record.aggregation):
            notes.add(f"Spans that cut a {unit}, which the model can only learn whole", place)
        for line in notes.lines():
            log.warning("%s", line)

        targets = token_labels(flat, text, labels, record.aggregation)
        windows = training_windows(start.tokenizer, text, targets, record.aggregation)
        width = start.model.config.hidden_size
        recipe = choose_recipe(len(windows.ids), len(windows.lengths), width, seed=seed, **choices)
        log.info(
            f"Training on {len(training):,} examples with {len(held_out):,} held out: "
            f"{len(labels) // 2} types, {recipe.epochs} epochs, "
            f"{hardware.precision} on {hardware.device}."
        )
        score = HeldOutF1(held_out, start.tokenizer, labels, record, hardware)
        identity = repr(sorted((example.text, example.spans) for example in held_out))
        fitted = fit(start.model, windows, recipe, score, hardware, destination.scratch, identity)

        staged = destination.stage(start.model, start.stock_tokenizer, record)
        annotator = Annotator(str(staged), device=device, precision=precision, threads=threads)
        evaluation = evaluate(annotator, held_out)
        evaluation = replace(evaluation, options=replace(evaluation.options, model=output))
        trained = Trained(len(training), labels, record, recipe, fitted, evaluation)
        destination.publish(*_describe(base, trained))
    return trained


def _split(
    examples: Sequence[Example], dev: Sequence[Example] | None, seed: int, notes: Notes
) -> tuple[Sequence[Example], Sequence[Example]]:
    if dev is None:
        return hold_out(examples, seed)
    if not set(types_of(dev)) & set(types_of(examples)):
        raise UsageError(
            f"--dev has the types {', '.join(types_of(dev))}, and the training examples have "
            f"{', '.join(types_of(examples))}. Label both with the same names."
        )
    for name in sorted(set(types_of(dev)) - set(types_of(examples))):
        notes.add("Types that only --dev has, which the model cannot learn", name)
    return without_held_out(examples, dev, notes), dev


def _record(flat: FlatExamples, base: Base, window: int | None) -> Record:
    longest = longest_window(base.model.config)
    if window and longest and window > longest:
        raise UsageError(f"--window is {window}, but the base reads at most {longest} tokens.")
    record = choose_record(flat, base.tokenizer, min(SENTENCE_WINDOW, longest or SENTENCE_WINDOW))
    return record if window is None else replace(record, window=window)


def _describe(base: str, trained: Trained) -> tuple[str, dict[str, Any]]:
    """The model card and the manifest's facts. Neither quotes the user's text."""
    evaluation = trained.evaluation
    summary = (
        f"Trained by `batchner train` on {trained.training_examples:,} examples. The scores are "
        f"exact-span percentages on {evaluation.examples:,} held-out examples. These also chose "
        "the best epoch, so expect a little less on new text."
    )
    settings = asdict(trained.record) | asdict(trained.recipe)
    settings["best_epoch"] = trained.fitted.best_epoch
    scores = evaluation.types | {"all types": evaluation.overall}
    facts = settings | {"scores": {name: asdict(score) for name, score in scores.items()}}
    return model_card(base, summary, scores, settings), facts
