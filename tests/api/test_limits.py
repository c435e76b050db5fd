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


class Waits(nn.Module):
    """Takes long in PyTorch, as a model does on a busy machine, and adds nothing to an export."""

    def forward(self, maps):
        time.sleep(0.2)
        return maps


def test_latency_is_that_of_the_export_and_a_model_that_is_too_slow_is_left_out_unscored(shapes):
    models = {"quick": nn.Sequential(factories.small(), Waits()), "slow": nn.Conv2d(3, 20_000, 31, padding=15)}
    ranking = kiteray.rank(shapes, models, max_latency="100ms", **HERE)
    [row], [left_out] = ranking.ranking, ranking.excluded
    assert row.model == "module:quick" and 0 < row.latency_ms < 100 and f"{row.latency_ms:.1f} ms" in str(ranking)
    assert left_out.model == "module:slow" and left_out.reason.endswith("by its GFLOPs, past the limit of 100 ms")
    assert ranking.work.images_forwarded == 36 and any("onnxruntime on one thread" in note for note in ranking.notes)


def test_a_reading_that_the_gflops_contradict_is_not_believed(shapes, tiny_cnn, monkeypatch):
    monkeypatch.setattr("kiteray.inference.latency._time", lambda *_: 0.814)
    monkeypatch.setattr("kiteray.inference.export.onnx_file.has_onnx", lambda: False)
    ranking = kiteray.rank(shapes, tiny_cnn, max_latency=30, **HERE)
    assert ranking.ranking[0].latency_ms < 30 and any("814 ms is not believed" in note for note in ranking.notes)


def test_if_no_model_fits_the_closest_is_named(shapes, tiny_cnn):
    with pytest.raises(
        kiteray.NothingRanked, match=r"module:Sequential came closest, with about 2\d\d\.\d kB even as int8"
    ):
        kiteray.rank(shapes, [tiny_cnn, factories.small()], max_size="0.1MB", **HERE)
    with pytest.raises(kiteray.InputError, match="max-size must be a size with a unit"):
        kiteray.rank(shapes, tiny_cnn, max_size="10")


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
