"""A unit of extraction as it travels: the images' files on the way in, and the tables' new files on the way out."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kiteray.data.images.image_files import ImageFiles
from kiteray.store.features import FeatureTable


@dataclass(frozen=True)
class Shard:
    """Some of the `of_images` that a network is to see."""

    files: ImageFiles
    of_images: int
    regions: np.ndarray | None = None
    """For masks and boxes, the corners at which each picture's feature maps are read."""

    @cached_property
    def images(self) -> tuple[str, ...]:
        return tuple(self.files)


class Destination(NamedTuple):
    """The table of each output that is wanted of a shard, and the names of the shard's rows there."""

    tables: Mapping[str, FeatureTable]
    rows: list[str]

    def write(self, outputs: Mapping[str, np.ndarray]) -> dict[str, str]:
        return {output: self.tables[output].write(self.rows, block) for output, block in outputs.items()}


class Stored(NamedTuple):
    """All that the driver hears of a shard's features."""

    files: dict[str, str]
    """The name of each output's new file."""
    loaded: bool
    """Whether the network had to be loaded first."""
    seconds: float
    """The time of the forward pass alone."""
