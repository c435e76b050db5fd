"""The head for classes, tags and numbers: one linear layer on the pooled features."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from kiteray.tasks.dense_labels import Size
from kiteray.tasks.head import Augmenter, TaskHead
from kiteray.tasks.linear.fitted import FittedHead

# The features have unit variance, so these are divided by the root of their number.
FITTED_HEAD_RATE, NEW_HEAD_RATE = 0.02, 0.05
COVERS, COVERED_SHARE = 4, 0.34  # along each side, for a heat map


class LinearHead(nn.Linear, TaskHead):
    """A linear layer that starts at zero, with the centre and the scale that its features are standardised by."""

    def __init__(self, width: int, outputs: int, losses: Callable[[Tensor, Tensor], Tensor]) -> None:
        """`losses` gives each image's, from the outputs and the labels."""
        super().__init__(width, outputs)
        self.centre, self.scale = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(()))
        self._losses = losses
        self.renew(None)

    def read(self, inputs: Sequence[Tensor]) -> Tensor:
        return self((inputs[0].float() - self.centre) / self.scale)

    def signature(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.read(inputs)

    def rate(self, is_new: bool) -> float:
        return (NEW_HEAD_RATE if is_new else FITTED_HEAD_RATE) / math.sqrt(self.in_features)

    def renew(self, features: np.ndarray | None) -> None:
        if features is not None:
            blank = FittedHead.untrained(features, 0)
            self.centre.copy_(torch.tensor(blank.centre))
            self.scale.fill_(blank.scale)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def training_batch(self, augmenter: Augmenter, pixels: Tensor, labels: np.ndarray) -> tuple[Tensor, Tensor]:
        return augmenter.altered(pixels), torch.tensor(labels)

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return self._losses(outputs, answers).mean()

    def finish(self, outputs: Tensor) -> tuple[Tensor, ...]:
        gain, offset = map(outputs.new_tensor, self.scaling)
        return (outputs * gain + offset,)

    def exact(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Work in float64, since labels such as times or latitudes vary little beside their mean."""
        return self.finish(outputs.cpu().double())

    def predictions(
        self, outputs: Tensor, sizes: Sequence[Size | None], names: Sequence[str], threshold: float
    ) -> np.ndarray:
        return self.exact(outputs)[0].numpy()

    def places(self, run: Callable[[Tensor], Tensor], pixels: Tensor) -> np.ndarray:
        """Cover each part of the picture in turn, and give how far that moves the outputs. It suits any network."""
        side, covered = pixels.shape[0], pixels.repeat(1 + COVERS**2, 1, 1, 1)
        starts = np.linspace(0, side - (width := round(COVERED_SHARE * side)), COVERS).astype(int).tolist()
        for image, (top, left) in zip(covered[1:], product(starts, starts), strict=True):
            image[top : top + width, left : left + width] = pixels.float().mean(dim=(0, 1)).byte()
        outputs = run(covered)
        return (outputs[1:] - outputs[0]).norm(dim=1).reshape(COVERS, COVERS).cpu().numpy()

    @torch.no_grad()
    def as_one_layer(self) -> tuple[Tensor, Tensor]:
        gain, offset = (torch.tensor(each, dtype=torch.float64) for each in self.scaling)
        weight = self.weight.double() / self.scale.double() * gain.reshape(-1, 1)
        return weight.float(), (self.bias.double() * gain + offset - weight @ self.centre.double()).float()
