"""`test`: how good saved winners are on any labelled images."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kiteray.api.arguments import given, public
from kiteray.api.predict import DEVICES, as_predictor, file_of
from kiteray.errors import InputError, unknown
from kiteray.inference.predictor import Predictor
from kiteray.inference.testing import TestSet
from kiteray.models.devices import choose_device
from kiteray.pipeline.breakdown import per_class
from kiteray.progress import LogObserver, Observer
from kiteray.report.winner_test import WinnerTest
from kiteray.results.values import ScoreValue
from kiteray.results.winner_test import TestedWinner
from kiteray.settings import TargetSettings
from kiteray.tasks.calibration import calibration_error


@public
def test(
    model_files: Any,
    target: Any,
    *,
    metric: str | None = None,
    model: Any = None,
    labels: str | Path | None = None,
    labels_from: str | None = None,
    split: str | None = None,
    image_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    group_column: str | None = None,
    image_root: str | Path | None = None,
    device: str = "auto",
    observer: Observer | None = None,
) -> WinnerTest:
    """Score winners on a labelled target, with intervals, results by class and their paired differences.

    Images that any of them was trained on are left out, with a warning, unless there are no others.

    Args:
        model_files: A winner's `.safetensors` file, the run that trained it, a loaded winner, or a list of these.
        target: The labelled images, as in `rank`.
        metric: What to measure, as in `rank`. The default is the task's first.
        model: The factory's name or the module that the winners were trained from, if they came from one.
        split: The split to use, or `all`. The default is `test` or else `val`, if there is one with labels.
        labels, labels_from, image_column, label_column, group_column, image_root: How the target is read, as in
            `inspect`.
        device: `auto`, which takes a GPU if torch can use one, `cpu`, `cuda` or `mps`.
        observer: Receives the progress. By default that goes to the `kiteray` logger. The warnings are in the result.

    Returns:
        The `WinnerTest`, whose `results` are in the order of `model_files`.

    Raises:
        InputError: A winner or the target cannot be read, or they do not suit each other.
        ModelError: An architecture cannot be loaded, or is not the one that was trained.

    Example:
        >>> tested = kiteray.test("winner.safetensors", "./data")
        >>> [row] = tested.results
        >>> row.metric, row.low <= row.value <= row.high
        ('accuracy', True)
    """
    settings, observer = TargetSettings.of(given(locals(), TargetSettings)), observer or LogObserver()
    if device not in DEVICES:
        raise unknown("device", device, DEVICES)
    if not (winners := list(model_files) if isinstance(model_files, list | tuple) else [model_files]):
        raise InputError("give at least one winner")
    names = [
        f"model {number}" if isinstance(each, Predictor) else os.fspath(file_of(each))
        for number, each in enumerate(winners)
    ]
    predictors = {name: as_predictor(each, model) for name, each in zip(names, winners, strict=True)}
    images = TestSet(target, settings, predictors, metric, observer)
    task, truth, device = images.task, images.labels, choose_device(device, observer)
    results, decided = list[TestedWinner](), list[np.ndarray]()
    for name, winner in zip(names, winners, strict=True):
        predictor = predictors[name] if predictors[name] is winner else predictors[name].to(device)
        [calibrated] = images.outputs(predictor)
        outputs, answers = images.decided(predictor, calibrated), task.answers(calibrated, truth, predictor.threshold)
        lead = task.lead(outputs, decided[0], truth, images.groups) if results else None
        decided.append(outputs)
        results.append(
            TestedWinner(
                model=name,
                metric=task.metric.name,
                **task.interval(outputs, truth, images.groups)._asdict(),
                lead=ScoreValue(**lead._asdict()) if lead else None,
                calibration_error=calibration_error(answers) if answers else None,
                per_class=per_class(task, images.encoding.names, outputs, truth),
            )
        )
    return WinnerTest(
        target=images.target.source,
        split=images.split,
        images=len(truth),
        seen=images.seen,
        results=results,
        warnings=images.warnings,
    )
