"""Choosing one pixel range and one background for a data set, from what its images hold."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from kiteray.settings import BACKGROUNDS, Background, PixelRange

MOST_VALUES = 1 << 18
PIXEL_TAIL, IMAGE_TAIL = 0.001, 0.02  # the shares at each end that may be outliers
NO_DATA_GAP = 4  # times the span of the other values
LEAST_FILLED, LEAST_SHOWN = 0.5, 0.1
LEAST_CONTRAST, MOST_HIDDEN_IMAGES = 32, 0.01


class Levels(NamedTuple):
    """The values in an image of over 8 bits: all but its outliers lie from `low` to `high`."""

    low: float
    high: float
    white: float
    """What white is by convention in its type, such as 65535. It is 0 for an image of 8 bits."""


EIGHT_BITS = Levels(0, 0, 0)


def measure_levels(values: np.ndarray, white: float) -> Levels:
    """Measure an image's values, without those that mark a lack of data, such as NaN or a border of -9999."""
    step = math.ceil((values.size / MOST_VALUES) ** 0.5)
    taken = values[::step, ::step].astype(np.float64).ravel()
    taken = taken[np.isfinite(taken)]
    if not taken.size:
        return EIGHT_BITS
    others = taken[(taken > taken.min()) & (taken < taken.max())]
    if others.size and (gap := NO_DATA_GAP * np.ptp(others)):
        taken = taken[(taken >= others.min() - gap) & (taken <= others.max() + gap)]
    return Levels(*_without_outliers(taken, taken, PIXEL_TAIL), white)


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
    """Give a bit for each of `BACKGROUNDS`, which is set if most of a transparent picture would vanish on it."""
    if not image.has_transparency_data:
        return 0
    small = image.convert("RGBA").resize((min(image.width, 128), min(image.height, 128)), Image.Resampling.NEAREST)
    pixels = np.asarray(small, np.float32).reshape(-1, 4)
    colours, alpha = pixels[:, :3], pixels[:, 3]
    if not np.ptp(alpha):
        return 0
    vanishing = (np.abs(colours - ground).max(axis=1) < LEAST_CONTRAST for ground in BACKGROUNDS.values())
    return sum(1 << bit for bit, each in enumerate(vanishing) if np.average(each, weights=alpha) > 0.5)


def choose_background(hiding: Sequence[int]) -> Background:
    """Choose the first background that hides next to none of these images, or else the one that hides fewest."""
    hidden = {name: sum(each >> bit & 1 for each in hiding) for bit, name in enumerate(BACKGROUNDS)}
    allowed = MOST_HIDDEN_IMAGES * np.count_nonzero(hiding)
    return min(hidden, key=lambda name: max(hidden[name], allowed))


def _without_outliers(lows: np.ndarray, highs: np.ndarray, tail: float) -> tuple[float, float]:
    """Give the least and the greatest value, but no further out than half the span of all but the tails."""
    low, high = np.quantile(lows, tail), np.quantile(highs, 1 - tail)
    reach = (high - low) / 2 or np.inf
    return float(max(lows.min(), low - reach)), float(min(highs.max(), high + reach))
