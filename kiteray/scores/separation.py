"""Baselines that ask how well the principal components set the classes apart."""

import numpy as np

from kiteray.errors import NotApplicable
from kiteray.scores.inputs import ScoreInput
from kiteray.scores.linalg import require_pairwise

LOG_PENALTIES = np.arange(-30, 15, 0.01)  # of α/β, relative to the largest eigenvalue


def logme(inputs: ScoreInput) -> float:
    return log_evidence(inputs.pca, inputs.labels.matrix)


def log_evidence(components: np.ndarray, targets: np.ndarray, least_unexplained: float = 0) -> float:
    """LogME on principal components. It has a value for an exact fit only if some share is taken to be unexplained."""
    # Given α/β the best β has a closed form, which leaves a search in one dimension. Directions without
    # variance cancel out of it, so zero columns cannot move the score.
    n, eigenvalues = len(targets), np.sum(components**2, axis=0)
    explained = (components.T @ targets) ** 2 / eigenvalues[:, None]
    totals = np.sum(targets**2, axis=0)
    unexplained = np.maximum(totals - explained.sum(axis=0), least_unexplained * totals)
    if (unexplained < 1e-9 * totals).any():
        raise NotApplicable("the features fit the labels exactly, so the evidence has no maximum")
    ratios = eigenvalues / eigenvalues.max() / np.exp(LOG_PENALTIES)[:, None]
    errors = unexplained + (1 / (1 + ratios)) @ explained
    complexity = np.log1p(ratios).sum(axis=1, keepdims=True)
    evidence = -0.5 * (np.log(2 * np.pi * errors / n) + 1 + complexity / n)
    return float(evidence.max(axis=0).mean())


def hscore(inputs: ScoreInput) -> float:
    labels = inputs.labels
    means = labels.class_means(inputs.pca)
    between = labels.counts @ means**2 / len(labels)
    variances = np.mean(inputs.pca**2, axis=0)  # components are uncorrelated, so this is all of cov(Z)
    if inputs.options.dims is None:
        from sklearn.covariance import ledoit_wolf_shrinkage

        shrinkage = ledoit_wolf_shrinkage(inputs.pca, assume_centered=True)
        variances = (1 - shrinkage) * variances + shrinkage * variances.mean()
    elif len(variances) >= len(labels) - 1:
        raise NotApplicable("needs fewer dims than images, or any features separate the classes")
    return float(np.sum(between / variances))


def gbc(inputs: ScoreInput) -> float:
    from scipy.spatial.distance import pdist

    labels = inputs.labels
    means = labels.class_means(inputs.pca)
    if labels.counts.min() < 2:
        raise NotApplicable("needs two images in every class")
    require_pairwise(len(means))
    dims = inputs.pca.shape[1]
    squares = labels.class_sums((inputs.pca - means[labels.classes]) ** 2).sum(axis=1)
    variances = squares / (labels.counts - 1) / dims
    if variances.min() <= 1e-20 * inputs.pca.var():
        raise NotApplicable("the features are the same for every image of one class")
    first, second = (variances[side] for side in np.triu_indices(len(means), k=1))
    pooled = (first + second) / 2
    distances = pdist(means, "sqeuclidean") / (8 * pooled) + dims / 2 * np.log(pooled / np.sqrt(first * second))
    return float(-2 * np.exp(-distances).sum())
