"""The winner's test results in detail: by class, as a confusion matrix, and for each image."""

from typing import Any

import numpy as np

from kiteray.data.holdout import Holdout
from kiteray.data.listing import readable_name
from kiteray.results.verification import ClassResult, Prediction

MOST_CLASSES_IN_A_MATRIX = 200


def per_class(holdout: Holdout, outputs: np.ndarray) -> list[ClassResult]:
    """Give each class's or tag's precision, recall and F1 from the winner's `outputs` for the test images."""
    counts = holdout.task.counts(outputs, holdout.test.labels)
    if counts is None:
        return []
    names, shares = holdout.encoding.names, (counts.precision, counts.recall, counts.f1)
    images, values = holdout.task.by_class(outputs, holdout.test.labels) or (counts.true, [None] * len(names))
    columns = zip(names, images, values, *counts[:2], *shares, strict=True)
    return [
        ClassResult(
            name=name,
            images=having,
            value=value if true else None,
            precision=precision if predicted else None,
            recall=recall if true else None,
            f1=f1 if true or predicted else None,
        )
        for name, having, value, true, predicted, precision, recall, f1 in columns
    ]


def confusion_matrix(holdout: Holdout, outputs: np.ndarray) -> Any:
    """Count the test images by true and by predicted class. There is none without classes, or with very many."""
    classes = len(holdout.encoding.names)
    if not holdout.task.has_classes or classes > MOST_CLASSES_IN_A_MATRIX:
        return None
    cells = holdout.test.labels * classes + outputs.argmax(axis=1)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes).tolist()


def predictions(holdout: Holdout, outputs: np.ndarray) -> list[Prediction]:
    task, encoding = holdout.task, holdout.encoding
    predicted = task.decode(outputs.astype(float) * encoding.deviation + encoding.mean, encoding.names)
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
