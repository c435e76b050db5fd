"""With a metric, `probe` and `probe-accuracy` estimate that metric."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, balanced_accuracy_score, f1_score

from kiteray.data.sampling import Sample
from kiteray.errors import NotApplicable
from kiteray.ranking.scorer import options_for
from kiteray.scores.estimators import OF_CLASSES, OF_TAGS
from kiteray.scores.held_out import held_out_evidence, held_out_predictions
from kiteray.scores.inputs import Options, ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.measure import measure
from kiteray.scores.ridge import probe_of_guessing
from kiteray.scores.table import SCORES
from kiteray.scores.uncertainty import Estimate, tiers
from kiteray.settings import RankSettings

CLASSES = np.arange(300) % 6
SHARES = (0.46, 0.46, 0.02, 0.02, 0.02, 0.02)


def noise(seed, width=12, rows=300):
    return np.random.default_rng(seed).normal(size=(rows, width))


def inputs_of(features, labels, metric, shares=None):
    return ScoreInput(features, Labels.of(labels), Options(metric=metric, class_shares=shares))


def clear_winner(models, labels, metric, shares=None, score="probe"):
    estimates = {
        name: Estimate.over_seeds([measure(inputs_of(features, labels, metric, shares), [score])[score]], 1)
        for name, features in models.items()
    }
    order = sorted(estimates, key=lambda name: -estimates[name].value)
    assert tiers([estimates[name] for name in order]) == [1, 2]
    return order[0]


def telling(columns, seed):
    """Features that show these columns clearly, and nothing else."""
    return np.hstack([6 * columns + noise(seed, columns.shape[1]), noise(seed + 1, 4)])


@pytest.mark.parametrize("score", ["probe", "probe-accuracy"])
def test_the_metric_decides_between_common_and_rare_classes(score):
    one_hot = np.eye(6)[CLASSES]
    models = {"common": telling(one_hot[:, :2], 0), "rare": telling(one_hot[:, 2:], 2)}
    winners = [clear_winner(models, CLASSES, metric, SHARES, score) for metric in OF_CLASSES]
    assert winners == ["common", "rare", "rare"]


def test_the_metric_decides_between_common_and_rare_tags():
    tags = np.random.default_rng(9).random((300, 4)) < [0.5, 0.07, 0.07, 0.07]
    tags = np.hstack([tags, np.random.default_rng(8).random((300, 1)) < 0.5])
    models = {"common": telling(tags[:, [0, 4]], 0), "rare": telling(2 * tags[:, 1:4], 2)}
    assert [clear_winner(models, tags, metric) for metric in OF_TAGS] == ["rare", "rare", "common"]


def test_the_metric_decides_between_a_few_large_errors_and_many_small_ones():
    bulk, outliers = noise(0, 1), 10 * (np.arange(300) % 20 == 0)[:, None]
    models = {"bulk": telling(bulk, 2), "outliers": telling(outliers, 4)}
    values = bulk + 0.7 * outliers
    assert [clear_winner(models, values, metric) for metric in ("r2", "rmse", "mae")] == ["outliers"] * 2 + ["bulk"]


def test_plain_figures_of_classes_equal_scikit_learns():
    classes = np.minimum(np.arange(300) // 20, 5)
    features, weights = noise(0) + noise(1, rows=6)[classes] / 2, (SHARES / np.bincount(classes))[classes]
    for metric, expected in {
        "accuracy": lambda predicted: np.average(predicted == classes, weights=weights),
        "balanced-accuracy": lambda predicted: balanced_accuracy_score(classes, predicted),
        "macro-f1": lambda predicted: f1_score(classes, predicted, average="macro", sample_weight=weights),
    }.items():
        inputs = inputs_of(features, classes, metric, SHARES)
        predicted = OF_CLASSES[metric].outputs(inputs).argmax(axis=1)
        assert SCORES["probe-accuracy"](inputs) == pytest.approx(expected(predicted))


def test_plain_figures_of_tags_equal_scikit_learns():
    tags = noise(0)[:, :3] + noise(1, 3) > [0, 1, 2]
    for average in ("macro", "micro"):
        inputs = inputs_of(noise(0), tags, f"{average}-f1")
        predicted = OF_TAGS["macro-f1"].outputs(inputs) > 0.5
        assert SCORES["probe-accuracy"](inputs) == pytest.approx(f1_score(tags, predicted, average=average))
    inputs = inputs_of(noise(0), tags, "map")
    assert SCORES["probe"](inputs) == pytest.approx(average_precision_score(tags, held_out_evidence(inputs)))


def test_rmse_is_the_share_of_the_error_saved_in_the_labels_own_units():
    values = (noise(0)[:, :2] + noise(1, 2)) * [1, 50]
    inputs = inputs_of(noise(0), values, "rmse")
    errors = values - (held_out_predictions(inputs) * values.std(axis=0) + values.mean(axis=0))
    assert SCORES["probe"](inputs) == pytest.approx(1 - np.sqrt(np.mean(errors**2) / values.var(axis=0).mean()))
    assert SCORES["probe"](inputs_of(noise(0), values, "r2")) == pytest.approx(
        SCORES["probe"](inputs_of(noise(0), values, None))
    )


@pytest.mark.parametrize(
    ("labels", "metrics"),
    [(CLASSES, OF_CLASSES), (noise(7, 3) > 0.5, OF_TAGS), (np.exp(noise(7, 1) / 2), ("r2", "rmse", "mae"))],
)
def test_noise_scores_about_as_guessing_does(labels, metrics):
    for metric in metrics:
        inputs = inputs_of(noise(0, 100), labels, metric, SHARES if labels is CLASSES else None)
        assert SCORES["probe"](inputs) == pytest.approx(probe_of_guessing(inputs.labels, inputs.options), abs=0.04)


def test_a_metric_of_another_task_gives_a_reason():
    with pytest.raises(NotApplicable, match="rmse does not suit these labels; choose from accuracy"):
        SCORES["probe"](inputs_of(noise(0), CLASSES, "rmse"))


def test_shares_follow_their_classes_into_a_half_and_a_prefix():
    half = inputs_of(noise(0), CLASSES, "accuracy", (0.1, 0.2, 0.3, 0.15, 0.05, 0.2)).take(np.array([2, 4, 6, 8]))
    assert half.options.class_shares == (0.3, 0.05, 0.1)
    sample = Sample(0, dict.fromkeys("uvwxyz", b""), Labels.of(list("bbaacc")), ["b", "a", "c"])
    counts = {"a": 10, "b": 30, "c": 60, "left out": 1}
    assert options_for(sample, RankSettings(), counts).class_shares == (0.3, 0.1, 0.6)
    assert options_for(sample.prefix(4), RankSettings(), counts).class_shares == (0.75, 0.25)


def test_only_a_metric_changes_the_key_and_only_of_the_scores_that_follow_it():
    released = {"dims": 32, "kernel": "linear", "lambda_": 1.0, "thresholds": "regression", "seed": 0}
    assert Options(class_shares=SHARES).key() == Options(metric="accuracy").key(with_metric=False) == released
    assert Options(metric="accuracy", class_shares=SHARES).key() not in (released, Options(metric="accuracy").key())
    plain, steered = (inputs_of(noise(0), CLASSES, metric, SHARES) for metric in (None, "accuracy"))
    for score in SCORES.values():
        assert score.needs or (score(plain) != score(steered)) == score.follows_metric
