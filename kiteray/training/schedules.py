"""What a worker is told and answers when it trains: a schedule, a stretch of it, and the result. No torch is needed."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kiteray.data.images.preprocessing import Geometry
from kiteray.models.info import ModelInfo
from kiteray.settings import Augmentation
from kiteray.tasks.base import HeadState, Task
from kiteray.tasks.flips import Flip
from kiteray.training.recipes import Recipe

WARM_UP_STEPS = 10


@dataclass(frozen=True)
class Schedule:
    """Everything that decides a trial's course. It has no length, so a trial can always go on."""

    recipe: Recipe
    seed: int
    augmentation: Augmentation = "light"
    flips: tuple[Flip, ...] = ()
    """Each is applied to half of the pictures. Those with one label for the whole take only a horizontal one."""


class Images(NamedTuple):
    """Some of the images in a pixel file."""

    rows: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class Stretch:
    """The steps of one call. It ends after the last of its batches, or when its time is up."""

    batches: np.ndarray
    """For each step, the places of its images among the training `Images`."""
    seconds: float = math.inf
    rates: tuple[float, float] = (1, 1)
    """The rate at its start and its end, as shares of the recipe's. It is linear between, but never over 1."""
    averages: bool = True
    """Whether its model is the mean of the later half of its weights, which stands in for a cool-down."""
    is_last: bool = False
    """Whether nothing will continue it, so that it needs no checkpoint."""
    retraining_seconds: float = 0
    """How long after its `seconds` the head's retraining may go on."""

    def progress(self, steps: int, seconds: float) -> float:
        return max(steps / len(self.batches), seconds / self.seconds)

    def rate(self, step: int, progress: float) -> float:
        """Give the share of the recipe's rate at a trial's step number `step`."""
        first, last = self.rates
        return min((step + 1) / WARM_UP_STEPS, 1) * min(first + (last - first) * progress, 1)


@dataclass(frozen=True)
class TrainState:
    """A network as it stands after `step` steps."""

    info: ModelInfo
    layer: str | None
    task: Task
    head: HeadState
    """The head before any step."""
    step: int = 0
    checkpoint: bytes | None = None
    """The model as safetensors, with what its training needs in order to go on."""
    halvings: int = 0
    """How often the batch has been halved so far to fit in memory."""

    @property
    def geometry(self) -> Geometry:
        """That of the pictures which it is given, of which the network may see one tile at a time."""
        own = self.info.preprocessing.geometry
        return own.at(self.head.tile.picture_size(own.size))


class Segment(NamedTuple):
    """The result of a stretch of training."""

    checkpoint: bytes | str | None
    """Its bytes or, once an executor has stored them, their name."""
    model_file: bytes | None
    """The model as a winner's file. None if training diverged."""
    outputs: np.ndarray
    """A row for each validation image: the head's outputs, or what its task measures of them."""
    steps: int
    step_seconds: float
    halvings: int
    """How often the batch had to be halved to fit in memory."""


class Examined(NamedTuple):
    """What a model makes of some images."""

    outputs: np.ndarray
    """A row for each, as a `Segment` has them."""
    embeddings: np.ndarray


def batch_rows(images: int, seed: int, first: int, count: int) -> np.ndarray:
    """List `count` rows from place `first` of the endless order of the epochs.

    The first epoch is in the images' own order, so a short trial reads only a prefix of a large target.
    """
    epoch, skipped = divmod(first, images)
    epochs = range(epoch, epoch + (skipped + count) // images + 1)
    orders = [np.random.default_rng([seed, each]).permutation(images) if each else np.arange(images) for each in epochs]
    return np.concatenate(orders)[skipped : skipped + count]
