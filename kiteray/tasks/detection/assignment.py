"""Which points of a detector answer for which objects, by task-aligned assignment (Feng et al., 2021).

Answers are n × boxes × (corners, class). An object goes to the points that predict it best so far.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

PADDING, IGNORED = -1, -2  # in the place of a class; a box that is ignored for class k alone has IGNORED - 1 - k
POINTS_AN_OBJECT = 10
SCORE_POWER, OVERLAP_POWER = 0.5, 3
# A small object's first boxes fit it so poorly that their IoU alone would teach it as background.
LEAST_BEST_SCORE = 0.5


class Assignment(NamedTuple):
    """What each point of each picture should predict."""

    corners: Tensor
    scores: Tensor
    """For each class. They are all 0 at a point that answers for nothing."""
    weights: Tensor
    """Those of an object's points add up to 1, so that a small object counts as much as a large one."""


@torch.no_grad()
def assign(points: Tensor, strides: Tensor, corners: Tensor, scores: Tensor, answers: Tensor) -> Assignment:
    """Assign the objects, given the `corners` and `scores` that are now predicted at these points."""
    boxes, numbers = answers[:, None, :, :4], answers[:, None, :, 4].long()
    # A box that is smaller than a stride may hold no point, so the nearest ones of the finest level always count.
    off_centre = (points[:, None] - (boxes[..., :2] + boxes[..., 2:]) / 2).abs().amax(dim=3)
    allowed = (_inside(points, boxes) | ((off_centre <= strides) & (strides == strides[0]))) & (numbers >= 0)
    overlaps = _overlaps(corners[:, :, None], boxes)
    own_scores = scores.gather(2, numbers.clamp(min=0).expand(-1, len(points), -1))
    fits = own_scores**SCORE_POWER * (overlaps + 1e-3) ** OVERLAP_POWER * allowed
    best = fits.topk(min(POINTS_AN_OBJECT, len(points)), dim=1).indices
    chosen = torch.zeros_like(allowed).scatter(1, best, True) & allowed
    places = torch.where(chosen, overlaps, -1).argmax(dim=2, keepdim=True)  # a point answers for one object
    chosen &= places == torch.arange(answers.shape[1], device=places.device)
    shares = fits * chosen / (fits * chosen).amax(dim=1, keepdim=True).clamp(min=1e-30)
    best_scores = LEAST_BEST_SCORE + (1 - LEAST_BEST_SCORE) * (overlaps * chosen).amax(dim=1, keepdim=True)
    own = answers.gather(1, places.expand(-1, -1, 5))
    is_own_class = own[..., 4:] == torch.arange(scores.shape[2], device=own.device)
    return Assignment(
        own[..., :4],
        is_own_class * (shares * best_scores).amax(dim=2, keepdim=True),
        (shares / shares.sum(dim=1, keepdim=True).clamp(min=1)).amax(dim=2),
    )


def ignored_classes(points: Tensor, answers: Tensor, classes: int) -> Tensor:
    """Mark, for each picture, point and class, whether the point lies in a box that is ignored for that class."""
    codes = answers[..., 4:]
    excused = (codes == IGNORED) | (codes == IGNORED - 1 - torch.arange(classes, device=codes.device))
    return _inside(points, answers[:, None, :, :4]).float() @ excused.float() > 0


def area(corners: Any) -> Any:
    return (corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1])


def _inside(points: Tensor, boxes: Tensor) -> Tensor:
    return ((points[:, None] > boxes[..., :2]) & (points[:, None] < boxes[..., 2:])).all(dim=3)


def _overlaps(first: Tensor, second: Tensor) -> Tensor:
    shared = (first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])).clamp(min=0).prod(-1)
    return shared / (area(first) + area(second) - shared).clamp(min=1e-9)
