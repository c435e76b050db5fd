"""What the heads for masks and for boxes share: a feature pyramid, which is the same on every backbone."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork

from kiteray.tasks.dense_labels import Size
from kiteray.tasks.head import Augmenter, TaskHead, Window, embedding_of
from kiteray.tasks.tiles import WHOLE

WIDTH = 64
RATE = 2e-3
STRIDES = (8, 16, 32)
FOCUSED_SHARE = 0.75  # of the tiles in training, which are placed on an object
TILES_AT_ONCE = 8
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


class DenseHead(TaskHead):
    """A head that takes standardised maps, the shallowest first, of a network whose input is `size` pixels wide.

    The maps of a tiled picture are n × channels × tiles × height × width, and its outputs n × tiles × the usual rest.
    """

    needs_sizes = True

    def __init__(self, channels: Sequence[int], classes: int, size: int) -> None:
        super().__init__()
        self.classes, self.size = classes, size
        self.sides = [math.ceil(size / stride) for stride in STRIDES]
        self.standardisers = nn.ModuleList(map(Standardiser, channels))
        self.pyramid = FeaturePyramidNetwork(_one_for_each_stride(channels), WIDTH, norm_layer=GroupNorm)

    @property
    def picture_size(self) -> int:
        return self.tile.picture_size(self.size)

    def gather(self, run: Callable[[Tensor], list[Tensor]], pixels: Tensor) -> list[Tensor]:
        if self.tile == WHOLE or pixels.shape[-1] == self.size:
            return run(pixels)
        spans = self.tile.spans(self.size)
        parts = (pixels[..., rows.start : rows.end, columns.start : columns.end] for rows, columns in spans)
        tiles = torch.stack([resized(each, self.size) for each in parts], dim=1).flatten(0, 1)
        batches = [tiles] if torch.compiler.is_exporting() else tiles.split(TILES_AT_ONCE)
        maps = map(torch.cat, zip(*map(run, batches), strict=True))
        return [each.unflatten(0, (-1, len(spans))).transpose(1, 2) for each in maps]

    def read(self, inputs: Sequence[Tensor]) -> Tensor:
        if inputs[0].ndim == 4:
            return self(self.standardise(inputs))
        return self.read([each.transpose(1, 2).flatten(0, 1) for each in inputs]).unflatten(0, (-1, inputs[0].shape[2]))

    def signature(self, inputs: Sequence[Tensor]) -> Tensor:
        return embedding_of(inputs)

    def rate(self, is_new: bool) -> float:
        return RATE

    def training_batch(self, augmenter: Augmenter, pixels: Tensor, labels: np.ndarray) -> tuple[Tensor, Tensor]:
        images, windows = self.cropped(augmenter, pixels, labels)
        return images, self.answers(labels, windows)

    def cropped(self, augmenter: Augmenter, pixels: Tensor, labels: np.ndarray) -> tuple[Tensor, list[Window]]:
        """Make the network's inputs from a random tile of each picture."""
        generator, sides = augmenter.generator("tiles"), np.array(self.tile, float)
        places = generator.random((len(labels), 2))
        for place, label in zip(places, labels, strict=True):
            if self.tile != WHOLE and generator.random() < FOCUSED_SHARE:
                place[:] = self.focus(label, generator)
        corners = (places - sides * generator.uniform(0.1, 0.9, places.shape)).clip(0, 1 - sides)
        return augmenter.cropped(pixels, np.hstack([corners, corners + sides]), self.size)

    @abstractmethod
    def focus(self, label: Any, generator: np.random.Generator) -> np.ndarray:
        """Draw a point on an object of any of a picture's classes, as x and y in shares of it."""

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

    @abstractmethod
    def answers(self, labels: np.ndarray, windows: Sequence[Window]) -> Tensor:
        """Crop each label to its window, and put them into one tensor."""

    def predictions(
        self, outputs: Tensor, sizes: Sequence[Size | None], names: Sequence[str], threshold: float
    ) -> Iterator[Any]:
        """Yield them one by one, since a mask is as large as its picture."""
        for own, size in zip(outputs, sizes, strict=True):
            assert size
            yield self.prediction(own, size, names, threshold)

    @abstractmethod
    def prediction(self, outputs: Tensor, size: tuple[int, int], names: Sequence[str], threshold: float) -> Any:
        """Turn the outputs for one picture of this width and height into its prediction."""


def resized(maps: Tensor, height: int, width: int | None = None) -> Tensor:
    shape = height, width or height
    return maps if maps.shape[-2:] == shape else nn.functional.interpolate(maps, shape, mode="bilinear")


def _one_for_each_stride(maps: Sequence[Any]) -> list[Any]:
    """Repeat the deepest map of a network that has too few."""
    return [maps[min(index, len(maps) - 1)] for index in range(len(STRIDES))]
