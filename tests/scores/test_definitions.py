"""Each fast formula against a slow, literal one."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax
from scipy.stats import multivariate_normal
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import kiteray
from kiteray.scores.held_out import PENALTIES
from kiteray.scores.inputs import ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.table import SCORES
from samples import clustered


def pca(features, dims=32):
    left, singular, _ = np.linalg.svd(features - features.mean(0), full_matrices=False)
    return (left * singular)[:, :dims]


def cka(first, second):
    centring = np.eye(len(first)) - 1 / len(first)
    first, second = (centring @ kernel @ centring for kernel in (first, second))
    return np.sum(first * second) / np.linalg.norm(first) / np.linalg.norm(second)


def refitted_predictions(features, targets, groups):
    rows = (features - features.mean(0)) / features.std(0)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    unit = np.sum((rows - rows.mean(0)) ** 2) / min(len(rows) - 1, rows.shape[1])
    tried = (cross_val_predict(Ridge(p * unit), rows, targets, groups=groups, cv=LeaveOneGroupOut()) for p in PENALTIES)
    return min(tried, key=lambda predictions: np.sum((predictions - targets) ** 2))


def test_alignment_with_unbalanced_classes():
    arrays = clustered()
    labels = np.minimum(np.arange(60) // 7, 3)
    own, twins = pca(arrays["features"]), pca(arrays["random_features"])
    ta, ra = cka(own @ own.T, labels[:, None] == labels), cka(own @ own.T, twins @ twins.T)
    arrays["labels"] = labels
    assert kiteray.score("kite", **arrays) == pytest.approx(ta / ra)
    assert kiteray.score("kite-linear", **arrays, lambda_=0.3) == pytest.approx(ta - 0.3 * ra)


@pytest.mark.parametrize("groups", [np.arange(24), np.arange(24) // 5])
@pytest.mark.parametrize("width", [10, 60])
def test_probe_equals_refitting_without_each_image_or_group(groups, width):
    arrays = clustered(24, width, 3)
    features, labels = arrays["features"], arrays["labels"]
    predictions = refitted_predictions(features, np.eye(3)[labels], groups)
    shares_when_fitted = [np.eye(3)[labels[groups != group]].mean(0) for group in groups]
    predictions += np.eye(3)[labels].mean(0) - shares_when_fitted

    def log_probabilities(log_sharpness):
        return log_softmax(np.exp(log_sharpness) * predictions, axis=1)[np.arange(24), labels]

    best = minimize_scalar(lambda x: -log_probabilities(x).sum(), bounds=np.log([1e-2, 1e3])).x
    assert kiteray.score("probe", features, labels, groups=groups) == pytest.approx(
        np.exp(log_probabilities(best)).mean(), abs=1e-4
    )
    assert kiteray.score("probe-accuracy", features, labels, groups=groups) == np.mean(predictions.argmax(1) == labels)


def test_probe_is_at_chance_on_noise_with_more_features_than_images():
    noise = np.random.default_rng(0).normal(size=(200, 2000))
    assert kiteray.score("probe", noise, np.arange(200) % 4) == pytest.approx(0.25, abs=0.02)


def test_regression_probe_is_leave_one_out_r2():
    features = clustered(30, 6)["features"]
    values = features[:, 0] * 40 + np.random.default_rng(0).normal(size=30)
    z = (values - values.mean()) / values.std()
    expected = 1 - np.mean((refitted_predictions(features, z, np.arange(30)) - z) ** 2)
    assert kiteray.score("probe", features, values) == pytest.approx(expected)
    with pytest.raises(kiteray.NotApplicable, match="needs classes"):
        kiteray.score("ks", features, values)


def test_multi_label_alignment_uses_the_label_matrix():
    features = clustered()["features"]
    labels = (features[:, :3] > 0.2).astype(int)
    assert kiteray.score("ta", features, labels) == pytest.approx(
        cka(pca(features) @ pca(features).T, labels @ labels.T)
    )


@pytest.mark.parametrize("name", ["probe-accuracy", "knn1", "knn5", "logistic"])
def test_groups_stop_near_copies_from_flattering_held_out_scores(name):
    generator = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 6)
    features = generator.normal(size=(40, 64))[patients] + generator.normal(size=(240, 64)) / 100
    assert kiteray.score(name, features, patients % 2) > 0.9
    assert kiteray.score(name, features, patients % 2, groups=patients) < 0.7


def test_the_models_of_a_sample_share_the_logistic_split():
    arrays = clustered(200)
    noise = np.random.default_rng(1).normal(size=(6, 200, 48)) / 1000
    values = [
        SCORES["logistic"](ScoreInput(arrays["features"] + each, Labels.of(arrays["labels"]), in_sample_order=True))
        for each in noise
    ]
    assert np.ptp(values) < 0.015


def test_logme_is_the_maximised_marginal_likelihood_even_when_wider_than_tall():
    arrays = clustered(20, 70, 2)
    kernel = pca(arrays["features"], None) @ pca(arrays["features"], None).T

    def best_evidence(target):
        def loss(logs):
            return -multivariate_normal(cov=np.exp(logs[0]) * kernel + np.exp(logs[1]) * np.eye(20)).logpdf(target)

        return -minimize(loss, [-4, -1], bounds=[(-25, 2), (-8, 2)]).fun / 20

    expected = np.mean([best_evidence(column) for column in np.eye(2)[arrays["labels"]].T])
    assert kiteray.score("logme", **arrays, dims=None) == pytest.approx(expected, abs=1e-4)


def test_hscore_on_full_features_shrinks_the_covariance():
    arrays = clustered(width=20)
    features, labels = arrays["features"], arrays["labels"]
    means = np.array([features[labels == label].mean(0) for label in labels])
    expected = np.trace(LedoitWolf().fit(features).precision_ @ np.cov(means.T, bias=True))
    assert kiteray.score("hscore", **arrays, dims=None) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["rsa", "dds"])
def test_reference_scores_run_from_unrelated_to_identical(name):
    arrays = clustered(200)
    unrelated = np.random.default_rng(5).normal(size=(200, 48))
    assert kiteray.score(name, **arrays | {"reference_features": 3 * arrays["features"]}) == pytest.approx(1)
    assert abs(kiteray.score(name, **arrays | {"reference_features": unrelated})) < 0.05


def test_source_classifier_scores_on_a_case_worked_by_hand():
    probabilities = [[1, 0], [1, 0], [1, 0], [0, 1]]
    arrays = {"features": np.eye(4), "labels": list("aabb"), "probabilities": probabilities}
    expected = (2 * np.log(2 / 3) + np.log(1 / 3)) / 4
    assert kiteray.score("leep", **arrays) == pytest.approx(expected)
    assert kiteray.score("nce", **arrays) == pytest.approx(expected)
    assert kiteray.score("heuristic", **arrays, depth=20, source_images=996) == pytest.approx(20 + np.log(1000))


def test_linear_kite_on_many_rows_builds_no_square_matrix():
    arrays = clustered(50_000, 16)
    tracemalloc.start()
    kiteray.score("kite", **arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("parc", "linear"),
        ("knn1", "linear"),
        ("rsa", "linear"),
        ("dds", "linear"),
        ("kite", "gaussian"),
        ("hsic", "laplacian"),
    ],
)
def test_scores_that_compare_all_pairs_refuse_too_many_rows(name, kernel):
    with pytest.raises(kiteray.NotApplicable, match="limit of 10,000"):
        kiteray.score(name, **clustered(10_001, 4), kernel=kernel)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("kyte", {}, "did you mean kite"),
        ("kite", {"random_features": None}, "needs the features of random twins"),
        ("ta", {"labels": [0, 1]}, "one row for each of the 2 labels"),
        ("ta", {"labels": [0] * 60}, "two classes"),
        ("ta", {"features": np.full((60, 2), np.nan)}, "finite numbers"),
        ("ta", {"labels": ["a", "b", None] * 20}, "none may be missing"),
        ("ta", {"features": [[1], [1, 2]] * 30}, "same length"),
        ("ks", {"labels": np.arange(60.0)}, "needs classes"),
        ("hscore", {"features": np.eye(60), "dims": 59}, "fewer dims than images"),
        ("ta", {"dims": 0}, "dims must be"),
        ("logistic", {"seed": -1}, "seed must be"),
        ("ta", {"kernel": "gausian"}, "did you mean gaussian"),
        ("leep", {"probabilities": np.ones((60, 3))}, "sum to 1"),
    ],
)
def test_bad_arguments_are_named(name, change, message):
    with pytest.raises(ValueError, match=message):
        kiteray.score(name, **clustered() | change)


def test_scoring_arrays_loads_neither_torch_nor_ray():
    code = (
        "import sys, kiteray; kiteray.score('ta', [[0], [1], [2], [4]], [0, 0, 1, 1]);"
        "running_a_model = {'load_model', 'load_classifier', 'predict', 'export', 'test'};"
        "[getattr(kiteray, name) for name in set(kiteray.__all__) - running_a_model];"
        "print({'torch', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
