"""Baselines that are the held-out accuracy of a simple classifier on the principal components."""

import numpy as np

from kiteray.errors import NotApplicable
from kiteray.global_state import ignoring_warnings
from kiteray.scores.halves import draw_half
from kiteray.scores.inputs import ScoreInput
from kiteray.scores.linalg import require_pairwise


def logistic(inputs: ScoreInput) -> float:
    """The accuracy on one stratified half of a logistic regression that was trained on the other."""
    from sklearn.linear_model import LogisticRegression

    # A sample's models share one split. Other rows are ordered by content, so that their order does not matter.
    lengths = np.sum(inputs.pca**2, axis=1).astype(np.float32)
    order = np.arange(len(lengths)) if inputs.in_sample_order else np.argsort(lengths, kind="stable")
    labels, points = inputs.labels.take(order), inputs.pca[order] / inputs.pca.std()
    classes = labels.classes
    training = np.zeros(len(classes), dtype=bool)
    training[draw_half(labels, np.random.default_rng(inputs.options.seed))] = True
    if training.all() or len(np.unique(classes[training])) < 2:
        raise NotApplicable("needs two classes in the half that it trains on")
    with ignoring_warnings("sklearn"):  # scikit-learn takes many small classes for regression
        model = LogisticRegression(max_iter=1000).fit(points[training], classes[training])
        return float(model.score(points[~training], classes[~training]))


def knn(inputs: ScoreInput, k: int) -> float:
    """The held-out accuracy of a vote among the `k` nearest neighbours."""
    from scipy.spatial.distance import cdist

    classes = inputs.labels.classes
    require_pairwise(len(classes))
    groups = inputs.labels.units
    if len(classes) - np.bincount(groups).max() < k:
        raise NotApplicable(f"needs {k} neighbours outside each held-out image or group")
    distances = cdist(inputs.pca, inputs.pca)
    distances[groups[:, None] == groups] = np.inf
    neighbours = classes[np.argsort(distances, axis=1, kind="stable")[:, :k]]
    votes = (neighbours[:, :, None] == neighbours[:, None, :]).sum(axis=2)
    # A tied vote goes to the nearer neighbour, never to the class that happens to be listed first.
    return float(np.mean(neighbours[np.arange(len(classes)), votes.argmax(axis=1)] == classes))
