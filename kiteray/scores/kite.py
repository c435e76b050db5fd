"""Kite and its parts: centred kernel alignment with the labels and with random twins."""

import numpy as np

from kiteray.errors import NotApplicable
from kiteray.scores.inputs import Kernel, Sample, shared
from kiteray.scores.linalg import alignment, centred, require_pairwise


def kite(sample: Sample) -> float:
    if ra(sample) < 1e-12:
        raise NotApplicable("ra is zero, so ta / ra has no value")
    return ta(sample) / ra(sample)


def kite_linear(sample: Sample) -> float:
    return ta(sample) - sample.options.lambda_ * ra(sample)


@shared
def ta(sample: Sample) -> float:
    labels = sample.labels
    if sample.options.kernel != "linear":
        kernel, targets = _feature_kernel(sample), centred(labels.matrix)
        return alignment(kernel, targets @ targets.T)
    if labels.has_classes:
        cross = labels.class_sums(sample.pca)
        shares = labels.counts / len(labels)
        label_norm = len(labels) * np.sqrt(np.sum(shares**2 - 2 * shares**3) + np.sum(shares**2) ** 2)
    else:
        targets = centred(labels.matrix)
        cross, label_norm = targets.T @ sample.pca, _linear_kernel_norm(targets)
    return float(np.sum(cross**2) / _linear_kernel_norm(sample.pca) / label_norm)


@shared
def ra(sample: Sample) -> float:
    if sample.options.kernel != "linear":
        return alignment(_feature_kernel(sample), _random_kernel(sample))
    return _twin_product(sample) / _linear_kernel_norm(sample.pca) / _linear_kernel_norm(sample.random_pca)


def hsic(sample: Sample) -> float:
    return _twin_product(sample) / (len(sample.labels) - 1) ** 2


def _twin_product(sample: Sample) -> float:
    """tr(K H K_random H)."""
    if sample.options.kernel != "linear":
        return float(np.vdot(_feature_kernel(sample), _random_kernel(sample)))
    return float(np.sum((sample.pca.T @ sample.random_pca) ** 2))


def _linear_kernel_norm(deviations: np.ndarray) -> float:
    return float(np.linalg.norm(deviations.T @ deviations))


@shared
def _feature_kernel(sample: Sample) -> np.ndarray:
    require_pairwise(len(sample.labels))
    return _centred_kernel(sample.pca, sample.options.kernel)


@shared
def _random_kernel(sample: Sample) -> np.ndarray:
    return _centred_kernel(sample.random_pca, sample.options.kernel)


def _centred_kernel(points: np.ndarray, kernel: Kernel) -> np.ndarray:
    from scipy.spatial.distance import pdist, squareform

    distances = pdist(points, "euclidean" if kernel == "gaussian" else "cityblock")
    bandwidth = np.median(distances)
    if bandwidth <= 1e-9 * distances.max():
        raise NotApplicable("most images have the same features, so the kernel has no bandwidth")
    exponents = (distances / bandwidth) ** 2 / 2 if kernel == "gaussian" else distances / bandwidth
    return centred(centred(np.exp(-squareform(exponents))).T)
