"""Objects from the shapes that labelling tools draw, in pixels. Each function raises `ValueError` for a bad one."""

from collections import Counter
from typing import Any

import numpy as np
from PIL import Image

from kiteray.data.labels.dense.geometry import extent, rotated, shares
from kiteray.data.labels.dense.objects import Annotations, Instance
from kiteray.tasks.dense_labels import Size

ELLIPSE_CORNERS = 64


def box_object(name: str | None, corners: np.ndarray, degrees: float, size: Size) -> Instance:
    left, top, right, bottom = shares(_checked(name, np.r_[corners, degrees])[:4], size)
    return Instance(name, rotated((left, top, right, bottom), degrees, size), is_rotated=bool(degrees))


def polygon_object(name: str | None, points: np.ndarray, size: Size) -> Instance:
    if len(points) < 3 or points.shape[1] != 2:
        raise ValueError("its polygon lacks three points")
    polygons = [shares(_checked(name, points), size)]
    return Instance(name, extent(polygons), polygons)


def ellipse_object(name: str | None, centre: np.ndarray, radii: np.ndarray, degrees: float, size: Size) -> Instance:
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_CORNERS, endpoint=False)
    points = (radii[0] * np.cos(angles) + 1j * radii[1] * np.sin(angles)) * np.exp(1j * np.radians(degrees))
    return polygon_object(name, centre + np.c_[points.real, points.imag], size)


def mask_object(name: str | None, inside: np.ndarray, left: int, top: int, size: Size) -> Instance:
    """Make an object of the pixels that are `inside` it, whose first lies at `left` and `top` in the picture."""
    from pycocotools import mask as coco

    (whole := Image.new("1", size)).paste(Image.fromarray(inside), (left, top))
    encoded: Any = coco.encode(np.asfortranarray(whole, np.uint8))
    x, y, width, height = coco.toBbox(encoded)
    box = box_object(name, np.array([x, y, x + width, y + height]), 0, size)
    return box._replace(shape=encoded | {"counts": encoded["counts"].decode()})


def note_lines(found: Annotations, kinds: Counter[str]) -> None:
    """Say which marks were left out for having no area, such as points, lines and tags."""
    if kinds:
        counts = ", ".join(f"{kind} ({count:,})" for kind, count in kinds.most_common())
        found.remarks.notes.append(f"Marks that enclose nothing were left out: {counts}.")


def _checked(name: str | None, numbers: np.ndarray) -> list[float]:
    if not name:
        raise ValueError("it has no label")
    if not np.isfinite(numbers).all():
        raise ValueError("a number is not finite")
    return numbers.ravel().tolist()
