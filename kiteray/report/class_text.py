"""What a winner's results by class tell its user: the classes that it misses, and a detector's AP50."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import mean

from kiteray.errors import abbreviate
from kiteray.results.reliability import Reliability
from kiteray.results.verification import ClassResult

LEAST_IMAGES = 2  # one miss shows little


def never_found(rows: Sequence[ClassResult]) -> str:
    """List the classes that the test images have and the winner never got right."""
    return abbreviate([row.name for row in rows if row.recall == 0 and row.images >= LEAST_IMAGES], 5)


def class_notes(
    rows: Sequence[ClassResult],
    reliability: Reliability | None,
    small: Mapping[str, float],
    size: int,
    grid: tuple[int, int],
) -> Iterator[str]:
    """`small` has the usual side, in the input's pixels, of each class whose objects are too small for that input."""
    if missed := never_found(rows):
        yield f"On the test images, the winner found nothing of {missed}."
    if grid != (1, 1):
        yield "It sees a picture in {} × {} overlapping tiles; with a --resolution it would see it whole.".format(*grid)
    if small:
        sides = abbreviate([f"{name} ({side:.0f} px)" for name, side in small.items()], 5)
        advice = "A larger input should help: give a larger --resolution, or leave that out and give more --budget."
        if grid != (1, 1):
            advice = "More --budget may allow a larger input."
        yield f"At an input of {size} px, these objects are hard to find: {sides}. {advice}"
    if (ap50 := [row.ap50 for row in rows if row.ap50 is not None]) and reliability and reliability.threshold:
        yield f"Its AP50 is {mean(ap50):.1%}. It predicts a box from a probability of {reliability.threshold:.2f}."
