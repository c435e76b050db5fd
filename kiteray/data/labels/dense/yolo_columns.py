"""Telling what the numbers after the class mean in a YOLO set's lines, which no header says."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kiteray.data.labels.dense.geometry import are_radians, around, fits
from kiteray.data.sources.folders import spread

LINES_TRIED = 300
NEARLY_ALL = 0.9
MOST_ODD_POLYGONS = 0.2
KEYPOINT_REACH = 0.65  # from a box's centre, in its sides; a point may lie a little outside
TRIANGLE_REACH = 3  # in lengths of its base
SKEW = 0.05  # of a rectangle's diagonal
ADVICE = "give kpt_shape in data.yaml"

Line = Sequence[float]


class Columns(NamedTuple):
    """The meaning of a data set's lines. Four or five numbers are a box, and more are a polygon unless this says."""

    box_start: int = 0
    """1 where a track id or a confidence comes before the box."""
    has_only_boxes: bool = False
    """Whether all that follows the box is left unread, as keypoints are."""
    has_track_ids: bool = False
    degrees_per_unit: float = 0
    """Not 0 where a box's fifth number is its angle."""
    are_oriented: bool = False
    """Whether the polygons are the four corners of rotated boxes."""
    note: str | None = None
    warning: str | None = None

    def polygon(self, line: Line) -> list[float] | None:
        """A line's polygon, without the confidence and the track id that a model writes after it."""
        length = len(line) - (self.has_track_ids and _is_track_id(line[-1]))
        return None if self.has_only_boxes or length < 6 else list(line[: length - length % 2])


def find_columns(lines: Sequence[Line], has_keypoints: bool, wants_masks: bool) -> Columns:
    """`has_keypoints` is whether `data.yaml` gives a `kpt_shape`, and `wants_masks` whether `--task` asks for them."""
    if has_keypoints:
        return Columns(has_only_boxes=True)
    columns = Columns(has_track_ids=_end_in_track_ids([line for line in lines if len(line) > 5]))
    if not any(map(columns.polygon, lines)):
        return _box_columns([line for line in lines if len(line) > 4])
    long = spread([line for line in lines if len(line) > 5], LINES_TRIED)
    polygons = [np.reshape(own, (-1, 2)) for line in long if (own := columns.polygon(line))]
    if any(2 * len(own) < len(line) for line, own in zip(long, polygons, strict=False)):
        columns = columns._replace(note="A confidence or a track id follows each polygon, and was not used.")
    if sum(map(_is_rectangle, polygons)) >= NEARLY_ALL * len(polygons) > 0:
        return columns._replace(are_oriented=True)
    if len(set(map(len, long))) > 1:
        return columns
    table = np.array(long)
    keypoints = "Each line was read as a box and its keypoints, which are not used."
    if _have_flags(table) and (table.shape[1] % 3 == 1 or _lie_in_boxes(table, 3, table.shape[1] - 4)):
        return Columns(has_only_boxes=True, note=keypoints)
    points = 2 * len(polygons[0]) - 4 if polygons else 0
    if not (_lie_in_boxes(table, 3, table.shape[1] - 4) or _lie_in_boxes(table, 2, points)):
        return columns
    if not wants_masks and sum(map(_is_odd, polygons)) > MOST_ODD_POLYGONS * len(polygons):
        doubt = f"If that is right, {ADVICE}; if it is a polygon, pass --task segmentation."
        return Columns(has_only_boxes=True, warning=f"{keypoints} {doubt}")
    # Keypoints hardly ever make a convex polygon, or a long one that does not cross itself.
    if all(len(own) > 3 and (_is_convex(own) or (len(own) > 5 and not _is_odd(own))) for own in polygons):
        return columns
    return columns._replace(warning=f"Each line was read as a polygon. If it is a box with keypoints, {ADVICE}.")


def _is_track_id(value: float) -> bool:
    return value >= 1 and value % 1 == 0


def _end_in_track_ids(lines: Sequence[Line]) -> bool:
    """A last 1 may be the picture's lower edge, but then other points lie on that too."""
    is_one_track = all(line[-1] == 1 and 1 not in line[1:-1:2] for line in lines)
    return is_one_track or any(line[-1] > 1 and _is_track_id(line[-1]) for line in lines)


def _box_columns(lines: Sequence[Line]) -> Columns:
    """The columns of lines that have one or two numbers more than a box."""
    if not lines:
        return Columns(has_only_boxes=True)
    firsts, fifths = {line[0] for line in lines}, {line[4] for line in lines}
    at_start, later = (sum(fits(around(*line[start : start + 4])) for line in lines) / len(lines) for start in (0, 1))
    if all(value % 1 == 0 for value in firsts) or at_start < 0.5 < NEARLY_ALL < later:
        return Columns(1, True, warning="A track id or a confidence comes before each box, and was not used.")
    if all(0 <= value <= 1 for value in fifths):
        return Columns(has_only_boxes=True, note="A confidence or a track id follows each box, and was not used.")
    if all(value >= -1 and value % 1 == 0 for value in fifths):
        return Columns(
            has_only_boxes=True,
            warning="The whole number after each box was taken for a track id or a confidence, and was not used. "
            "If it is a rotation, write the box's four corners instead.",
        )
    unit, degrees = ("radians", float(np.degrees(1))) if are_radians(fifths) else ("degrees", 1)
    warning = f"The number after each box was read as a rotation in {unit}."
    return Columns(has_only_boxes=True, degrees_per_unit=degrees, warning=warning)


def _have_flags(table: np.ndarray) -> bool:
    """Whether every third number after the box is 0, 1 or 2, as a keypoint's visibility is."""
    return table.shape[1] > 6 and bool(np.isin(table[:, 6::3], (0, 1, 2)).all())


def _lie_in_boxes(table: np.ndarray, per_point: int, count: int) -> bool:
    """Whether the lines start with boxes, whose next `count` numbers are points inside them."""
    count -= count % per_point
    if count <= 0:
        return False
    points = table[:, 4 : 4 + count].reshape(len(table), -1, per_point)[..., :2]
    is_seen = (points > 0).any(axis=2)  # a point that is not seen is written as 0 0
    is_inside = (np.abs(points - table[:, None, :2]) <= KEYPOINT_REACH * table[:, None, 2:4]).all(axis=2)
    are_boxes = np.mean([fits(around(*line[:4])) for line in table]) >= 1 - MOST_ODD_POLYGONS
    return bool(are_boxes and is_inside[is_seen].sum() >= NEARLY_ALL * is_seen.sum())


def _is_rectangle(polygon: np.ndarray) -> bool:
    """Whether there are four corners whose diagonals halve each other, which holds in shares of any picture."""
    if len(polygon) != 4:
        return False
    first, second, third, fourth = polygon
    return bool(np.linalg.norm(first + third - second - fourth) <= SKEW * np.linalg.norm(first - third))


def _is_odd(polygon: np.ndarray) -> bool:
    """Whether a polygon crosses itself, or its second point lies far off, as a box's size does among its keypoints."""
    others = np.delete(polygon, 1, axis=0)
    nearest = polygon[1].clip(others.min(axis=0), others.max(axis=0))
    reach = np.linalg.norm(np.ptp(others, axis=0)) * (TRIANGLE_REACH if len(polygon) == 3 else 1)
    if np.linalg.norm(polygon[1] - nearest) > reach:
        return True
    sides = _sides(polygon)
    straddles = sides * np.roll(sides, -1, axis=1) < 0
    return bool((straddles & straddles.T).any())


def _is_convex(polygon: np.ndarray) -> bool:
    sides = _sides(polygon)
    return bool((sides >= 0).all() or (sides <= 0).all())


def _sides(polygon: np.ndarray) -> np.ndarray:
    """Give, as edges × points, the side of each edge on which each point lies: -1, 0 or 1."""
    edges, offsets = (np.roll(polygon, -1, axis=0) - polygon)[:, None], polygon - polygon[:, None]
    return np.sign((edges[..., 0] * offsets[..., 1] - edges[..., 1] * offsets[..., 0]).round(9))
