"""The decompositions and normalisations that several scores share."""

import numpy as np

from kiteray.errors import NotApplicable

MAX_PAIRWISE_ROWS = 10_000


def require_pairwise(rows: int) -> None:
    if rows > MAX_PAIRWISE_ROWS:
        raise NotApplicable(f"compares every pair of images, and {rows:,} is past the limit of {MAX_PAIRWISE_ROWS:,}")


def varying_columns(features: np.ndarray, what: str = "features") -> np.ndarray:
    varying = features[:, features.max(axis=0) > features.min(axis=0)]
    if not varying.size:
        raise NotApplicable(f"the {what} are the same for every image")
    return varying


def centred(features: np.ndarray) -> np.ndarray:
    return np.asarray(features, dtype=np.float64) - features.mean(axis=0, dtype=np.float64)


def z_scored(varying: np.ndarray) -> np.ndarray:
    deviations = centred(varying)
    return deviations / deviations.std(axis=0)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def principal_components(features: np.ndarray, dims: int | None, what: str = "features") -> np.ndarray:
    """Exact component scores, largest first; fewer than `dims` if the rank is lower."""
    deviations = centred(varying_columns(features, what))
    wide = deviations.shape[0] < deviations.shape[1]
    variances, vectors = np.linalg.eigh(deviations @ deviations.T if wide else deviations.T @ deviations)
    rank = int((variances > variances[-1] * max(deviations.shape) * np.finfo(float).eps).sum())
    kept = min(rank, dims or rank)
    variances, vectors = variances[::-1][:kept], vectors[:, ::-1][:, :kept]
    scores = vectors * np.sqrt(variances) if wide else deviations @ vectors
    # A component's sign is arbitrary; fixing it keeps scores independent of the order of rows.
    return scores * np.where((scores**3).sum(axis=0) < 0, -1, 1)


def upper_triangle(square: np.ndarray) -> np.ndarray:
    return square[np.triu(np.ones(square.shape, dtype=bool), k=1)]


def alignment(first: np.ndarray, second: np.ndarray) -> float:
    """The cosine between two matrices: CKA, if they are centred kernels."""
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    if scale == 0:
        raise NotApplicable("every pair of images is equally alike")
    return float(np.vdot(first, second) / scale)
