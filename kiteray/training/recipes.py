"""The recipes that suit a network, and what a worker needs in order to train by one. None of this needs torch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kiteray.models.info import ModelInfo
from kiteray.settings import Augmentation, RecipeName
from kiteray.tasks.base import BATCH, Head, MapHead, Task

REVISION = 3  # raise it when training changes, so that cached trials are not used


@dataclass(frozen=True)
class Recipe:
    """One way to fine-tune a network."""

    name: RecipeName
    learning_rate: float
    """The peak rate of the last layers."""
    first_layer_share: float = 1
    """The first layers' rate as a share of that. It rises geometrically in between."""
    live_statistics: bool = False
    """Whether batch norms follow the data, or keep the checkpoint's statistics."""
    new_head: bool = False
    """Whether the head starts from zero, or from the one that was fitted to the frozen features."""

    @property
    def kind(self) -> tuple[str, bool]:
        """Recipes of one kind differ only in their rates, so their trials may be compared before the end."""
        return self.name, self.new_head


class Profile(NamedTuple):
    """What a network is, as far as recipes and budgets care."""

    has_batch_norm: bool
    weight_scale: float
    """The root mean square of a weight matrix, as the median over the layers."""
    load_seconds: float
    step_seconds: float
    batch: int = BATCH
    """The images in a step."""

    def seconds(self, steps: float, images: float) -> float:
        """Estimate the time to take steps and to predict images. A step is three forward passes of its batch."""
        return self.step_seconds * (steps + images / (3 * self.batch))


# AdamW's step ignores a weight's size, so these rates are shares of the network's own weight scale. Each list has a
# new head, since one that fits the training images already gives the layers below it little to learn from.
WITH_BATCH_NORM = (
    Recipe("gentle", 2e-3),
    Recipe("layer-wise", 8e-3, first_layer_share=0.1),
    Recipe("live", 2e-2, live_statistics=True, new_head=True),
)
WITHOUT_BATCH_NORM = (Recipe("gentle", 7e-4), Recipe("layer-wise", 5e-3, first_layer_share=0.1, new_head=True))


def recipes_for(profile: Profile, names: Collection[str] = (), learning_rates: Sequence[float] = ()) -> list[Recipe]:
    """List the recipes to try, or those of them in `names`. Each is tried at its own rate, or at every given one."""
    return [
        replace(recipe, learning_rate=rate)
        for recipe in (WITH_BATCH_NORM if profile.has_batch_norm else WITHOUT_BATCH_NORM)
        if not names or recipe.name in names
        for rate in dict.fromkeys(learning_rates) or [float(f"{recipe.learning_rate * profile.weight_scale:.1e}")]
    ]


@dataclass(frozen=True)
class Schedule:
    """Everything that decides a trial's course, from its first step to its last."""

    recipe: Recipe
    steps: int
    seed: int
    augmentation: Augmentation = "light"
    mirror: bool = False


@dataclass(frozen=True)
class TrainState:
    """A network as it stands after `step` steps."""

    info: ModelInfo
    layer: str | None
    task: Task
    head: Head | MapHead
    """The head before any step."""
    step: int = 0
    checkpoint: bytes | None = None
    """The weights as safetensors, with the optimiser's state if more steps are to come."""
    halvings: int = 0
    """How often the batch has been halved so far to fit in memory."""


class Segment(NamedTuple):
    """The result of training from one round's end to the next."""

    checkpoint: bytes | str | None
    """Its bytes or, once an executor has stored them, their name. None if training diverged."""
    outputs: np.ndarray
    """A row for each validation image: the head's outputs, or what its task measures of them."""
    seconds: float
    halvings: int
    """How often the batch had to be halved to fit in memory."""
