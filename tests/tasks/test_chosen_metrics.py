"""Every metric that `--metric` names, against scikit-learn's."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics

from kiteray.errors import InputError
from kiteray.tasks import TASKS

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(2000, 4))
NOISY = FEATURES[:, :3] + RANDOM.normal(size=(2000, 3))
LABELS = {
    "classes": ["abc"[number] for number in (NOISY + np.array([3, 0, 0])).argmax(axis=1)],
    "multi-label": [tuple(np.compress(row > 1.5, list("abc")).tolist()) for row in NOISY],
    "regression": [(1000 + 50 * row[0], row[1] / 10, row[2]) for row in NOISY],
}


def judged_by(name, metric):
    encoding = TASKS[name].encoding(LABELS[name], list("abc"))
    labels = TASKS[name].encode(LABELS[name], encoding)
    return TASKS[name].judged_by(metric, encoding, labels), encoding, labels


@pytest.mark.parametrize(
    ("name", "metric", "plain"),
    [
        ("classes", "balanced-accuracy", metrics.balanced_accuracy_score),
        ("classes", "macro-f1", partial(metrics.f1_score, average="macro")),
        ("multi-label", "macro-f1", partial(metrics.f1_score, average="macro")),
        ("multi-label", "micro-f1", partial(metrics.f1_score, average="micro")),
        ("regression", "rmse", metrics.root_mean_squared_error),
        ("regression", "mae", metrics.mean_absolute_error),
    ],
)
def test_a_metric_is_the_usual_one_and_its_lead_is_positive_for_the_better_model(name, metric, plain):
    task, encoding, labels = judged_by(name, metric)
    outputs, groups = FEATURES[:, :3] / 2, list(map(str, range(len(labels))))
    pair = {
        "classes": (labels, outputs.argmax(axis=1)),
        "multi-label": (labels, outputs > 0),
        "regression": (LABELS[name], outputs * encoding.deviation + encoding.mean),
    }[name]
    interval = task.interval(outputs, labels, groups)
    assert interval.low < interval.value == pytest.approx(plain(*pair), rel=1e-5) and interval.value < interval.high
    assert task.evaluate(outputs, labels) > task.evaluate(-outputs, labels)
    assert task.lead(outputs, -outputs, labels, groups).low > 0


@pytest.mark.parametrize(("name", "metric"), [("classes", "balanced-accuracy"), ("multi-label", "macro-f1")])
def test_a_head_that_is_fitted_for_a_metric_does_better_on_it(name, metric):
    task, _, labels = judged_by(name, metric)
    data = FEATURES[:800], labels[:800], FEATURES[800:1000], labels[800:1000]
    own, plain = (
        task.measure(each.fit_head(*data).outputs(FEATURES[1000:]), labels[1000:]) for each in (task, TASKS[name])
    )
    assert own > plain + 0.03


def test_a_metric_of_another_task_is_refused():
    with pytest.raises(InputError, match="a regression target has no metric accuracy; choose from r2, rmse, mae"):
        judged_by("regression", "accuracy")
