"""Baselines that compare how alike the features find each pair of images with another view of the pair."""

import numpy as np

from kiteray.errors import NotApplicable
from kiteray.scores.inputs import ScoreInput
from kiteray.scores.linalg import (
    alignment,
    centred,
    require_pairwise,
    unit_rows,
    upper_triangle,
    varying_columns,
    z_scored,
)


def parc(inputs: ScoreInput) -> float:
    classes = inputs.labels.classes
    require_pairwise(len(classes))
    # Pearson similarity depends on each component's sign. The reference values hold the signs that
    # LAPACK's SVD gives, so this score alone moves a little with the order of rows.
    left = np.linalg.svd(centred(varying_columns(inputs.features)), full_matrices=False).U
    similarity = _pearson_similarity(left[:, : inputs.pca.shape[1]])
    return _spearman(similarity, upper_triangle(classes[:, None] == classes))


def rsa(inputs: ScoreInput) -> float:
    require_pairwise(len(inputs.labels))
    return _spearman(_pearson_similarity(inputs.pca), _pearson_similarity(inputs.reference_pca))


def dds(inputs: ScoreInput) -> float:
    require_pairwise(len(inputs.labels))
    if len(inputs.labels) < 4:
        raise NotApplicable("needs at least four images")
    return alignment(_debiased_dissimilarity(inputs.pca), _debiased_dissimilarity(inputs.reference_pca))


def _whitened(components: np.ndarray) -> np.ndarray:
    if components.shape[1] >= len(components) - 1:
        raise NotApplicable("needs fewer dims than images, or all z-scored pairs are equally alike")
    return z_scored(components)


def _pearson_similarity(components: np.ndarray) -> np.ndarray:
    if components.shape[1] < 2:
        raise NotApplicable("needs features of rank two or more")
    rows = unit_rows(centred(_whitened(components).T).T)
    return upper_triangle(rows @ rows.T).round(10)  # equal pairs must tie, whatever the rounding


def _debiased_dissimilarity(components: np.ndarray) -> np.ndarray:
    rows = unit_rows(_whitened(components))
    matrix, n = 1 - rows @ rows.T, len(rows)
    np.fill_diagonal(matrix, 0)
    sums = matrix.sum(axis=0)
    matrix += sums.sum() / ((n - 1) * (n - 2)) - (sums[:, None] + sums) / (n - 2)
    np.fill_diagonal(matrix, 0)
    return matrix


def _spearman(first: np.ndarray, second: np.ndarray) -> float:
    from scipy.stats import rankdata

    return alignment(centred(rankdata(first)), centred(rankdata(second)))
