"""Images whose features lie far from those of all the others."""

import numpy as np

from kiteray.scores.linalg import unit_rows

NEIGHBOURS, MOST_REFERENCES, CHUNK = 5, 4000, 1024
LEAST_IMAGES, DEVIATIONS = 30, 4


def outlier_scores(features: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """Score images from 0.5 to 1 if they are outliers, and otherwise 0. Copies, in the same set, are no neighbours."""
    references = np.unique(sets, return_index=True)[1]
    if len(references) < LEAST_IMAGES:
        return np.zeros(len(sets))
    references = references[np.linspace(0, len(references) - 1, min(len(references), MOST_REFERENCES)).astype(int)]
    rows, distances = unit_rows(features.astype(np.float32)), np.zeros(len(sets))
    for start in range(0, len(sets), CHUNK):
        own = slice(start, start + CHUNK)
        apart = np.where(sets[own, None] == sets[references], 2, 1 - rows[own] @ rows[references].T)
        distances[own] = np.sqrt(np.partition(apart, NEIGHBOURS, axis=1)[:, :NEIGHBOURS].clip(0)).mean(axis=1)
    # The far half sets the scale, since images that have close relatives stretch the near one.
    middle, high = np.quantile(distances, [0.5, 0.84])
    deviations = ((distances - middle) / max(high - middle, 1e-6)).clip(0)
    return np.where(deviations >= DEVIATIONS, deviations / (deviations + DEVIATIONS), 0)
