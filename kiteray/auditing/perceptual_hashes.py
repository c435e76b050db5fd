"""Perceptual hashes, by which a winner knows a training image that was saved again or resized, and keeps no pixels."""

from collections.abc import Sequence

import numpy as np

from kiteray.auditing.fingerprints import greys

FREQUENCIES, DOUBTFUL_BITS = 8, 5
MOST_CONFUSED = 0.02  # of the images


def hashes_near(fingerprints: np.ndarray) -> np.ndarray:
    """Give a row for each image: its hash, and then those that differ from it in its most doubtful bits.

    A bit says whether one of the 63 lowest frequencies of the cosine transform is above their median.
    """
    from scipy import fft

    lowest = fft.dctn(greys(fingerprints), axes=(1, 2))[:, :FREQUENCIES, :FREQUENCIES]
    values = lowest.reshape(len(lowest), -1)[:, 1:]
    values = values - np.quantile(values, 0.5, axis=1, keepdims=True)
    bits = np.int64(1) << np.arange(values.shape[1])
    doubtful = bits[np.argsort(np.abs(values), axis=1)[:, :DOUBTFUL_BITS]]
    subsets = np.arange(1 << DOUBTFUL_BITS) >> np.arange(DOUBTFUL_BITS)[:, None] & 1
    return ((values > 0) @ bits)[:, None] ^ (doubtful @ subsets)


def telling_hashes(fingerprints: np.ndarray, groups: Sequence[int]) -> list[int]:
    """Give each image's hash, or none at all where they confuse different groups, as with a fixed camera."""
    rows, owners = hashes_near(fingerprints).tolist(), dict[int, set[int]]()
    for row, group in zip(rows, groups, strict=True):
        owners.setdefault(row[0], set()).add(group)
    confused = sum(
        any(len(found := owners.get(each, ())) > (group in found) for each in row)
        for row, group in zip(rows, groups, strict=True)
    )
    return [row[0] for row in rows] if confused <= MOST_CONFUSED * len(rows) else []
