"""A backbone with a linear head on its pooled features."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from kiteray.models.backbone import Backbone, run_to_cut
from kiteray.tasks import CLASSIFICATION
from kiteray.tasks.base import Head
from kiteray.tasks.linear import LinearTask
from kiteray.training.augmentation import augment
from kiteray.training.recipes import Recipe
from kiteray.training.schedules import Schedule, TrainState
from kiteray.training.task_model import Apply, TaskModel

# The features have unit variance, so these are divided by the root of their number.
FITTED_HEAD_RATE, NEW_HEAD_RATE = 0.02, 0.05


class Classifier(TaskModel):
    """A network, cut after `layer` if one is given, and a linear head on its centred and scaled features."""

    head: nn.Linear
    task: LinearTask = CLASSIFICATION

    def __init__(self, backbone: Backbone, layer: str | None, classes: int, width: int) -> None:
        super().__init__(backbone)
        self.head = nn.utils.skip_init(nn.Linear, width, classes)  # random weights would use the caller's generator
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.centre, self.scale = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(()))
        self._run = run_to_cut(layer, backbone.run) if layer else backbone.run
        self.eval()

    @classmethod
    def before_training(cls, backbone: Backbone, state: TrainState) -> Self:
        assert isinstance(state.head, Head) and isinstance(state.task, LinearTask)
        model = cls(backbone, state.layer, *state.head.weight.shape)
        model.task = state.task
        model._set_head(state.head)
        return model

    def forward(self, pixels: Tensor) -> Tensor:
        """Compute the head's outputs from normalised images."""
        features = self.features(pixels)
        with torch.autocast(pixels.device.type, enabled=False):
            return self.head((features.float() - self.centre) / self.scale)

    def features(self, pixels: Tensor) -> Tensor:
        return self._run(self.net, pixels)[0]

    def as_backbone(self) -> Backbone:
        """Give the network with its cut and its preprocessing, so that it can be ranked like any other."""
        run = self._run
        return Backbone(self.net, lambda net, pixels: (run(net, pixels)[0], None), self.preprocessing, None)

    def head_rate(self, recipe: Recipe) -> float:
        return (NEW_HEAD_RATE if recipe.new_head else FITTED_HEAD_RATE) / math.sqrt(self.head.in_features)

    def renew_head(self, apply: Apply | None) -> None:
        if apply:
            self._set_head(Head.untrained(apply(self.features), self.head.out_features))
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def training_batch(
        self, pixels: Tensor, labels: np.ndarray, schedule: Schedule, step: int, rate: float
    ) -> tuple[Tensor, Tensor]:
        return augment(pixels, schedule, step), torch.tensor(labels)

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return self.task.loss(outputs, answers).sum()

    def _set_head(self, head: Head) -> None:
        tensors = {"head.weight": head.weight, "head.bias": head.bias, "centre": head.centre, "scale": head.scale}
        self.load_state_dict({name: torch.tensor(value) for name, value in tensors.items()}, strict=False)
