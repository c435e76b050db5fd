"""What the Trainer needs of a backbone with a task's head."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from kiteray.models.backbone import Backbone, normaliser
from kiteray.models.checkpoints.winner_file import BLUEPRINT, blueprint_tensor
from kiteray.training.recipes import Recipe
from kiteray.training.schedules import Schedule, TrainState

Apply = Callable[[Callable[[Tensor], Tensor]], np.ndarray]
"""Runs a function of normalised images on some of the training images."""


class TaskModel(nn.Module, ABC):
    """A network and a head. Calling it gives the head's outputs for normalised images."""

    head: nn.Module

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.net, self.preprocessing = backbone.net, backbone.preprocessing
        self._normalisers: dict[object, Callable[[Tensor], Tensor]] = {}
        if backbone.blueprint:
            self.register_buffer(BLUEPRINT, blueprint_tensor(backbone.blueprint))

    @classmethod
    @abstractmethod
    def before_training(cls, backbone: Backbone, state: TrainState) -> Self:
        """Put the head that a trial starts with on a pretrained network."""

    def normalise(self, images: Tensor) -> Tensor:
        """Turn n × size × size × 3 bytes into the network's input."""
        device = next(self.head.parameters()).device
        if device not in self._normalisers:  # making one waits for the device
            self._normalisers[device] = normaliser(self.preprocessing, device)
        return self._normalisers[device](images.to(device)).contiguous()

    @abstractmethod
    def head_rate(self, recipe: Recipe) -> float:
        """Give the head's peak learning rate."""

    def renew_head(self, apply: Apply | None) -> None:
        """Prepare for a recipe that wants a new head. `apply` is given if the features have changed."""

    @abstractmethod
    def training_batch(
        self, pixels: Tensor, labels: np.ndarray, schedule: Schedule, step: int, rate: float
    ) -> tuple[Tensor, Tensor]:
        """Augment a step's images, and give them with the answers that `loss` takes. `rate` is a share of the peak."""

    @abstractmethod
    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """Sum the loss over the images."""

    def held_out_rows(self, outputs: Tensor, labels: np.ndarray) -> Tensor:
        """Reduce each held-out image's outputs to the row of numbers that its task measures."""
        return outputs

    def signature(self, pixels: Tensor) -> Tensor:
        """Give a row for each image that depends on all of the network that is in use."""
        return self(pixels)

    def about(self) -> dict[str, Any]:
        """Give what a saved winner records of this kind of model."""
        return {}
