"""The winner's mistakes on the test images, counted from its stored predictions."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kiteray.results.verification import Prediction, VerificationData

MOST_CLASSES_IN_A_MATRIX = 20


class Matrix(NamedTuple):
    """Test images by true class and then by predicted class."""

    names: list[str]
    counts: list[list[int]]
    """Where some classes are left out, each row ends with the images that were taken for any of those."""


class Column(NamedTuple):
    """One of the numbers that a regression predicts, over the test images."""

    name: str
    true: list[float]
    predicted: list[float]
    mae: float
    rmse: float
    r2: float | None


def confused_classes(predictions: Sequence[Prediction]) -> list[list[Prediction]]:
    """Group the mistakes by true and predicted class: the commonest group first, and in each the surest mistake."""
    groups: dict[tuple[str, str], list[Prediction]] = {}
    for each in sorted(predictions, key=lambda each: -(each.probability or 0)):
        if each.label != each.predicted:
            groups.setdefault((each.label, each.predicted), []).append(each)
    return sorted(groups.values(), key=len, reverse=True)


def confusion_matrix(verification: VerificationData) -> Matrix:
    """Lay out all classes, or the most confused ones. The run's own matrix is absent where classes are very many."""
    pairs = Counter((each.label, each.predicted) for each in verification.predictions)
    sizes = {row.name: row.images for row in verification.per_class}
    confused = (name for pair, _ in pairs.most_common() if pair[0] != pair[1] for name in pair)
    chosen = list(dict.fromkeys([*confused, *sizes]))[:MOST_CLASSES_IN_A_MATRIX]
    names = [name for name in sizes if name in chosen]
    counts = [[pairs[true, predicted] for predicted in names] for true in names]
    if len(names) < len(sizes):
        counts = [[*row, sizes[name] - sum(row)] for name, row in zip(names, counts, strict=True)]
    return Matrix(names, counts)


def wrong_tags(predictions: Sequence[Prediction]) -> list[tuple[str, list[str], list[str]]]:
    """List each wrongly tagged image with the tags that were missed and those that were added, the worst first."""
    differences = (
        (each.path, sorted({*each.label} - {*each.predicted}), sorted({*each.predicted} - {*each.label, *each.unknown}))
        for each in predictions
    )
    return sorted((each for each in differences if each[1] or each[2]), key=lambda each: -len(each[1] + each[2]))


def tag_counts(predictions: Sequence[Prediction]) -> tuple[Counter[str], Counter[str]]:
    """Count how often each tag was missed, and how often it was wrongly added."""
    wrong = wrong_tags(predictions)
    return Counter(tag for _, tags, _ in wrong for tag in tags), Counter(tag for *_, tags in wrong for tag in tags)


def regression_columns(verification: VerificationData) -> list[Column]:
    true, predicted = _numbers(verification.predictions)
    names = verification.settings["label_column"]
    if len(names) != true.shape[1]:
        names = ["label"] if true.shape[1] == 1 else [f"label {number + 1}" for number in range(true.shape[1])]
    columns = []
    for name, own, guess in zip(names, true.T, predicted.T, strict=True):
        mae, mse = float(np.abs(guess - own).mean()), float(np.square(guess - own).mean())
        r2 = 1 - mse / float(own.var()) if np.ptp(own) else None
        columns.append(Column(name, own.tolist(), guess.tolist(), mae, mse**0.5, r2))
    return columns


def largest_errors(predictions: Sequence[Prediction]) -> list[tuple[str, list[float], list[float]]]:
    """List each image with its true and predicted numbers, the worst first. Each column counts by its own spread."""
    true, predicted = _numbers(predictions)
    errors = (np.abs(predicted - true) / np.where(np.ptp(true, axis=0), true.std(axis=0), 1)).sum(axis=1)
    return [(predictions[row].path, true[row].tolist(), predicted[row].tolist()) for row in np.argsort(-errors)]


def _numbers(predictions: Sequence[Prediction]) -> np.ndarray:
    """Arrange a regression's results as two tables of images by columns: the true numbers, and the predicted."""
    sides = [[each.label for each in predictions], [each.predicted for each in predictions]]
    return np.array(sides, dtype=float).reshape(2, len(predictions), -1)
