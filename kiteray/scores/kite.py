"""Kite and its parts: centred kernel alignment with the labels and with random twins."""

import numpy as np

from kiteray.errors import NotApplicable
from kiteray.scores.inputs import Kernel, ScoreInput, shared
from kiteray.scores.linalg import alignment, centred, require_pairwise


def kite(inputs: ScoreInput) -> float:
    if ra(inputs) < 1e-12:
        raise NotApplicable("ra is zero, so ta / ra has no value")
    return ta(inputs) / ra(inputs)


def kite_linear(inputs: ScoreInput) -> float:
    return ta(inputs) - inputs.options.lambda_ * ra(inputs)


@shared
def ta(inputs: ScoreInput) -> float:
    labels = inputs.labels
    if inputs.options.kernel != "linear":
        kernel, targets = _feature_kernel(inputs), centred(labels.matrix)
        return alignment(kernel, targets @ targets.T)
    if labels.has_classes:
        cross = labels.class_sums(inputs.pca)
        shares = labels.counts / len(labels)
        label_norm = len(labels) * np.sqrt(np.sum(shares**2 - 2 * shares**3) + np.sum(shares**2) ** 2)
    else:
        targets = centred(labels.matrix)
        cross, label_norm = targets.T @ inputs.pca, _linear_kernel_norm(targets)
    return float(np.sum(cross**2) / _linear_kernel_norm(inputs.pca) / label_norm)


@shared
def ra(inputs: ScoreInput) -> float:
    if inputs.options.kernel != "linear":
        return alignment(_feature_kernel(inputs), _random_kernel(inputs))
    return _twin_product(inputs) / _linear_kernel_norm(inputs.pca) / _linear_kernel_norm(inputs.random_pca)


def hsic(inputs: ScoreInput) -> float:
    return _twin_product(inputs) / (len(inputs.labels) - 1) ** 2


def _twin_product(inputs: ScoreInput) -> float:
    """tr(K H K_random H)."""
    if inputs.options.kernel != "linear":
        return float(np.vdot(_feature_kernel(inputs), _random_kernel(inputs)))
    return float(np.sum((inputs.pca.T @ inputs.random_pca) ** 2))


def _linear_kernel_norm(deviations: np.ndarray) -> float:
    return float(np.linalg.norm(deviations.T @ deviations))


@shared
def _feature_kernel(inputs: ScoreInput) -> np.ndarray:
    require_pairwise(len(inputs.labels))
    return _centred_kernel(inputs.pca, inputs.options.kernel)


@shared
def _random_kernel(inputs: ScoreInput) -> np.ndarray:
    return _centred_kernel(inputs.random_pca, inputs.options.kernel)


def _centred_kernel(points: np.ndarray, kernel: Kernel) -> np.ndarray:
    from scipy.spatial.distance import pdist, squareform

    distances = pdist(points, "euclidean" if kernel == "gaussian" else "cityblock")
    bandwidth = np.median(distances)
    if bandwidth <= 1e-9 * distances.max():
        raise NotApplicable("most images have the same features, so the kernel has no bandwidth")
    exponents = (distances / bandwidth) ** 2 / 2 if kernel == "gaussian" else distances / bandwidth
    return centred(centred(np.exp(-squareform(exponents))).T)
