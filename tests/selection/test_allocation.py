"""How `select` chooses its shortlist and shares its time."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiteray.selection.allocation import Allowance, Circumstances, Contender, allocate, seconds_needed
from kiteray.selection.shortlist import choose_shortlist
from kiteray.training.recipes import Profile, recipes_for


def models(text):
    """A model is written as its GFLOPs, with `b` if it has batch norms."""
    return [SimpleNamespace(gflops=float(each.rstrip("b")), has_batch_norm="b" in each) for each in text.split()]


@pytest.mark.parametrize(
    ("ranked", "top", "places", "cheap_cnn"),
    [
        ("17 6 8b 4 2b 1b", 3, [0, 1, 4], 4),
        ("17 2b 8b 4 1b", 3, [0, 1, 2], 1),
        ("4 17 8b 3b", 2, [0, 3], 3),
        ("1b 4 8b", 2, [0, 1], 0),
        ("17 6 4", 2, [0, 1], None),
        ("17 1b", 1, [0], None),
        ("17", 4, [0], None),
    ],
)
def test_the_shortlist_has_the_leader_and_one_cheap_cnn(ranked, top, places, cheap_cnn):
    assert choose_shortlist(models(ranked), top) == (places, cheap_cnn)


def contender(step_seconds, has_batch_norm=True):
    profile = Profile(has_batch_norm, 0.1, 0, step_seconds)
    return Contender(profile, recipes_for(profile))


ALONE = Circumstances(validation_images=0, test_images=0, actors=1)


def test_ample_time_gives_every_recipe_every_step():
    assert allocate([contender(1), contender(9, False)], 400, ALONE, 1e6) == [(3, 400), (2, 400)]


def test_a_costly_model_does_not_shorten_a_cheap_one():
    assert allocate([contender(100), contender(0.1)], 400, ALONE, 200) == [(0, 0), (3, 400)]


def test_the_favourites_train_longer_than_the_rest():
    assert allocate([contender(1)] * 3, 400, ALONE, 220) == [(1, 100), (1, 100), (1, 50)]


def test_a_short_schedule_is_used_only_where_a_useful_one_does_not_fit():
    assert allocate([contender(1)], 400, ALONE, 35) == [(1, 25)]
    assert allocate([contender(1)], 400, ALONE, 20) == [(0, 0)]


def test_a_useful_trial_is_not_given_up_for_two_short_ones():
    assert allocate([contender(1)], 75, ALONE, 100) == [(1, 75)]


def test_trials_run_side_by_side_on_more_actors():
    one = seconds_needed([contender(1)], [Allowance(1, 300)], ALONE)
    assert one == pytest.approx(1.2 * 300)
    assert seconds_needed([contender(1)] * 4, [Allowance(1, 300)] * 4, ALONE._replace(actors=4)) == pytest.approx(one)


@given(
    st.lists(st.floats(0.01, 30), min_size=1, max_size=5), st.integers(8, 1000), st.floats(0, 3000), st.integers(1, 4)
)
def test_the_allocation_fits_its_time(step_seconds, wanted, seconds, actors):
    contenders, circumstances = list(map(contender, step_seconds)), Circumstances(200, 200, actors)
    allowances = allocate(contenders, wanted, circumstances, seconds)
    assert seconds_needed(contenders, allowances, circumstances) <= seconds
    assert all(each.steps <= wanted and bool(each.steps) == bool(each.recipes) for each in allowances)
