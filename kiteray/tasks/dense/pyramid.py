"""The feature pyramid under the new heads for masks and for boxes, which is the same on every backbone."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork

from kiteray.tasks.dense.head import DenseHead, resized

WIDTH = 64
STRIDES = (8, 16, 32)
GroupNorm = partial(nn.GroupNorm, 8)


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


class PyramidHead(DenseHead):
    """A head that takes a backbone's maps, the shallowest first. Its `forward` takes them standardised."""

    def __init__(self, channels: Sequence[int], classes: int, size: int) -> None:
        super().__init__(classes, size)
        self.sides = [math.ceil(size / stride) for stride in STRIDES]
        self.standardisers = nn.ModuleList(map(Standardiser, channels))
        self.pyramid = FeaturePyramidNetwork(_one_for_each_stride(channels), WIDTH, norm_layer=GroupNorm)

    def read_untiled(self, inputs: Sequence[Tensor]) -> Tensor:
        return self(self.standardise(inputs))

    @torch.no_grad()
    def fit_standardisers(self, batches: Iterable[list[Tensor]]) -> None:
        """Take each map's statistics from these batches of maps."""
        for standardiser, maps in zip(self.standardisers, zip(*batches, strict=True), strict=True):
            standardiser.fit(torch.cat(maps))  # type: ignore[operator]

    def standardise(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [standardiser(each) for standardiser, each in zip(self.standardisers, maps, strict=True)]

    def levels(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Compute the pyramid. A transformer's maps all have one stride, so they are first resized, as in ViTDet."""
        pairs = zip(_one_for_each_stride(maps), self.sides, strict=True)
        return list(self.pyramid({str(index): resized(*pair) for index, pair in enumerate(pairs)}).values())

    def set_prior(self, answers: Tensor) -> None:
        """Take from the training answers what an untrained head should predict."""


def _one_for_each_stride(maps: Sequence[Any]) -> list[Any]:
    """Repeat the deepest map of a network that has too few."""
    return [maps[min(index, len(maps) - 1)] for index in range(len(STRIDES))]
