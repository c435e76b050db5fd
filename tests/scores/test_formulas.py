"""Scores on small generated inputs, against their definitions written out with loops and n × n matrices."""

from itertools import combinations, permutations

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import entropy, ks_2samp, multivariate_normal, spearmanr, zscore

import kiteray
from kiteray.scores.halves import draw_half
from kiteray.scores.inputs import ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.table import SCORES
from samples import clustered

# Classes of unequal sizes, and features that are about half zeros, as after a ReLU.
ARRAYS = {name: rows[[*range(52), *range(52, 80, 4), *range(53, 65, 4)]] for name, rows in clustered(80, 40).items()}
X, Y = ARRAYS["features"], ARRAYS["labels"]
N, CLASSES = len(Y), range(4)
PAIRS = list(combinations(range(N), 2))


def pca(features, dims):
    left, singular, _ = np.linalg.svd(features - features.mean(0), full_matrices=False)
    return (left * singular)[:, :dims]


def kernel_matrix(points, kernel):
    if kernel == "linear":
        return points @ points.T
    distances = np.linalg.norm(points[:, None] - points, ord=2 if kernel == "gaussian" else 1, axis=2)
    sigma = np.median([distances[pair] for pair in PAIRS])
    return np.exp(-(distances**2) / (2 * sigma**2) if kernel == "gaussian" else -distances / sigma)


def hsic(first, second):
    centring = np.eye(N) - 1 / N
    return np.trace(first @ centring @ second @ centring) / (N - 1) ** 2


def unbiased_hsic(first, second):
    first, second = (matrix - np.diag(np.diag(matrix)) for matrix in (first, second))
    product = first @ second
    return np.trace(product) + first.sum() * second.sum() / ((N - 1) * (N - 2)) - 2 * product.sum() / (N - 2)


def cka(first, second, dependence=hsic):
    return dependence(first, second) / np.sqrt(dependence(first, first) * dependence(second, second))


def signed_distances():
    tests = [[ks_2samp(column[label != Y], column[label == Y]) for column in X.T] for label in CLASSES]
    return np.array([[test.statistic * test.statistic_sign for test in row] for row in tests])


def ks_share(dims):
    log_images = np.log(N / len(CLASSES))
    distances = signed_distances()
    return np.mean((distances < 0.05901 - 0.79665 / log_images) | (distances > -0.07162 + 0.91416 / log_images))


def logme(dims):
    kernel = kernel_matrix(pca(X, dims), "linear")

    def loss(logs, target):
        return -multivariate_normal(cov=np.exp(logs[0]) * kernel + np.exp(logs[1]) * np.eye(N)).logpdf(target)

    fits = [minimize(loss, [-4, -1], (1.0 * (label == Y),), bounds=[(-25, 2), (-8, 2)]) for label in CLASSES]
    return np.mean([-fit.fun / N for fit in fits])


def hscore(dims):
    points = pca(X, dims)
    class_means = np.array([points[label == Y].mean(0) for label in Y])
    return np.trace(np.linalg.inv(np.cov(points.T)) @ np.cov(class_means.T))


def gbc(dims):
    points, overlap = pca(X, dims), 0
    gaussians = [
        (points[label == Y].mean(0), points[label == Y].var(0, ddof=1).mean() * np.eye(dims)) for label in CLASSES
    ]
    for (mean, covariance), (other_mean, other_covariance) in permutations(gaussians, 2):
        pooled, gap = (covariance + other_covariance) / 2, mean - other_mean
        spread = np.linalg.det(pooled) / np.sqrt(np.linalg.det(covariance) * np.linalg.det(other_covariance))
        overlap += np.exp(-(gap @ np.linalg.inv(pooled) @ gap / 8 + np.log(spread) / 2))
    return -overlap


def pearson_similarities(points):
    correlations = np.corrcoef(zscore(points))
    return np.array([correlations[pair] for pair in PAIRS])


def parc(dims):
    return spearmanr(pearson_similarities(pca(X, dims)), [Y[first] == Y[second] for first, second in PAIRS]).statistic


def rsa(dims):
    # The definition leaves the components' signs open, and kiteray turns each so that it is skewed to the right.
    both = (pca(features, dims) for features in (X, ARRAYS["reference_features"]))
    return spearmanr(*(1 - pearson_similarities(each * np.sign(np.sum(each**3, axis=0))) for each in both)).statistic


def dds(dims):
    def cosine_dissimilarities(features):
        points = zscore(pca(features, dims))
        lengths = np.linalg.norm(points, axis=1)
        return 1 - points @ points.T / np.outer(lengths, lengths)

    return cka(cosine_dissimilarities(X), cosine_dissimilarities(ARRAYS["reference_features"]), unbiased_hsic)


def knn(dims, k):
    points, correct = pca(X, dims), 0
    for row in range(N):
        others = sorted(set(range(N)) - {row}, key=lambda other: np.linalg.norm(points[other] - points[row]))
        votes = Y[others[:k]].tolist()
        correct += max(votes, key=votes.count) == Y[row]  # of tied classes, max takes the nearer
    return correct / N


def leep(dims):
    source = ARRAYS["probabilities"]
    joint = np.array([source[label == Y].sum(0) / N for label in CLASSES])
    return np.mean([np.log(joint[label] / joint.sum(0) @ row) for row, label in zip(source, Y, strict=True)])


def nce(dims):
    top = ARRAYS["probabilities"].argmax(1)
    return -sum(np.mean(top == source) * entropy(np.bincount(Y[top == source])) for source in set(top))


FORMULAS = {
    "ks": lambda dims: np.mean([sorted(np.abs(row))[-32:] for row in signed_distances()]),
    "ks-mean": lambda dims: np.abs(signed_distances()).mean(),
    "ks-share": ks_share,
    "logme": logme,
    "hscore": hscore,
    "gbc": gbc,
    "parc": parc,
    "rsa": rsa,
    "dds": dds,
    "knn1": lambda dims: knn(dims, 1),
    "knn5": lambda dims: knn(dims, 5),
    "leep": leep,
    "nce": nce,
}
KITE_AND_PARTS = ("ta", "ra", "kite", "kite-linear", "hsic")
IN_TEST_DEFINITIONS = ("probe", "probe-accuracy", "heuristic")


@pytest.mark.parametrize("dims", [6, 32])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_score_equals_its_formula(name, dims):
    tolerance = 1e-4 if name == "logme" else 1e-9  # both sides search for its maximum
    assert kiteray.score(name, **ARRAYS, dims=dims) == pytest.approx(FORMULAS[name](dims), rel=tolerance)


@pytest.mark.parametrize("dims", [6, 32, None])
@pytest.mark.parametrize("kernel", ["linear", "gaussian", "laplacian"])
def test_kite_and_its_parts_equal_their_formulas(kernel, dims):
    own, twins = (kernel_matrix(pca(features, dims), kernel) for features in (X, ARRAYS["random_features"]))
    ta, ra = cka(own, np.eye(4)[Y] @ np.eye(4)[Y].T), cka(own, twins)
    found = [kiteray.score(name, **ARRAYS, dims=dims, kernel=kernel) for name in KITE_AND_PARTS]
    assert found == pytest.approx([ta, ra, ta / ra, ta - ra, hsic(own, twins)])


def test_logistic_equals_a_penalised_softmax_fit_on_one_half():
    labels = Labels.of(Y)
    training = np.isin(range(N), draw_half(labels, np.random.default_rng(0)))
    points = np.column_stack([pca(X, 32) / pca(X, 32).std(), np.ones(N)])

    def loss(flat):
        weights = flat.reshape(-1, 4)
        return np.sum(weights[:-1] ** 2) / 2 - np.sum((np.eye(4)[Y] * log_softmax(points @ weights, axis=1))[training])

    predicted = (points @ minimize(loss, np.zeros(33 * 4), method="L-BFGS-B").x.reshape(-1, 4)).argmax(1)
    expected = np.mean((predicted == Y)[~training])
    assert SCORES["logistic"](ScoreInput(X, labels, in_sample_order=True)) == expected


def test_overall_joins_the_probe_and_logme():
    expected = -np.log(1.02 - kiteray.score("probe", X, Y)) + 4 * kiteray.score("logme", X, Y, dims=N // 4)
    assert kiteray.score("overall", X, Y) == pytest.approx(expected)


def test_every_score_has_a_formula():
    assert set(SCORES) == {
        *FORMULAS,
        *KITE_AND_PARTS,
        "logistic",
        "overall",
        *IN_TEST_DEFINITIONS,
        "probe-offset",
    }  # test_regions.py
