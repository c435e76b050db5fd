"""The limits on latency and licence, and the trade-off among tied models."""

import time

import pytest
from torch import nn

import factories
import kiteray
from kiteray.models.catalogue.licences import why_not_commercial
from kiteray.ranking.ordering import _falling
from kiteray.ranking.trade_off import trade_off
from kiteray.report.recommendation import alternatives_in_words
from kiteray.results.ranking import Row

HERE = {"resolution": 32, "scores": "probe", "address": "in-process"}


class Delay(nn.Module):
    """Moves a clock on by so many seconds at each pass."""

    def __init__(self, clock, seconds):
        super().__init__()
        self.tick = lambda: clock.append(clock[-1] + seconds)

    def forward(self, maps):
        self.tick()
        return maps


@pytest.fixture
def timed(monkeypatch):
    clock = [0]
    monkeypatch.setattr("kiteray.models.latency.time", type(time)("time"))
    monkeypatch.setattr("kiteray.models.latency.time.perf_counter", lambda: clock[-1], raising=False)
    seconds = {"quick": 0.02, "slow": 0.05}
    return {name: nn.Sequential(factories.small(), Delay(clock, each)) for name, each in seconds.items()}


def test_a_slow_model_is_left_out_before_it_is_scored(shapes, timed):
    ranking = kiteray.rank(shapes, timed, max_latency="30ms", **HERE)
    assert [(row.model, row.latency_ms) for row in ranking.ranking] == [("module:quick", 20)]
    assert [(each.model, each.reason) for each in ranking.excluded] == [
        ("module:slow", "50.0 ms an image, past the limit of 30 ms")
    ]
    assert ranking.work.images_forwarded == 36 and "20.0 ms" in str(ranking)
    assert any(note.startswith("Latency was measured on this machine") for note in ranking.notes)


def test_if_no_model_fits_the_closest_is_named(shapes, timed):
    with pytest.raises(kiteray.NothingRanked, match=r"module:quick came closest, with 20\.0 ms"):
        kiteray.rank(shapes, timed, max_latency=10, **HERE)


def test_commercial_use_leaves_out_non_commercial_and_unknown_licences(shapes):
    models = ["timm:convnextv2_femto.fcmae_ft_in1k", "timm:resnet18.a1_in1k", factories.small()]
    ranking = kiteray.rank(shapes, models, licence="commercial", **HERE)
    assert [(row.model, row.licence) for row in ranking.ranking] == [(models[1], "apache-2.0")]
    reasons = ["its licence, cc-by-nc-4.0, is non-commercial", "its licence is unknown"]
    assert [each.reason for each in ranking.excluded] == reasons
    assert [each.model for each in kiteray.list_models(models[:2], licence="commercial")] == [models[1]]


@pytest.mark.parametrize("licence", ["cc-by-nc-sa-4.0", "CC BY-NC 4.0", "other", "apple-amlr", "mitigated", "", None])
def test_a_licence_is_commercial_only_if_it_is_known_to_be(licence):
    assert why_not_commercial(licence)
    assert not any(map(why_not_commercial, ["MIT", "Apache 2.0", "bsd-3-clause", "cc-by-4.0"]))


def test_the_trade_off_names_the_smallest_and_the_fastest_of_the_tied():
    def row(model, parameters, latency):
        return Row.model_construct(
            model=model, layer=None, parameters=parameters, latency_ms=latency, gflops=None, images_per_second=None
        )

    rows = [row("best", 80e6, 90), row("small", 5e6, 40), row("fast", 11e6, 30), row("loser", 1e6, 1)]
    found = trade_off(rows[:3], rows)
    assert (found.smallest.name, found.fastest.name) == ("small", "fast")
    assert alternatives_in_words(found) == (
        "Of these, small is the smallest (5.0M parameters against 80.0M), and fast is the fastest (3.0 times as fast)."
    )
    assert alternatives_in_words(trade_off(rows[:1], rows)) == ""


def test_no_row_has_a_higher_chance_than_one_above_it():
    assert _falling([0.33, 0.31, 0.36]) == pytest.approx([1 / 3] * 3)
    assert _falling([0.6, 0.1, 0.3]) == pytest.approx([0.6, 0.2, 0.2])
