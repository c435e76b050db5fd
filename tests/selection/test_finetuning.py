import pytest

from kiteray.selection.budget import Workload, plan_steps
from kiteray.selection.finetuning import survivors
from kiteray.selection.trials import Trial
from kiteray.training.recipes import Profile, Recipe, Schedule


def kept(names, first_pick):
    """A trial is written as its model, its recipe and its rate, and the best comes first."""
    trials = {Trial(name[0], Schedule(Recipe(name[1], int(name[2])), 9, 0)): name for name in names.split()}
    return " ".join(trials[trial] for trial in survivors(trials, first_pick))


def test_halving_drops_learning_rates_before_models_and_keeps_the_first_pick():
    assert kept("ag1 ag2 ag3 bg1 bg2 bg3 cg1 cg2 cg3", "a") == "ag1 ag2 ag3 bg1 cg1"
    assert kept("ag1 bg1 cg1 dg1", "d") == "ag1 bg1 dg1"


def test_a_recipe_that_starts_slowly_is_compared_only_with_its_like():
    assert kept("ag1 bg1 aw1 bw1 bl1 al1", "a") == "ag1 aw1 bl1 al1"
    assert kept("ag1 bg1 cg1 cl1 bl1 al1", "b") == "ag1 bg1 cl1 bl1"
    assert kept("ag1 aw1 al1", "a") == "ag1 aw1 al1"


@pytest.mark.parametrize(
    ("remaining", "steps", "warning"),
    [
        (1000, 300, None),
        (251, 100, "The budget allows 100 of 300 steps; the full training needs about --budget 13m."),
        (59, 20, "The budget allows 20 of 300 steps, which is too few to show what fine-tuning gains; the"),
        (20, 0, "Only heads are trained within this budget; the full training needs about --budget 13m."),
    ],
)
def test_the_steps_fit_the_time(remaining, steps, warning):
    # With the margin of a fifth, two trials take 2.4 s a step, and 10.8 s go on the heads, validation and the test.
    workload = Workload(Profile(True, 0.1, load_seconds=0, step_seconds=1), ["gentle", "live"], uncached_images=192)
    plan = plan_steps([workload], 300, images=[500, 96, 96], actors=1, remaining=remaining, elapsed=5)
    assert (plan.steps, plan.reserve) == (steps, 1.2)
    assert plan.warning.startswith(warning) if warning else plan.warning is None
