"""Calibrating a winner on its test images, and measuring its precision against the share of answers accepted."""

from collections.abc import Sequence

import numpy as np

from kiteray.results.reliability import Acceptance, Reliability
from kiteray.scores.intervals import least_share
from kiteray.tasks.base import Task
from kiteray.tasks.calibration import THRESHOLD, Answers, calibration_error, sigmoid

STEPS = 20


def reliability_of(
    task: Task, outputs: np.ndarray, labels: np.ndarray, groups: Sequence[str], cut: float
) -> Reliability | None:
    """Calibrate a model that predicts from the logit `cut`, unless its task has no probabilities.

    The threshold moves with the logits, so no prediction changes, and the test's figures stay those of the saved model.
    """
    if not (scaling := task.calibration(outputs, labels)):
        return None
    threshold = float(sigmoid(scaling(cut))) if task.has_threshold else None
    found = Reliability(gain=scaling.gain, offset=scaling.offset, threshold=threshold)
    before = task.answers(outputs, labels, sigmoid(cut))
    after = task.answers(task.rescaled(outputs, scaling), labels, threshold or THRESHOLD)
    if before and after and len(after.rows):
        found.error_before, found.error = (round(calibration_error(each), 4) for each in (before, after))
        found.acceptance = acceptance_of(after, groups)
    return found


def acceptance_of(answers: Answers, groups: Sequence[str]) -> list[Acceptance]:
    """Accept the surest twentieth of the answers, then two twentieths, and so on."""
    confidence, own_groups, rows = answers.confidence, np.array(groups)[answers.rows], []
    limits = np.quantile(confidence, np.arange(STEPS)[::-1] / STEPS, method="lower")
    for limit in dict.fromkeys((np.floor(limits * 1e6) / 1e6).tolist()):
        right = answers.is_right[accepted := confidence >= limit]
        shares = {"share": accepted.mean(), "precision": right.mean(), "low": least_share(right, own_groups[accepted])}
        rows.append(Acceptance(confidence=limit, **{name: round(float(each), 4) for name, each in shares.items()}))
    return rows
