"""A backbone with a head on its feature maps."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torchvision import transforms
from torchvision.transforms import v2

from kiteray.keys import seed_of
from kiteray.models.backbone import Backbone
from kiteray.models.feature_maps import MapLayer, feature_maps
from kiteray.models.winners import map_means
from kiteray.results.verification import DENSE_FORMAT
from kiteray.tasks.base import MapHead
from kiteray.training.batches import LEAST_AREA
from kiteray.training.dense.boxes import BoxHead
from kiteray.training.dense.head import DenseHead, Window
from kiteray.training.dense.masks import MaskHead
from kiteray.training.recipes import Recipe, Schedule, TrainState
from kiteray.training.task_model import TaskModel

HEADS: dict[str, type[DenseHead]] = {"semantic-fpn": MaskHead, "fcos": BoxHead}
"""By the name that a task gives as its `head`."""
HEAD_RATE = 3e-3


class DenseModel(TaskModel):
    """A network, as far as its deepest map, and the head that is named `head`."""

    head: DenseHead

    def __init__(self, backbone: Backbone, layers: Sequence[MapLayer], head: str, classes: int) -> None:
        super().__init__(backbone)
        self._backbone, self._layers = backbone, layers
        with torch.random.fork_rng(devices=[]):  # layers draw their first weights from the global generator
            torch.default_generator.manual_seed(0)
            self.head = HEADS[head]([each.channels for each in layers], classes, self.preprocessing.geometry.size)
        self.eval()

    @classmethod
    def before_training(cls, backbone: Backbone, state: TrainState) -> Self:
        assert isinstance(state.head, MapHead)
        model = cls(backbone, state.info.maps, state.task.head, state.head.classes)
        if state.head.weights:
            model.head.load_state_dict(safetensors.torch.load(state.head.weights))
        return model

    def forward(self, pixels: Tensor) -> Any:
        maps = self.maps(pixels)
        with torch.autocast(pixels.device.type, enabled=False):
            return self.head(self.head.standardise(maps))

    def maps(self, pixels: Tensor) -> list[Tensor]:
        return feature_maps(self._backbone, self._layers, pixels)

    def head_rate(self, recipe: Recipe) -> float:
        return HEAD_RATE

    def training_batch(
        self, pixels: np.ndarray, labels: np.ndarray, schedule: Schedule, step: int
    ) -> tuple[Tensor, Tensor]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed_of("augment", schedule.seed, step))
            images, windows = zip(*(_augment(image, schedule, step) for image in torch.tensor(pixels)), strict=True)
        return torch.stack(images), self.head.answers(labels, windows)

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return len(answers) * self.head.loss(outputs, answers)

    def held_out_rows(self, outputs: Tensor, labels: np.ndarray | None) -> Tensor:
        assert labels is not None
        return self.head.held_out_rows(outputs, labels)

    def signature(self, pixels: Tensor) -> Tensor:
        return map_means(self.maps(pixels))

    def about(self) -> dict[str, Any]:
        return {"format": DENSE_FORMAT, "maps": [layer._asdict() for layer in self._layers]}


def _augment(image: Tensor, schedule: Schedule, step: int) -> tuple[Tensor, Window]:
    """Randomly alter size × size × 3 bytes, and say which window of them is left."""
    size, image = len(image), image.permute(2, 0, 1)
    crop = 0, 0, size, size
    # A crop changes the objects' sizes, which can tell their classes. So ever fewer pictures are cropped.
    if (area := LEAST_AREA.get(schedule.augmentation)) and torch.rand(()) > step / schedule.steps:
        crop = transforms.RandomResizedCrop.get_params(image, [area, 1], [3 / 4, 4 / 3])
    window = Window(*crop, mirrored=schedule.mirror and bool(torch.rand(()) < 0.5))
    image = v2.functional.resized_crop(image, *crop, [size, size])
    if schedule.augmentation == "strong":  # a box cannot be turned or sheared, so only the colours change
        image = v2.ColorJitter(0.4, 0.4, 0.4, 0.05)(image)
    return (image.flip(2) if window.mirrored else image).permute(1, 2, 0), window
