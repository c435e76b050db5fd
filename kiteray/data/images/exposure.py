"""Choosing one pixel range and one background for a data set, from what its images hold."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from kiteray.settings import BACKGROUNDS, Background, PixelRange

MOST_VALUES = 1 << 16
PIXEL_TAIL, IMAGE_TAIL = 0.001, 0.02  # the shares at each end that may be outliers
CROSS = (1, 1), (0, 1), (2, 1), (1, 0), (1, 2)  # a pixel and its four neighbours
NO_DATA_GAP = 4  # times the span of the other values
LEAST_FILLED, LEAST_SHOWN = 0.5, 0.1
LEAST_CONTRAST, MOST_HIDDEN, MOST_HIDDEN_IMAGES = 32, 0.1, 0.01


class Levels(NamedTuple):
    """The values in an image of over 8 bits: all but its outliers lie from `low` to `high`."""

    low: float
    high: float
    white: float
    """What white is by convention in its type, such as 65535. It is 0 for an image of 8 bits."""


EIGHT_BITS = Levels(0, 0, 0)


def measure_levels(values: np.ndarray, white: float) -> Levels:
    """Measure an image's values, without hot pixels and without those that mark a lack of data."""
    step = math.ceil((values.size / MOST_VALUES) ** 0.5)
    padded = np.pad(values, [(1, 1), (1, 1), (0, 0)][: values.ndim], "edge")
    shifted = (padded[down:, across:][: len(values), : values.shape[1]] for down, across in CROSS)
    near = np.stack([each[::step, ::step] for each in shifted]).astype(np.float64)
    is_finite = np.isfinite(near).min(axis=0)
    if not is_finite.any():
        return EIGHT_BITS
    medians = np.sort(near, axis=0)[len(CROSS) // 2]
    has_data = is_finite & ~_marks_no_data(medians, is_finite)
    return Levels(*_without_outliers(medians[has_data], medians[has_data], PIXEL_TAIL, near[0][has_data]), white)


def _marks_no_data(values: np.ndarray, is_finite: np.ndarray) -> np.ndarray:
    """Find a least or greatest value far from all others, such as a border of -9999, with its blurred edge."""
    from scipy.ndimage import maximum_filter

    ends = values[is_finite].min(), values[is_finite].max()
    regions = [maximum_filter(values == end, (7, 7, 1)[: values.ndim]) for end in ends]
    others = values[is_finite & ~regions[0] & ~regions[1]]
    gap = NO_DATA_GAP * np.ptp(others) if others.size else 0
    if not gap:
        return np.zeros(values.shape, bool)
    return (regions[0] & (ends[0] < others.min() - gap)) | (regions[1] & (ends[1] > others.max() + gap))


def choose_range(images: Sequence[Levels]) -> PixelRange:
    """Give the range that shows these images, or None if their types' own ranges do."""
    lows, highs, whites = np.array([each for each in images if each.white]).reshape(-1, 3).T
    if not whites.size:
        return None
    low, high = _without_outliers(lows / whites, highs / whites, IMAGE_TAIL)
    if low >= -0.01 and high <= 1.01 and high - low >= LEAST_FILLED:
        return None
    low, high = _without_outliers(lows, highs, IMAGE_TAIL)
    if low == high:
        return None
    # Round numbers seldom change with another sample, so cached features stay valid.
    step = 10.0 ** math.floor(math.log10((high - low) / 4))
    return float(f"{math.floor(low / step) * step:.12g}"), float(f"{math.ceil(high / step) * step:.12g}")


def exposure_warning(images: Sequence[Levels], pixel_range: PixelRange) -> str | None:
    """Warn if most images of over 8 bits use little of a range, or lie mostly outside it."""
    lows, highs, _ = np.array([each for each in images if each.white]).reshape(-1, 3).T
    if not (pixel_range and lows.size):
        return None
    low, high = np.median(lows), np.median(highs)
    black, white = pixel_range
    if min(high, white) - max(low, black) >= LEAST_SHOWN * max(white - black, high - low):
        return None
    return (
        f"Images of more than 8 bits come out nearly flat: a usual one holds {low:.4g} to {high:.4g}, and is scaled "
        f"from {black:g} to {white:g}. --pixel-range gives other values for black and white."
    )


def hiding_backgrounds(image: Image.Image) -> int:
    """Give a bit for each of `BACKGROUNDS`, which is set if a part of a transparent picture would merge with it."""
    if not image.has_transparency_data:
        return 0
    from scipy.ndimage import minimum_filter

    small = image.convert("RGBA").resize((min(image.width, 128), min(image.height, 128)), Image.Resampling.NEAREST)
    pixels = np.asarray(small, np.float32)
    colours, alpha = pixels[..., :3], pixels[..., 3]
    if not np.ptp(alpha):
        return 0
    outline = alpha * (minimum_filter(alpha, 3) <= alpha / 2)
    outline = outline if outline.any() else alpha

    def hides(ground: tuple[int, int, int]) -> bool:
        # Lettering inside a shape is not on its outline, and a pale fringe is little of its area.
        merges = np.abs(colours - ground).max(axis=2) < LEAST_CONTRAST
        return min(np.average(merges, weights=each) for each in (alpha, outline)) > MOST_HIDDEN

    return sum(int(hides(ground)) << bit for bit, ground in enumerate(BACKGROUNDS.values()))


def choose_background(hiding: Sequence[int]) -> Background:
    """Choose the first background that hides next to none of these images, or else the one that hides fewest."""
    hidden = {name: sum(each >> bit & 1 for each in hiding) for bit, name in enumerate(BACKGROUNDS)}
    allowed = MOST_HIDDEN_IMAGES * np.count_nonzero(hiding)
    return min(hidden, key=lambda name: max(hidden[name], allowed))


def _without_outliers(
    lows: np.ndarray, highs: np.ndarray, tail: float, extremes: np.ndarray | None = None
) -> tuple[float, float]:
    """Give the least and the greatest value, or those of `extremes`, up to half a span beyond all but the tails."""
    low, high = np.quantile(lows, tail), np.quantile(highs, 1 - tail)
    reach, extremes = (high - low) / 2 or np.inf, np.r_[lows, highs] if extremes is None else extremes
    return float(max(extremes.min(), low - reach)), float(min(extremes.max(), high + reach))
