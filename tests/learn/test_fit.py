from dataclasses import replace

import numpy as np
import pytest
import torch

from batchner.learn.fit import fit, training_hardware
from batchner.learn.recipe import Recipe, choose_recipe, load_base
from batchner.learn.targets import TrainingWindows

IDS = np.tile(np.arange(10, 16), 8)
WINDOWS = TrainingWindows(IDS, np.arange(0, 49, 6), np.ones(48), IDS % 3)
RECIPE = Recipe(epochs=6, learning_rate=3e-3, batch_tokens=12)


@pytest.fixture
def run(tiny_model, tmp_path):
    def train(score, windows=WINDOWS, recipe=RECIPE, held_out="", threads=None):
        model = load_base(tiny_model(), None, ["O", "B-X", "I-X"], 0).model
        hardware = training_hardware("cpu", "fp32", threads)
        epochs = [windows] * recipe.epochs
        return model, fit(model, epochs, recipe, score, hardware, tmp_path, held_out)

    return train


def probabilities(model):
    with torch.no_grad():
        return model(torch.from_numpy(IDS[None, :6])).logits[0].softmax(-1).numpy()


def test_soft_targets_are_learnt_and_masked_ones_are_not(run):
    soft = np.tile([0.7, 0.2, 0.1], (48, 1))
    mask = np.arange(48) < 24
    soft[~mask] = [0, 0, 1]
    windows = replace(WINDOWS, targets=soft, weights=mask)
    model, _ = run(lambda model: 0, windows, replace(RECIPE, epochs=20))
    assert probabilities(model) == pytest.approx(soft[:6], abs=0.08)


def test_training_takes_the_threads_that_it_is_given_and_leaves_the_default(run):
    default = torch.get_num_threads()
    recipe = replace(RECIPE, epochs=1)
    _, fitted = run(lambda model: torch.get_num_threads(), recipe=recipe, threads=default + 1)
    assert (fitted.scores, torch.get_num_threads()) == ({1: default + 1}, default)


def test_stops_early_and_keeps_the_best_weights(run):
    seen, scores = [], iter([0, 0, 0.5, 0.4, 0.3])

    def score(model):
        seen.append(probabilities(model))
        return next(scores)

    model, fitted = run(score, recipe=replace(RECIPE, patience=2))
    assert (fitted.best_epoch, list(fitted.scores)) == (3, [1, 2, 3, 4, 5])
    assert (probabilities(model) == seen[2]).all()
    assert (seen[2] != seen[4]).any()


@pytest.mark.parametrize("scores", [[1, 2, 3, 4, 5, 6], [1, 9, 3, 4, 5, 6]])
def test_a_resumed_run_equals_an_unbroken_one(run, scores):
    before, after = iter(scores[:3]), iter(scores[3:])

    def interrupted(model):
        if (value := next(before, None)) is None:
            raise KeyboardInterrupt
        return value

    with pytest.raises(KeyboardInterrupt):
        run(interrupted)
    resumed, fitted = run(lambda model: next(after))
    whole = iter(scores)
    unbroken, expected = run(lambda model: next(whole), held_out="other, so it starts afresh")
    assert fitted == expected
    assert (probabilities(resumed) == probabilities(unbroken)).all()


@pytest.mark.parametrize("examples", [50, 500, 50_000])
def test_default_recipes_take_enough_steps_and_not_too_many(examples):
    recipe = choose_recipe(np.full(examples, 20), 768)
    assert 150 <= recipe.epochs * 20 * examples / recipe.batch_tokens <= 2000
