"""The interface of a task's head as a torch module, which is all that training and prediction know of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from kiteray.tasks.calibration import Scaling
from kiteray.tasks.dense_labels import Size
from kiteray.tasks.flips import Flip
from kiteray.tasks.tiles import WHOLE, Tile


class Window(NamedTuple):
    """The part of a picture that fills a network's input, in shares of the picture."""

    left: float = 0
    top: float = 0
    right: float = 1
    bottom: float = 1
    flips: tuple[Flip, ...] = ()
    """Those that it then undergoes, in order."""


class Augmenter(Protocol):
    """One step's random changes to a batch of n × size × size × 3 bytes."""

    def generator(self, purpose: str) -> np.random.Generator:
        """Give the step's random numbers for a purpose."""

    def altered(self, pixels: Tensor) -> Tensor:
        """Change pictures in any way that leaves their labels true."""

    def cropped(self, pixels: Tensor, frames: np.ndarray, size: int) -> tuple[Tensor, list[Window]]:
        """Fill inputs of a size with about these corners of each picture, in ways that labels with places follow."""


class TaskHead(nn.Module, ABC):
    """A head on a network's `inputs`, which are its pooled features alone or else several of its feature maps."""

    output_names: tuple[str, ...] = ("logits",)
    """Those of `finish`'s tensors."""
    class_axis = 1
    """The axis of `finish`'s last tensor that has an entry for each class."""
    needs_sizes = False
    """Whether its predictions are in the pixels of each picture."""
    needs_decoding = False
    """Whether it takes code to read an export's outputs, so that an export comes with that."""
    scaling = Scaling()
    """What `finish` applies: a winner's calibration, or a regression's units."""
    tile = WHOLE
    """The part of a picture that its network sees at once."""
    is_whole = False
    """Whether its network is a whole pretrained model, whose own outputs follow the feature maps among its inputs."""

    def gather(self, run: Callable[[Tensor], list[Tensor]], pixels: Tensor) -> list[Tensor]:
        """Compute its inputs for normalised images. `run` does so for images of the network's own size."""
        return run(pixels)

    @abstractmethod
    def read(self, inputs: Sequence[Tensor]) -> Tensor:
        """Compute the outputs that are trained."""

    @abstractmethod
    def signature(self, inputs: Sequence[Tensor]) -> Tensor:
        """Give a row for each image that depends on all of the network that is in use."""

    @abstractmethod
    def rate(self, is_new: bool) -> float:
        """Give the peak learning rate, for a recipe that does or does not start with a new head."""

    def renew(self, features: np.ndarray | None) -> None:
        """Prepare for a recipe that wants a new head. Some images' `features` are given if those have changed."""

    @abstractmethod
    def training_batch(self, augmenter: Augmenter, pixels: Tensor, labels: np.ndarray) -> tuple[Tensor, Tensor]:
        """Augment a step's images, and give them with the answers that `loss` takes."""

    @abstractmethod
    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """Give a batch's mean loss."""

    def network_labels(self, answers: Tensor) -> Any:
        """Give the answers as a whole network takes them, if it is trained by its own loss and not by `loss`."""
        return None

    def flipped(self, outputs: Tensor, flip: Flip) -> Tensor:
        """Flip the places in `read`'s outputs, if they have any."""
        return outputs

    def held_out_rows(self, outputs: Tensor, labels: np.ndarray) -> Tensor:
        """Reduce each image's outputs to the row of numbers that its task measures. `joined_rows` joins batches."""
        return outputs

    @abstractmethod
    def finish(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Turn the outputs into those of a loaded or an exported model."""

    def finished_rows(self, finished: Sequence[Tensor], labels: np.ndarray) -> Tensor:
        """Do as `held_out_rows` does, for what a loaded or an exported model gives."""
        return self.held_out_rows(finished[0], labels)

    def exact(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Do as `finish` does, with all the precision that the labels' units need."""
        return self.finish(outputs)

    @abstractmethod
    def predictions(self, outputs: Tensor, sizes: Sequence[Size | None], names: Sequence[str], threshold: float) -> Any:
        """Turn the outputs for pictures of these sizes into what the task's `prediction_columns` takes."""

    def places(self, run: Callable[[Tensor], Tensor], pixels: Tensor) -> np.ndarray | None:
        """Give a map of one picture for a report, unless its held-out row says all. `run` takes a batch of bytes."""
        return None

    def as_one_layer(self) -> tuple[Tensor, Tensor] | None:
        """Give the weight and the bias of a linear layer that does what `read` and `finish` do, if there is one."""
        return None

    def in_order_of(self, expected: np.ndarray, found: np.ndarray) -> np.ndarray:
        """Put an export's outputs in the order of the original's, where their order has no meaning."""
        return found

    def output_note(self, threshold: float) -> str:
        """Say how to read `finish`'s tensors, for whoever runs an export, unless they are plain logits."""
        return ""


def embedding_of(inputs: Sequence[Tensor]) -> Tensor:
    """Join a head's inputs into one row for each image, with each feature map averaged over its places."""
    return torch.cat([each.float().reshape(*each.shape[:2], -1).mean(dim=2) for each in inputs], dim=1)


def untrained_head(
    task: Any, widths: Sequence[int], outputs: int, size: int, tile: Tile = WHOLE, is_whole: bool = False
) -> TaskHead:
    """Make a task's head, with the same first weights every time and without a draw from the caller's generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        head = (task.whole_head(outputs, size) if is_whole else task.new_head(widths, outputs, size)).eval()
    head.tile = tile
    return head
