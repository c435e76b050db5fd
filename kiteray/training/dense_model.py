"""A backbone with a head on its feature maps."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torchvision.transforms import v2

from kiteray.models.backbone import Backbone
from kiteray.models.checkpoints.winner_file import map_means
from kiteray.models.forward.feature_maps import MapLayer, feature_maps
from kiteray.results.verification import DENSE_FORMAT
from kiteray.tasks.base import MapHead
from kiteray.tasks.dense.head import DenseHead, Window
from kiteray.tasks.dense.task import DenseTask
from kiteray.training.augmentation import LEAST_AREA, generator_for, in_groups, random_crops, resample
from kiteray.training.recipes import Recipe
from kiteray.training.schedules import Schedule, TrainState
from kiteray.training.task_model import TaskModel

HEAD_RATE = 2e-3
CROPPED_SHARE = 0.6  # of the pictures, at the full rate


class DenseModel(TaskModel):
    """A network, as far as its deepest map, and its task's head."""

    head: DenseHead

    def __init__(self, backbone: Backbone, layers: Sequence[MapLayer], task: DenseTask, classes: int) -> None:
        super().__init__(backbone)
        self._backbone, self._layers = backbone, layers
        with torch.random.fork_rng(devices=[]):  # layers draw their first weights from the global generator
            torch.default_generator.manual_seed(0)
            self.head = task.head_class()([each.channels for each in layers], classes, self.preprocessing.geometry.size)
        self.eval()

    @classmethod
    def before_training(cls, backbone: Backbone, state: TrainState) -> Self:
        assert isinstance(state.head, MapHead) and isinstance(state.task, DenseTask)
        model = cls(backbone, state.info.maps, state.task, state.head.classes)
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
        self, pixels: Tensor, labels: np.ndarray, schedule: Schedule, step: int, rate: float
    ) -> tuple[Tensor, Tensor]:
        generator, (count, size) = generator_for(schedule, step), pixels.shape[:2]
        corners = np.tile([0, 0, size, size], (count, 1))
        if area := LEAST_AREA.get(schedule.augmentation):
            # A crop changes the objects' sizes, which can tell their classes. So fewer are cropped as the rate falls.
            cropped = generator.random(count) < CROPPED_SHARE * rate
            corners[cropped] = np.rint(size * random_crops(generator, count, area))[cropped]
        mirrored = generator.random(count) < 0.5 * schedule.mirror
        images = resample(pixels, corners / size, mirrored)
        if schedule.augmentation == "strong":  # a box cannot be turned or sheared, so only the colours change
            images = in_groups(images, v2.ColorJitter(0.4, 0.4, 0.4, 0.05), generator)
        windows = [
            Window(top, left, bottom - top, right - left, mirrored=is_mirrored)
            for (left, top, right, bottom), is_mirrored in zip(corners.tolist(), mirrored.tolist(), strict=True)
        ]
        return images, self.head.answers(labels, windows)

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return len(answers) * self.head.loss(outputs, answers)

    def held_out_rows(self, outputs: Tensor, labels: np.ndarray) -> Tensor:
        return self.head.held_out_rows(outputs, labels)

    def signature(self, pixels: Tensor) -> Tensor:
        return map_means(self.maps(pixels))

    def about(self) -> dict[str, Any]:
        return {"format": DENSE_FORMAT, "maps": [layer._asdict() for layer in self._layers]}
