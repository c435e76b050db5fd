"""Heads on frozen networks: linear ones on cached features, and those that are trained on feature maps."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from kiteray.data.holdout import Part
from kiteray.data.images.image_files import ImageFiles
from kiteray.execution.engine import Engine
from kiteray.models.info import ModelInfo, Network
from kiteray.search.candidates import Shortlisted
from kiteray.tasks.base import Head, LinearTask

LEAST_IMAGES, IMAGES_PER_CLASS, MOST_IMAGES = 256, 6, 512  # a picture's maps take about 1.4 MB of disk

Result = TypeVar("Result")


def first_head_images(training_images: int, classes: int, reads_maps: bool) -> int:
    """Count the images of a first head, which is there to compare models and sizes, and to start trials from."""
    wanted = MOST_IMAGES if reads_maps else min(max(LEAST_IMAGES, IMAGES_PER_CLASS * classes), MOST_IMAGES)
    return min(training_images, max(wanted, classes))


async def on_features(
    engine: Engine,
    model: Shortlisted,
    info: ModelInfo,
    parts: Sequence[Part],
    work: Callable[..., Result],
    *arguments: Any,
) -> Result:
    """Have a worker call `work` with the frozen features of these parts' images, and then the `arguments`."""
    files = ImageFiles.joined(part.files for part in parts)

    async def attempt(_: bool) -> Result:
        stored = await engine.store(model.source, Network(info), [model.output], files)
        features = await engine.executor.with_files(stored[model.output].read, list(files), shared=True)
        return await engine.executor.compute(work, features, *arguments)

    return await engine.despite_damage(attempt)


def fit_linear_head(
    features: np.ndarray, task: LinearTask, labels: np.ndarray, validation_labels: np.ndarray, joins_validation: bool
) -> tuple[bytes, np.ndarray]:
    """Fit a head to the first rows, and give it with its outputs for the validation rows that follow."""
    training, validation = np.split(features, [len(labels)])
    head = task.fit_head(training, labels, validation, validation_labels, joins_validation)
    return head.to_bytes(), head.outputs(validation)


def linear_outputs(features: np.ndarray, head: Head) -> np.ndarray:
    return head.outputs(features)
