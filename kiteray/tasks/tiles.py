"""Tiles: the overlapping parts in which a network sees a picture that is long, or whose objects are small."""

import math
from collections.abc import Collection
from itertools import pairwise, product
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np

OVERLAP = 0.25  # of a tile, at least
STEP = 4  # in pixels; a tile's edges lie on the grid of a mask's logits
LEAST_SHARE, MOST_SHARE = 0.25, 0.75  # of a side; a tile that is larger still gains too little for its cost
MOST_PICTURE_SIZE = 1344
MOST_DISTORTION = 1.6  # keeping proportions of 3 to 2 was measured to gain nothing
USUAL_SIZE = 448  # of the input at which objects are judged, and the fewest of a picture's pixels that a tile spans
MOST_SIDE_RATIO = 1.5  # so a class that would be hard to find at the usual size calls for tiles by itself
OBJECTS_A_TILE = 3  # of the largest, side by side, so that some tile shows each of them whole


class Span(NamedTuple):
    """A tile's place along one side of a picture, in pixels. It answers for its core, and the cores fill the side."""

    start: int
    end: int
    core_start: int
    core_end: int


class Tile(NamedTuple):
    """The part of a picture that a network sees at once, as shares of its width and its height."""

    width: float = 1
    height: float = 1

    def picture_size(self, size: int) -> int:
        """Give the side of the square that a picture is resized to, for a network whose input has this size."""
        return size if self == WHOLE else STEP * round(size / min(self) / STEP)

    @property
    def most_size(self) -> float:
        return math.inf if self == WHOLE else MOST_PICTURE_SIZE * min(self)

    @property
    def magnification(self) -> float:
        return (self.width * self.height) ** -0.5

    @property
    def grid(self) -> tuple[int, int]:
        """The number of tiles across a picture, and down it."""
        across, down = (math.ceil(round((1 / share - 1) / (1 - OVERLAP), 6)) + 1 for share in self)
        return across, down

    def spans(self, size: int) -> list[tuple[Span, Span]]:
        """List each tile's rows and columns in the resized picture, row by row."""
        columns, rows = (_spans(*each, self.picture_size(size)) for each in zip(self, self.grid, strict=True))
        return list(product(rows, columns))


WHOLE = Tile()


def usual_side(sides: Collection[float]) -> float:
    """Sum up the sides of each class's objects in one, in which the small ones count most."""
    return harmonic_mean(list(sides)) if sides else 1


def deciding_side(sides: Collection[float]) -> float:
    """Give the side that tiles are chosen for. Among many classes, the usual side would hide a single tiny one."""
    return min(usual_side(sides), MOST_SIDE_RATIO * min(sides))


def choose_tile(picture: tuple[int, int], aspect: float, side: float, least_pixels: float, extent: np.ndarray) -> Tile:
    """Choose a tile that keeps the pictures' proportions, and shows their objects at `least_pixels` or more.

    `side` is the `deciding_side`, and `extent` the width and height of those that must not be cut, all as shares.
    """
    whole = np.array([aspect, 1 / aspect]) ** 0.5  # in units of the side of a square with the picture's area
    wanted = max(side * USUAL_SIZE / least_pixels, USUAL_SIZE / math.prod(picture) ** 0.5)
    if wanted > MOST_SHARE and max(aspect, 1 / aspect) <= MOST_DISTORTION:
        return WHOLE
    length = max(min(wanted, *whole), LEAST_SHARE * whole.max(), *(OBJECTS_A_TILE * extent * whole))
    shares = np.round(32 * length / whole) / 32  # coarse, so that a few more pictures change nothing
    return Tile(*np.where(shares > MOST_SHARE, 1, shares).tolist())


def _spans(share: float, count: int, side: int) -> list[Span]:
    length = side if share == 1 else STEP * round(share * side / STEP)
    starts = [STEP * round(each / STEP) for each in np.linspace(0, side - length, count).tolist()]
    seams = [STEP * round((before + after + length) / 2 / STEP) for before, after in pairwise(starts)]
    return [Span(start, start + length, *core) for start, core in zip(starts, pairwise([0, *seams, side]), strict=True)]
