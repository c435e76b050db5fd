"""Approximate nearest neighbours, in a time that grows about as the number of rows does."""

import numpy as np

from kiteray.scores.linalg import principal_components

DIMENSIONS = 16
SLACK = 2  # a neighbour that is returned is at most 1 + SLACK times as far as the true one


def nearest(rows: np.ndarray, count: int, queries: np.ndarray) -> np.ndarray:
    """Pair each of the rows numbered in `queries` with up to `count` others that lie near it, as pairs × 2."""
    from scipy.spatial import KDTree

    if not np.ptp(rows, axis=0).any():
        return np.zeros((0, 2), int)
    points, count = principal_components(rows, DIMENSIONS), min(count + 1, len(rows))
    found = KDTree(points).query(points[queries], range(1, count + 1), eps=SLACK)[1]
    pairs = np.stack([np.repeat(queries, count), found.ravel()], axis=1)
    return pairs[pairs[:, 0] != pairs[:, 1]]
