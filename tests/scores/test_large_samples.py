"""The shortcuts that large samples take leave the values as they are."""

import numpy as np
import pytest

from kiteray.scores import held_out, measure
from kiteray.scores.cost import PIECE_GFLOPS, plan_pieces
from kiteray.scores.inputs import Options, ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.measure import PARTS, joined, measure_parts
from kiteray.scores.table import SCORES

NAMES = ["probe", "probe-accuracy"]


def inputs_of(rows, classes, width, signal=0.5, groups=None, metric=None):
    generator, labels = np.random.default_rng(0), np.arange(rows) % classes
    hidden = signal * generator.normal(size=(classes, 24))[labels] + generator.normal(size=(rows, 24))
    features = np.maximum(hidden @ generator.normal(size=(24, width)) + generator.normal(size=(rows, width)), 0)
    return ScoreInput(features.astype(np.float32), Labels.of(labels, groups), Options(metric=metric))


@pytest.mark.parametrize("signal", [0, 0.5, 3])
@pytest.mark.parametrize(("width", "groups"), [(16, None), (230, None), (600, None), (64, np.arange(240) // 7)])
def test_the_search_among_penalties_finds_the_best_of_all(monkeypatch, signal, width, groups):
    expected = held_out.held_out_predictions(inputs_of(240, 20, width, signal, groups))
    monkeypatch.setattr(held_out, "SEARCH_CELLS", 1)
    found = held_out.held_out_predictions(inputs_of(240, 20, width, signal, groups))
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("width", "scale", "metric"), [(16, 1e-30, None), (60, 1, "macro-f1"), (200, 1e30, None), (200, 1, "accuracy")]
)
def test_float32_changes_no_value_and_hardly_any_half(monkeypatch, width, scale, metric):
    inputs = inputs_of(120, 6, width, metric=metric)
    inputs.features *= np.float32(scale)
    expected = measure.measure(inputs, ["probe"])["probe"]
    monkeypatch.setattr(measure, "LEAST_FOR_FLOAT32", 0)
    found = measure.measure(inputs, ["probe"])["probe"]
    assert found.value == expected.value and found.halves != expected.halves
    assert found.halves == pytest.approx(expected.halves, abs=1e-4)


def test_pieces_give_what_one_task_does_with_the_same_reasons():
    inputs, names = inputs_of(40, 4, 30), [*NAMES, "hscore", "leep"]
    found = joined([measure_parts(inputs, names, parts) for parts in ([0], PARTS[1:9], PARTS[9:])])
    assert found == measure.measure(inputs, names)
    assert len(found["probe"].halves) == 32 and found["leep"].value is None
    assert found["hscore"].value is not None and found["hscore"].reason.startswith("no interval")


def test_only_costly_scoring_is_cut_into_pieces():
    assert len(plan_pieces(Labels.of(np.arange(500) % 10), 512, NAMES)) == 1
    pieces = plan_pieces(Labels.of(np.arange(20_000) % 1000), 512, list(SCORES))
    assert [part for parts, _ in pieces for part in parts] == list(PARTS) and len(pieces) > 16
    assert min(cost for _, cost in pieces[:-1]) >= PIECE_GFLOPS
