"""What a worker is told in order to train a model. Plain data, so the driver needs no torch."""

from dataclasses import dataclass
from typing import NamedTuple

from kiteray.models.info import ModelInfo
from kiteray.scores.head import Head

BATCH = 32
REVISION = 1  # raise it when training changes, so that remembered results are not used


@dataclass(frozen=True)
class Student:
    info: ModelInfo
    layer: str | None
    head: Head
    checkpoint: bytes | None = None
    """What earlier lessons made of the network and the head, as safetensors."""


class Lesson(NamedTuple):
    learning_rate: float
    steps: int
    seed: int
    most_seconds: float


class Cost(NamedTuple):
    """In seconds."""

    loading: float
    step: float
