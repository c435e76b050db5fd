"""The signed Kolmogorov-Smirnov distance of every feature and class, from one sort per feature."""

import numpy as np

BLOCK_CELLS = 1 << 17  # a block's working arrays stay in the processor's cache


def signed_ks(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """C × d distances for classes numbered 0..C-1. Positive: the class activates the feature more."""
    counts = np.bincount(classes)
    narrow_classes = classes.astype(np.min_scalar_type(len(counts)))  # NumPy radix-sorts these
    width = max(1, BLOCK_CELLS // len(classes))
    blocks = (features[:, start : start + width].T for start in range(0, features.shape[1], width))
    return np.concatenate([_block(np.ascontiguousarray(rows), narrow_classes, counts) for rows in blocks]).T


def _block(rows: np.ndarray, classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    # With R images and k of a class's m at or below a value, F_outer - F_inner = (R·m - k·n) / (m(n - m)).
    # It peaks just before one of the class's samples and dips at one. Whole numbers keep ties exact.
    n = len(classes)
    whole = np.int32 if n * int(counts.max()) < 2**31 else np.int64
    offsets = np.arange(len(rows))[:, None] * n

    order = np.argsort(rows, axis=1)
    ordered = rows.take(order + offsets)
    rises = ordered[:, 1:] != ordered[:, :-1]
    positions = np.arange(1, n, dtype=whole)
    below = np.zeros(rows.shape, dtype=whole)
    np.maximum.accumulate(rises * positions, axis=1, out=below[:, 1:])
    above = np.zeros(rows.shape, dtype=whole)
    np.maximum.accumulate(rises[:, ::-1] * positions, axis=1, out=above[:, -2::-1])

    by_class = np.argsort(classes.take(order), axis=1, kind="stable") + offsets
    starts = np.cumsum(counts) - counts
    sizes = np.repeat(counts, counts).astype(whole)
    earlier = ((np.arange(n) - np.repeat(starts, counts)) * n).astype(whole)
    peaks = np.maximum.reduceat(below.take(by_class) * sizes - earlier, starts, axis=1)
    dips = np.minimum.reduceat((n - above.take(by_class)) * sizes - (earlier + n), starts, axis=1)
    return np.where(peaks >= -dips, peaks, dips) / (counts * (n - counts))
