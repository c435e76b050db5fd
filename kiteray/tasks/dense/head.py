"""What the heads for masks and for boxes share: a feature pyramid, which is the same on every backbone."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork

WIDTH = 64
STRIDES = (8, 16, 32)
GroupNorm = partial(nn.GroupNorm, 8)


class Window(NamedTuple):
    """The part of a network's input that a training image is cropped to, in pixels."""

    top: int
    left: int
    height: int
    width: int
    mirrored: bool = False


class Standardiser(nn.Module):
    """Centres and scales a map's channels by fixed statistics."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.centre, self.scale = nn.Buffer(torch.zeros(channels, 1, 1)), nn.Buffer(torch.ones(channels, 1, 1))

    def fit(self, maps: Tensor) -> None:
        deviation, mean = torch.std_mean(maps.float(), dim=(0, 2, 3))
        self.centre.copy_(mean[:, None, None])
        # The floor shrinks a transformer's few huge channels, and magnifies no dead one that training may wake.
        self.scale.copy_(deviation.clamp(min=max(deviation.mean().item(), 1e-6))[:, None, None])

    def forward(self, maps: Tensor) -> Tensor:
        return (maps.float() - self.centre) / self.scale


class DenseHead(nn.Module, ABC):
    """A head that takes standardised maps, the shallowest first, of a network whose input is `size` pixels wide."""

    output_names: tuple[str, ...]
    """Those of `finish`'s tensors."""
    output_note: str
    """How to read those, for whoever runs an export."""
    has_threshold = False

    def __init__(self, channels: Sequence[int], classes: int, size: int) -> None:
        super().__init__()
        self.classes, self.size = classes, size
        self.sides = [math.ceil(size / stride) for stride in STRIDES]
        self.standardisers = nn.ModuleList(map(Standardiser, channels))
        self.pyramid = FeaturePyramidNetwork(_one_for_each_stride(channels), WIDTH, norm_layer=GroupNorm)

    def standardise(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [standardiser(each) for standardiser, each in zip(self.standardisers, maps, strict=True)]

    def levels(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Compute the pyramid. A transformer's maps all have one stride, so they are first resized, as in ViTDet."""
        pairs = zip(_one_for_each_stride(maps), self.sides, strict=True)
        return list(self.pyramid({str(index): resized(*pair) for index, pair in enumerate(pairs)}).values())

    def set_prior(self, answers: Tensor) -> None:
        """Take from the training answers what an untrained head should predict."""

    @abstractmethod
    def answers(self, labels: np.ndarray, windows: Sequence[Window]) -> Tensor:
        """Crop each label to its window, and put them into one tensor."""

    def whole_answers(self, labels: np.ndarray) -> Tensor:
        return self.answers(labels, [Window(0, 0, self.size, self.size)] * len(labels))

    @abstractmethod
    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """Give a batch's mean loss."""

    @abstractmethod
    def held_out_rows(self, outputs: Tensor, labels: np.ndarray) -> Tensor:
        """Reduce each picture's outputs to the row of numbers that its task measures."""

    @abstractmethod
    def finish(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Turn the outputs into those of a loaded or an exported model."""

    @abstractmethod
    def prediction(self, outputs: Tensor, size: tuple[int, int], names: Sequence[str], threshold: float) -> Any:
        """Turn the outputs for one picture of this width and height into its prediction."""


def resized(maps: Tensor, side: int) -> Tensor:
    return maps if maps.shape[-1] == side else nn.functional.interpolate(maps, (side, side), mode="bilinear")


def _one_for_each_stride(maps: Sequence[Any]) -> list[Any]:
    """Repeat the deepest map of a network that has too few."""
    return [maps[min(index, len(maps) - 1)] for index in range(len(STRIDES))]
