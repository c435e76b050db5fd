"""Telling images that are unlike those a winner was trained on, by the nearest of some stored embeddings.

The distance is the cosine's, as in Sun et al. (2022), "Out-of-distribution detection with deep nearest neighbors".
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MOST_REFERENCES = 384
USUAL_SHARE = 0.97  # of held-out images, which are not marked


class Familiarity(NamedTuple):
    """Some images' embeddings as bytes, and the distance from all of them at which an image is unfamiliar."""

    references: np.ndarray
    limit: float

    @classmethod
    def fit(cls, embeddings: np.ndarray, groups: Sequence[str], held_out: int) -> "Familiarity":
        """Set the limit from the first images, which are `held_out`, each measured against those of other groups."""
        rows = embeddings[:MOST_REFERENCES]
        references = np.rint(127 * rows / np.abs(rows).max(axis=1, keepdims=True).clip(1e-12)).astype(np.int8)
        numbers, distances = np.unique(groups, return_inverse=True)[1], _distances(embeddings[:held_out], references)
        nearest = np.where(numbers[:held_out, None] == numbers[: len(references)], 2, distances).min(axis=1)
        # The farthest of a few images is not as far as the farthest of many.
        allowance = 1 + 2 / held_out
        return cls(references, round(allowance * float(np.quantile(nearest, USUAL_SHARE, method="higher")), 6))

    def is_unfamiliar(self, embeddings: np.ndarray) -> np.ndarray:
        return _distances(embeddings, self.references).min(axis=1) > self.limit


def _distances(embeddings: np.ndarray, references: np.ndarray) -> np.ndarray:
    rows, others = (each.astype(np.float32) for each in (embeddings, references))
    rows, others = (each / np.linalg.norm(each, axis=1, keepdims=True).clip(1e-12) for each in (rows, others))
    return 1 - rows @ others.T
