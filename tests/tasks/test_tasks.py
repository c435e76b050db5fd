"""Every kind of task against scikit-learn's metric and torch's loss."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch.nn import functional

from kiteray.tasks import TASKS
from kiteray.tasks.base import DIVERGED

FEATURES = np.random.default_rng(0).normal(size=(300, 6))
LABELS = {
    "classes": ["abc"[number] for number in FEATURES[:, :3].argmax(axis=1)],
    "multi-label": [tuple(np.compress(row[:3] > 0.3, list("abc")).tolist()) for row in FEATURES],
    "regression": [(1000 + 50 * row[0], row[1] / 1000, row[2]) for row in FEATURES],
}
PLAIN_METRICS = {
    "classes": lambda labels, outputs: metrics.accuracy_score(labels, outputs.argmax(axis=1)),
    "multi-label": metrics.average_precision_score,
    "regression": metrics.r2_score,
}
PLAIN_LOSSES = {
    "classes": lambda *pair: functional.cross_entropy(*pair, label_smoothing=0.1),
    "multi-label": lambda *pair: 3 * functional.binary_cross_entropy_with_logits(*pair),
    "regression": lambda *pair: 1.5 * functional.mse_loss(*pair),
}
NOISY = (FEATURES[:, :3] + FEATURES[:, 3:]).round(1).astype(np.float32)  # rounded, so that there are ties

pytestmark = pytest.mark.parametrize("task", [TASKS[name] for name in LABELS], ids=LABELS)


def encoded(task):
    return task.encode(LABELS[task.name], task.encoding(LABELS[task.name], list("abc")))


def test_the_metric_and_the_loss_are_the_usual_ones(task):
    labels = encoded(task)
    assert task.measure(NOISY, labels) == pytest.approx(PLAIN_METRICS[task.name](labels, NOISY), abs=1e-5)
    pair = torch.tensor(NOISY), torch.tensor(labels)
    assert task.loss(*pair).mean().item() == pytest.approx(PLAIN_LOSSES[task.name](*pair).item(), abs=1e-5)
    assert task.evaluate(NOISY * np.nan, labels) == DIVERGED < task.evaluate(-NOISY, labels)


def test_a_head_learns_labels_that_are_linear_in_the_features(task):
    labels = encoded(task)
    head = task.fit_head(FEATURES[:200], labels[:200], FEATURES[200:250], labels[200:250])
    assert task.measure(head.outputs(FEATURES[250:]), labels[250:]) > 0.9


def test_intervals_widen_for_copies_in_one_group_and_a_lead_is_paired(task):
    labels, rows = encoded(task), np.arange(300).repeat(4)
    alone = task.interval(NOISY, labels, list(map(str, range(300))))
    grouped, apart = (task.interval(NOISY[rows], labels[rows], list(map(str, each))) for each in (rows, range(1200)))
    assert grouped.high - grouped.low == pytest.approx(alone.high - alone.low, rel=0.2)
    assert apart.high - apart.low == pytest.approx((alone.high - alone.low) / 2, rel=0.2)
    assert task.interval(NOISY, labels, ["one group"] * 300) == pytest.approx(alone)
    same, ahead = (task.lead(each, NOISY, labels, list(map(str, range(300)))) for each in (NOISY, FEATURES[:, :3]))
    assert same.value == 0 and same.high < 0.01 < ahead.low < ahead.value < ahead.high
