"""Clusters of very similar images within a class, such as several photographs of one product on one shelf."""

from typing import NamedTuple

import numpy as np

from kiteray.scores.held_out import class_outputs
from kiteray.scores.inputs import ScoreInput
from kiteray.scores.labels import Labels
from kiteray.scores.linalg import standardised_rows

RADIUS = 0.78  # of the median distance within a class
LEAST_IMAGES = 60
LEAST_DIMENSIONS = 12  # among fewer, independent images have very near neighbours too
LEAST_DROP, LEAST_ODDS, LEAST_DEVIATIONS = 0.05, 2.2, 3


class Accuracies(NamedTuple):
    """The linear probe's accuracy when groups are held out, and when whole clusters are."""

    by_group: float
    by_cluster: float


def find_clusters(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Number the clusters that average linkage finds in each class."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform
    from sklearn.metrics import euclidean_distances

    rows, clusters = standardised_rows(features, np.float32), np.arange(len(classes))
    for number in np.flatnonzero(np.bincount(classes) > 2):
        own = np.flatnonzero(classes == number)
        distances = squareform(euclidean_distances(rows[own]), checks=False)
        found = fcluster(linkage(distances, "average"), RADIUS * np.median(distances), "distance")
        clusters[own] = own[np.unique(found, return_index=True)[1][found - 1]]
    return clusters


def flattered_accuracy(
    features: np.ndarray, classes: np.ndarray, groups: np.ndarray, clusters: np.ndarray
) -> Accuracies | None:
    """Give both accuracies if holding out clusters costs far more than it does among independent images.

    It always costs something, since a cluster's images are each other's best evidence.
    """
    if len(classes) < LEAST_IMAGES or len(set(clusters)) < 2 or _dimensions(features) < LEAST_DIMENSIONS:
        return None
    inputs = (ScoreInput(features, Labels.of(classes, each), precision=np.float32) for each in (groups, clusters))
    before, after = (class_outputs(each).argmax(axis=1) == each.labels.classes for each in inputs)
    lost, gained = np.sum(before & ~after), np.sum(after & ~before)
    is_clear = lost - gained >= max(LEAST_DROP * len(classes), LEAST_DEVIATIONS * (lost + gained) ** 0.5)
    is_large = before.sum() * (~after).sum() >= LEAST_ODDS * after.sum() * (~before).sum()
    return Accuracies(float(before.mean()), float(after.mean())) if is_clear and is_large else None


def _dimensions(features: np.ndarray) -> float:
    """The participation ratio: how many equally strong directions would spread the features as much."""
    rows = standardised_rows(features, np.float32)
    gram = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
    return float(np.trace(gram) ** 2 / np.sum(gram**2))
