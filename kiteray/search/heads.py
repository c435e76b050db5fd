"""Work on a frozen network's cached features, such as fitting a linear head."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from kiteray.data.holdout import Part
from kiteray.data.images.image_files import ImageFiles
from kiteray.execution.engine import Engine
from kiteray.models.info import ModelInfo, Network
from kiteray.search.candidates import Shortlisted
from kiteray.tasks.linear.fitted import FittedHead
from kiteray.tasks.linear.task import LinearTask

Result = TypeVar("Result")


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


def linear_outputs(features: np.ndarray, head: bytes) -> np.ndarray:
    return FittedHead.from_bytes(head).outputs(features)
