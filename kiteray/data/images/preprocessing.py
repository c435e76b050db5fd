"""A checkpoint's preprocessing, as plain data that can be cached and hashed."""

from dataclasses import dataclass, replace
from typing import Literal, Self

Triple = tuple[float, float, float]

IMAGENET_MEAN: Triple = (0.485, 0.456, 0.406)
IMAGENET_STD: Triple = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Geometry:
    """How images are resized to `resize`, and then cropped to `size` × `size` at the centre."""

    size: int
    resize: int
    mode: Literal["center", "squash", "border"] = "center"
    """Which sides become `resize`: the shorter, both, or the longer with `fill` around it."""
    interpolation: str = "bicubic"
    crop_rounds_down: bool = False
    """An odd margin is rounded down by transformers and to even by torchvision."""
    fill: tuple[int, int, int] = (0, 0, 0)

    def at(self, size: int) -> Self:
        """This geometry at another input size, with the crop's proportion kept."""
        return replace(self, size=size, resize=self.resize * size // self.size)


@dataclass(frozen=True)
class Preprocessing:
    """The geometry, normalisation and channel order that a network expects."""

    geometry: Geometry
    mean: Triple = IMAGENET_MEAN
    std: Triple = IMAGENET_STD
    bgr: bool = False

    def at(self, size: int | None, squash: bool = False) -> Self:
        """This preprocessing at another input size. `squash` resizes both sides, and crops nothing."""
        geometry = self.geometry.at(size or self.geometry.size)
        if squash:
            geometry = Geometry(geometry.size, geometry.size, "squash", geometry.interpolation)
        return replace(self, geometry=geometry)
