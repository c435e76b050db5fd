"""The winner's test results in detail: by class, as a confusion matrix, and for each image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kiteray.data.holdout import Holdout
from kiteray.data.listing import readable_name
from kiteray.results.reliability import Reliability
from kiteray.results.verification import ClassResult, Prediction
from kiteray.tasks.base import Task
from kiteray.tasks.calibration import THRESHOLD, Scaling

MOST_CLASSES_IN_A_MATRIX = 200


def per_class(task: Task, names: Sequence[str], outputs: np.ndarray, labels: np.ndarray) -> list[ClassResult]:
    """Give each class's or tag's precision, recall and F1 from a model's `outputs` for some images."""
    counts = task.counts(outputs, labels)
    if counts is None:
        return []
    names, shares = names[: len(counts.true)], (counts.precision, counts.recall, counts.f1)
    images, values = task.by_class(outputs, labels) or (counts.true, [None] * len(names))
    details = task.class_details(outputs, labels)
    columns = zip(names, images, values, *counts[:2], *shares, strict=True)
    return [
        ClassResult(
            name=name,
            images=having,
            value=value if true else None,
            precision=precision if predicted else None,
            recall=recall if true else None,
            f1=f1 if true or predicted else None,
            **{field: own[number] for field, own in details.items() if true},
        )
        for number, (name, having, value, true, predicted, precision, recall, f1) in enumerate(columns)
    ]


def confusion_matrix(holdout: Holdout, outputs: np.ndarray) -> Any:
    """Count the test images by true and by predicted class. There is none without classes, or with very many."""
    classes = len(holdout.encoding.names)
    if not holdout.task.has_classes or classes > MOST_CLASSES_IN_A_MATRIX:
        return None
    cells = holdout.test.labels * classes + outputs.argmax(axis=1)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes).tolist()


def predictions(holdout: Holdout, outputs: np.ndarray, reliability: Reliability | None) -> list[Prediction]:
    """List what the saved winner predicts, from its outputs before calibration."""
    task, encoding = holdout.task, holdout.encoding
    scaling = (
        Scaling(reliability.gain, reliability.offset) if reliability else Scaling(encoding.deviation, encoding.mean)
    )
    outputs, threshold = task.rescaled(outputs, scaling), (reliability and reliability.threshold) or THRESHOLD
    predicted = task.decode(outputs, encoding.names, threshold)
    rows = zip(holdout.test.entries.values(), predicted, task.confidence(outputs), strict=True)
    return [
        Prediction(
            path=readable_name(entry.path),
            label=task.plain(entry.label),
            predicted=answer,
            probability=chance,
            unknown=list(task.unknown_in(entry.label)),
        )
        for entry, answer, chance in rows
    ]
