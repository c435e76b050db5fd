"""An image's fingerprint: a tiny grey copy with a summary of its colours, from which near-copies are found."""

import numpy as np
from PIL import Image

SIDE = 32
QUANTILES = np.linspace(0.05, 0.95, 7)
LUMA_AND_CHROMA = np.array([[0.3, 0.6, 0.1], [2, -2, 0], [1, 1, -2]], np.float32)
BLANK_SHARE, BLANK_TOLERANCE = 0.6, 0.02
STRIPED_SHARE = 0.9  # of the variance
FREQUENCIES = 7  # on each side of zero


def fingerprint(image: Image.Image) -> np.ndarray:
    """Give the `SIDE` × `SIDE` greys of a whole RGB image, followed by quantiles of its colours."""
    small = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4), np.float32)
    channels = LUMA_AND_CHROMA @ small.reshape(-1, 3).T
    quantiles = np.sort(channels)[:, (QUANTILES * SIDE**2).astype(int)] / (channels[0].mean() + 10)
    return np.concatenate([channels[0], quantiles.ravel()]).astype(np.float16)


def greys(fingerprints: np.ndarray) -> np.ndarray:
    return fingerprints[:, : SIDE**2].astype(np.float32).reshape(-1, SIDE, SIDE)


def fullness(fingerprints: np.ndarray) -> np.ndarray:
    """How far most of each image is from its usual grey, as a share of how far any of it is."""
    grey = greys(fingerprints).reshape(len(fingerprints), -1)
    deviations = np.abs(grey - np.median(grey, axis=1, keepdims=True))
    return np.quantile(deviations, BLANK_SHARE, axis=1) / np.maximum(deviations.max(axis=1), 1e-6)


def is_plain(fingerprints: np.ndarray) -> np.ndarray:
    """Whether each image is mostly one flat grey, as around a letter or a cut-out, or is little but stripes."""
    grey = greys(fingerprints)
    in_stripes = np.maximum(*(grey.mean(axis=axis).var(axis=1) for axis in (1, 2)))
    return (fullness(fingerprints) <= BLANK_TOLERANCE) | (in_stripes >= STRIPED_SHARE * grey.var(axis=(1, 2)))


def colours(fingerprints: np.ndarray) -> np.ndarray:
    """Describe images by their colours, whatever their brightness and layout."""
    return fingerprints[:, SIDE**2 :].astype(np.float32)


def spectra(fingerprints: np.ndarray) -> np.ndarray:
    """Describe images by the strength of each frequency, which moving, mirroring and quarter turns leave alone."""
    from scipy import fft

    grey, window = greys(fingerprints), np.hanning(SIDE + 2)[1:-1].astype(np.float32)
    strengths = np.abs(fft.rfft2((grey - grey.mean(axis=(1, 2), keepdims=True)) * window[:, None] * window))
    up, down = (strengths[:, sign * np.arange(FREQUENCIES), :FREQUENCIES] for sign in (1, -1))
    up_turned, down_turned = up.transpose(0, 2, 1), down.transpose(0, 2, 1)
    rows, columns = np.triu_indices(FREQUENCIES)
    # A mirror or a turn only exchanges these four.
    described = np.sqrt(np.sort(np.stack([up, down, up_turned, down_turned], -1)[:, rows[1:], columns[1:]]))
    described = described.reshape(len(grey), -1)
    return described / np.maximum(np.linalg.norm(described, axis=1, keepdims=True), 1e-6)
