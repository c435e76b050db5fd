"""The corners of boxes, from the other forms in which files give them."""

import math
from collections.abc import Collection, Sequence

from kiteray.tasks.dense_labels import Size

Corners = tuple[float, float, float, float]
"""Left, top, right and bottom."""

WHOLE_PICTURE: Corners = (0, 0, 1, 1)
OVERHANG = 0.02  # of the picture's side; less comes from rounding


def extent(polygons: Sequence[Sequence[float]]) -> Corners:
    xs, ys = ([value for polygon in polygons for value in polygon[axis::2]] for axis in (0, 1))
    return min(xs), min(ys), max(xs), max(ys)


def around(x: float, y: float, width: float, height: float) -> Corners:
    """The box with this centre and size."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def rotated(corners: Corners, degrees: float, size: Size) -> Corners:
    """The upright box around one that is rotated about its centre. Both are in shares of a picture of this size."""
    if not degrees:
        return corners
    left, top, right, bottom = corners
    cosine, sine = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = (right - left) * size[0], (bottom - top) * size[1]
    sides = (width * cosine + height * sine) / size[0], (width * sine + height * cosine) / size[1]
    return around((left + right) / 2, (top + bottom) / 2, *sides)


def are_radians(angles: Collection[float]) -> bool:
    """Whether angles of no stated unit are radians, which stay within a turn and are not all whole."""
    return all(abs(angle) < 2 * math.pi + 0.01 for angle in angles) and not all(angle % 1 == 0 for angle in angles)


def shares(coordinates: Sequence[float], size: Size) -> list[float]:
    """Turn x, y, x, y and so on from pixels into shares of the picture."""
    return [value / size[index % 2] for index, value in enumerate(coordinates)]


def clipped(corners: Corners) -> Corners:
    left, top, right, bottom = (min(max(value, 0), 1) for value in corners)
    return left, top, right, bottom


def has_area(corners: Corners) -> bool:
    return corners[0] < corners[2] and corners[1] < corners[3]


def fits(corners: Corners) -> bool:
    """Whether a box's corners are in order and lie inside the picture."""
    left, top, right, bottom = corners
    return -OVERHANG <= left <= right <= 1 + OVERHANG and -OVERHANG <= top <= bottom <= 1 + OVERHANG
