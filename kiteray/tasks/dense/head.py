"""What the heads for masks and for boxes share: cropping pictures with their labels, and seeing them in tiles."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kiteray.tasks.dense_labels import Size
from kiteray.tasks.head import Augmenter, TaskHead, Window, embedding_of
from kiteray.tasks.tiles import WHOLE

RATE = 2e-3
FOCUSED_SHARE = 0.75  # of the tiles in training, which are placed on an object
TILES_AT_ONCE = 8


class DenseHead(TaskHead):
    """A head on the maps of a network whose input is `size` pixels wide.

    The maps of a tiled picture are n × channels × tiles × height × width, and its outputs n × tiles × the usual rest.
    """

    needs_sizes = True

    def __init__(self, classes: int, size: int) -> None:
        super().__init__()
        self.classes, self.size = classes, size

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
            return self.read_untiled(inputs)
        return self.read([each.transpose(1, 2).flatten(0, 1) for each in inputs]).unflatten(0, (-1, inputs[0].shape[2]))

    @abstractmethod
    def read_untiled(self, inputs: Sequence[Tensor]) -> Tensor:
        """Compute the outputs from maps that are n × channels × height × width."""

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
