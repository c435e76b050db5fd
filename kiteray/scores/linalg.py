"""The decompositions and normalisations that several scores share."""

import numpy as np

from kiteray.errors import NotApplicable

MAX_PAIRWISE_ROWS = 10_000

FloatType = type[np.float32] | type[np.float64]


def require_pairwise(rows: int) -> None:
    if rows > MAX_PAIRWISE_ROWS:
        raise NotApplicable(f"compares every pair of images, and {rows:,} is past the limit of {MAX_PAIRWISE_ROWS:,}")


def varying_columns(features: np.ndarray, what: str = "features") -> np.ndarray:
    varies = (features != features[0]).any(axis=0)
    if not varies.any():
        raise NotApplicable(f"the {what} are the same for every image")
    return features if varies.all() else features.compress(varies, axis=1)


def centred(features: np.ndarray) -> np.ndarray:
    deviations = features.astype(np.float64)
    deviations -= deviations.mean(axis=0)
    return deviations


def z_scored(varying: np.ndarray) -> np.ndarray:
    deviations = centred(varying)
    return deviations / deviations.std(axis=0)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def standardised_rows(features: np.ndarray, precision: FloatType) -> np.ndarray:
    """Z-score the columns that vary, scale each row to length 1, and centre again, all in one copy."""
    varying = varying_columns(features)
    rows = np.subtract(varying, varying[0], dtype=np.result_type(varying, precision))
    rows /= np.maximum(rows.max(axis=0), -rows.min(axis=0))  # so that no square overflows or vanishes
    rows = rows.astype(precision, copy=False)
    averaging = np.full(len(rows), 1 / len(rows), precision)
    rows -= averaging @ rows
    rows /= np.sqrt(np.einsum("ij,ij->j", rows, rows))
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    rows /= np.where(lengths > 0, lengths, 1)[:, None]
    rows -= averaging @ rows
    return rows


def spectrum(deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues above zero, largest first, and the eigenvectors of the smaller of a matrix's Gram matrices."""
    wide = deviations.shape[0] < deviations.shape[1]
    gram = deviations @ deviations.T if wide else deviations.T @ deviations
    variances, vectors = np.linalg.eigh(gram.astype(np.float64, copy=False))
    of_solver = variances[-1] * max(deviations.shape) * np.finfo(float).eps
    of_product = variances.mean() * 8 * len(gram) ** 0.5 * np.finfo(gram.dtype).eps
    rank = int((variances > max(of_solver, of_product)).sum())
    return variances[::-1][:rank], vectors[:, ::-1][:, :rank]


def principal_components(features: np.ndarray, dims: int | None, what: str = "features") -> np.ndarray:
    """Exact component scores, largest first; fewer than `dims` if the rank is lower."""
    deviations = centred(varying_columns(features, what))
    variances, vectors = (each[..., :dims] for each in spectrum(deviations))
    scores = vectors * np.sqrt(variances) if deviations.shape[0] < deviations.shape[1] else deviations @ vectors
    # A component's sign is arbitrary; fixing it keeps scores independent of the order of rows.
    return scores * np.where((scores * scores * scores).sum(axis=0) < 0, -1, 1)


def upper_triangle(square: np.ndarray) -> np.ndarray:
    return square[np.triu(np.ones(square.shape, dtype=bool), k=1)]


def alignment(first: np.ndarray, second: np.ndarray) -> float:
    """The cosine between two matrices: CKA, if they are centred kernels."""
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    if scale == 0:
        raise NotApplicable("every pair of images is equally alike")
    return float(np.vdot(first, second) / scale)
