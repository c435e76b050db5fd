"""The flips of a square picture and of its labels. Each undoes itself, and together they give the quarter turns."""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from torch import Tensor

Flip = Literal["horizontal", "vertical", "diagonal"]
FLIPS: tuple[Flip, ...] = ("horizontal", "vertical", "diagonal")


def flipped_grid(grid: "Tensor", *flips: Flip) -> "Tensor":
    """Flip a tensor whose last two axes are rows and columns."""
    for flip in flips:
        grid = grid.transpose(-1, -2) if flip == "diagonal" else grid.flip(-1 if flip == "horizontal" else -2)
    return grid


def flipped_corners(corners: "Tensor", *flips: Flip) -> "Tensor":
    """Flip boxes whose last axis has their left, top, right and bottom, as shares of the picture."""
    for flip in flips:
        if flip == "diagonal":
            corners = corners[..., [1, 0, 3, 2]]
        else:
            start, corners = int(flip == "vertical"), corners.clone()
            corners[..., [start, start + 2]] = 1 - corners[..., [start + 2, start]]
    return corners
