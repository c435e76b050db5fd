"""What the test images have shown of a winner's confidence, and what more labels would bring."""

import math
from typing import NamedTuple

from pydantic import BaseModel


class Acceptance(BaseModel):
    """The answers on the test images that have at least some confidence."""

    confidence: float
    share: float
    """Their share of all answers."""
    precision: float
    """The share of them that are right."""
    low: float
    """The precision that can be promised: the lower end of its 90% interval."""


class Reliability(BaseModel):
    """A winner's calibration and threshold, and its precision against the share of answers that are accepted."""

    gain: float
    offset: float
    """With `gain`, the map of the logits that the saved winner and its exports apply."""
    threshold: float | None = None
    """For tags and boxes, the calibrated probability from which one is predicted."""
    error_before: float | None = None
    error: float | None = None
    """The expected calibration error, before and after that map, on the images that it was fitted to."""
    acceptance: list[Acceptance] = []
    """The surest answers first."""


class LearningCurve(NamedTuple):
    """A linear probe's held-out error when it is fitted to more and more images."""

    images: list[int]
    errors: list[float]

    @property
    def saving(self) -> float:
        """The share of the error that each doubling of the images has removed."""
        if self.errors[0] <= 0:
            return 0
        return 1 - (self.errors[-1] / self.errors[0]) ** (1 / math.log2(self.images[-1] / self.images[0]))


def most_accepted(acceptance: list[Acceptance], precision: float) -> Acceptance | None:
    """Find the widest acceptance for which a precision can be promised."""
    return next((each for each in reversed(acceptance) if each.low >= precision), None)
