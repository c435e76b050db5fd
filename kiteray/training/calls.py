"""The work that a worker's Trainer can be asked for, as values that the driver can make without torch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from kiteray.data.images.pixel_file import Pixels
from kiteray.tasks.flips import Flip
from kiteray.training.schedules import Examined, Images, Schedule, Segment, Stretch

if TYPE_CHECKING:
    from kiteray.training.trainer import Trainer

Answer = TypeVar("Answer")
NO_PIXELS = np.empty((0, 0, 0, 3), np.uint8)


class TrainerCall(ABC, Generic[Answer]):
    """A call of one of a Trainer's methods. Its pixels are given apart, since a far worker reads its own copy."""

    @abstractmethod
    def __call__(self, trainer: "Trainer", pixels: Pixels) -> Answer: ...


@dataclass(frozen=True, eq=False)
class FitHead(TrainerCall[bytes]):
    steps: int
    training: Images

    def __call__(self, trainer: "Trainer", pixels: Pixels) -> bytes:
        return trainer.fit_head(self.steps, pixels, self.training)


@dataclass(frozen=True, eq=False)
class Train(TrainerCall[Segment]):
    schedule: Schedule
    stretch: Stretch
    training: Images
    validation: Images | None
    about: dict[str, Any]
    retraining: Images | None = None

    def __call__(self, trainer: "Trainer", pixels: Pixels) -> Segment:
        arguments = self.training, self.validation, self.about, self.retraining
        return trainer.train(self.schedule, self.stretch, pixels, *arguments)


@dataclass(frozen=True, eq=False)
class Examine(TrainerCall[Examined]):
    images: Images

    def __call__(self, trainer: "Trainer", pixels: Pixels) -> Examined:
        return trainer.examine(pixels, self.images)


@dataclass(frozen=True, eq=False)
class ExamineFlipped(TrainerCall[list[np.ndarray]]):
    images: Images
    flips: tuple[Flip, ...]

    def __call__(self, trainer: "Trainer", pixels: Pixels) -> list[np.ndarray]:
        return trainer.examine_flipped(pixels, self.images, self.flips)


@dataclass(frozen=True, eq=False)
class MapPlaces(TrainerCall[list[np.ndarray | None]]):
    images: Images

    def __call__(self, trainer: "Trainer", pixels: Pixels) -> list[np.ndarray | None]:
        return trainer.places(pixels, self.images)


@dataclass(frozen=True, eq=False)
class MakeWinnerFile(TrainerCall[bytes]):
    about: dict[str, Any]

    def __call__(self, trainer: "Trainer", pixels: Pixels) -> bytes:
        return trainer.export(self.about)
