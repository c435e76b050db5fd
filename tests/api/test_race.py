from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch import nn

import factories
import kiteray
from kiteray.scores.labels import Labels
from kiteray.scores.race import stage_sizes
from samples import QUICK, Timekeeper, make_shapes, values_of

pytestmark = pytest.mark.usefixtures("engine")
GOOD, BLIND = "timm:resnet18.a1_in1k", "python:factories:blind"
SETTINGS = QUICK | {"scores": ["ta", "ra"], "twins": 1, "twin_resolution": "full"}


@pytest.fixture(autouse=True)
def _factories_are_importable(monkeypatch):
    monkeypatch.chdir(Path(factories.__file__).parent)


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return make_shapes(tmp_path_factory.mktemp("race") / "shapes", range(31))


def test_a_loser_is_dropped_early_and_never_compared_as_an_equal(many, tmp_path):
    raced = kiteray.rank(many, [BLIND, GOOD], race=True, **SETTINGS)
    winner, loser = raced.ranking
    assert (winner.model, winner.probe_size, loser.probe_size, loser.rank, loser.tier) == (GOOD, 93, 60, 2, 2)
    assert raced.work.images_forwarded == 2 * 93 + 60
    assert loser.p_best is None and loser.scores["ra"].value is None
    assert "Dropped after 60 images" in str(raced) and "dropped after 60 images" in raced.to_html()
    assert str(raced).startswith("On 93 images:") and "± is a 90% interval" in str(raced)
    assert "best" not in str(raced).splitlines()[1] and "Do the scores agree?" not in raced.to_html()
    assert "clearly lost the race" in raced.recommendation

    assert winner.scores == kiteray.rank(many, GOOD, **SETTINGS).ranking[0].scores
    assert loser.scores["ta"] == kiteray.rank(many, BLIND, probe_size=60, **SETTINGS).ranking[0].scores["ta"]

    raced.save(tmp_path / "raced.csv")
    pd.DataFrame({"target": "shapes", "model": [GOOD, BLIND], "accuracy": [90, 40]}).to_csv(tmp_path / "truth.csv")
    for evidence in ({"runs": [raced]}, {"scores": tmp_path / "raced.csv"}):
        with pytest.raises(kiteray.InputError, match="two or more models"):
            kiteray.evaluate(tmp_path / "truth.csv", **evidence)


def test_equals_both_stay_and_a_generous_budget_changes_nothing(many, tiny_cnn):
    same = [tiny_cnn, tiny_cnn.replace("@/", "@//")]
    raced = kiteray.rank(many, same, race=True, **SETTINGS)
    assert [(row.probe_size, row.tier) for row in raced.ranking] == [(93, 1), (93, 1)]
    assert "dropped no model" in raced.notes[0]
    timed = kiteray.rank(many, [tiny_cnn, BLIND], budget="1h", **SETTINGS)
    assert values_of(timed) == values_of(kiteray.rank(many, [tiny_cnn, BLIND], **SETTINGS))
    assert not any("time" in note for note in timed.notes)


@pytest.fixture
def stalled(tmp_path):
    (tmp_path / "stalled").touch()
    yield tmp_path / "stalled"
    (tmp_path / "stalled").unlink()


def test_when_the_time_is_up_the_last_whole_comparison_stands(many, stalled, clock):
    # The second stage adds 33 images, on which one model stalls.
    models = {"slow": nn.Sequential(factories.small(), factories.Stall(33, stalled)), "quick": factories.small()}
    ranking = kiteray.rank(many, models, budget="8s", observer=Timekeeper(clock, "On 93"), **SETTINGS)
    assert [row.probe_size for row in ranking.ranking] == [60, 60] and not ranking.failed
    assert "ta was scored on 60 of the sample's 93 images" in ranking.notes[0]
    assert ranking.ranking[0].scores["ra"].value is None and ranking.ranking[0].p_best is not None


def test_a_budget_that_ends_before_any_score_says_so(many, clock):
    with pytest.raises(kiteray.NothingRanked, match="the time ran out before it was scored; give a larger") as raised:
        kiteray.rank(many, GOOD, budget=0.001, observer=Timekeeper(clock, "Models"), **SETTINGS)
    assert raised.value.ranking.notes == []


def test_the_recommendation_names_the_models_that_the_time_did_not_reach(many, stalled, clock):
    models = {"quick": factories.small(), "slow": nn.Sequential(factories.small(), factories.Stall(60, stalled))}
    kiteray.rank(many, {"quick": models["quick"]}, probe_size=60, **SETTINGS)
    ranking = kiteray.rank(many, models, budget="8s", observer=Timekeeper(clock, "Loading", done=1), **SETTINGS)
    assert [row.model for row in ranking.ranking] == ["module:quick"]
    assert "This leaves out module:slow, which the time did not reach." in ranking.recommendation
    assert ranking.excluded[0].reason.endswith("give a larger --budget")
    assert ranking.notes[0].endswith("give a larger --budget.")


def test_a_sample_too_small_for_a_race_says_so(shapes, tiny_cnn):
    assert kiteray.rank(shapes, tiny_cnn, race=True, **SETTINGS).notes == [
        "There was no race: the sample is too small."
    ]


@pytest.mark.parametrize(("classes", "sizes"), [(2, [60, 120, 240]), (40, [160, 320]), (100, [])])
def test_stages_are_long_enough_for_intervals(classes, sizes):
    assert stage_sizes(Labels.of(np.arange(500) % classes)) == sizes


def test_a_dropped_row_is_set_against_the_leaders_score_on_the_same_images(tmp_path):
    target, options = (
        make_shapes(tmp_path / "many", range(70)),
        {"resolution": 32, "scores": "probe", "address": "in-process"},
    )
    models = {"normed": factories.normed(), "blind": factories.blind()}
    raced = kiteray.rank(target, models, race=True, **options)
    leader, dropped = raced.ranking
    [early] = kiteray.rank(target, {"normed": models["normed"]}, probe_size=dropped.probe_size, **options).ranking
    assert leader.leader_score is None and dropped.leader_score == pytest.approx(early.scores["probe"].value, abs=1e-4)
    assert f"the first row had {dropped.leader_score:.3f}" in " ".join(str(raced).split())
