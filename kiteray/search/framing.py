"""How a search shows its pictures to the networks: whole or in tiles, and at which input sizes."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from kiteray.data.holdout import Holdout
from kiteray.models.info import ModelInfo
from kiteray.search.candidates import Shortlisted
from kiteray.settings import SIZES_FOR_OBJECTS, VerifySettings
from kiteray.tasks.tiles import WHOLE, Tile, deciding_side, usual_side

MEASURED_IMAGES = 128  # every budget reads so many, so a trial can go on under another
MOST_ENLARGEMENT = 2  # of a picture's own pixels


class Framing(NamedTuple):
    """What the objects' sizes have decided. For labels without places, that is nothing."""

    tile: Tile = WHOLE
    object_side: float | None = None
    """The usual object's, as a share of the input."""
    sizes: tuple[int, ...] = ()
    """The input sizes to try beside each model's own."""

    @property
    def tiles(self) -> int:
        return math.prod(self.tile.grid)


def framing_of(holdout: Holdout, shortlist: Mapping[Shortlisted, ModelInfo], settings: VerifySettings) -> Framing:
    """Choose from the first training labels, unless the user has fixed the resolution."""
    labels, target = holdout.training.prefix(MEASURED_IMAGES).labels, holdout.summary
    if settings.resolution or not (target and target.sizes) or not (sides := holdout.task.object_sides(labels)):
        return Framing()
    side = usual_side(sides.values())
    tile = holdout.task.choose_tile(labels, deciding_side(sides.values()), target.sizes.median, target.aspect)
    most = min(tile.most_size, MOST_ENLARGEMENT * math.prod((*target.sizes.median, *tile)) ** 0.5)
    if any(each.most_size < math.inf for each in shortlist):  # a limit on speed was checked for one pass at this size
        tile, most = WHOLE, min(each.row.resolution for each in shortlist)
    sizes = tuple(each for each in SIZES_FOR_OBJECTS if each <= most)
    return Framing(tile, side * tile.magnification, sizes)
