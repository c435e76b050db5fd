"""The interval of every metric stays open on a small test set, and holds the truth about nine times in ten."""

import numpy as np
import pytest
from scipy.stats import binomtest

from kiteray.tasks import TASKS
from kiteray.tasks.base import Encoding
from kiteray.tasks.detection.box_metrics import box_row
from kiteray.tasks.segmentation.mask_metrics import pixel_counts
from scenes import box_label

METRICS = [(kind, metric.name) for kind, task in TASKS.items() for metric in task.metrics]
SIX = np.arange(6) % 2


def answers(kind, true, given):
    """The outputs and the labels for images of the classes `true`, which a model takes for `given`."""
    if kind == "segmentation":
        pairs = zip(true, given, strict=True)
        return np.stack([pixel_counts(np.full(4, own), np.full(4, other), 2, 1) for own, other in pairs]), true
    if kind == "detection":
        labels = np.array([box_label([(own, [0, 0, 40, 40])]) for own in true], object)
        return np.stack([box_row(np.r_[labels[0].corners[0], 0.9, other][None], 1) for other in given]), labels
    if kind == "regression":
        return 2.0 * given[:, None] - 1, 2.0 * true[:, None] - 1
    return 2 * np.eye(2)[given] - 1, true if kind == "classes" else np.eye(2)[true]


def judged(kind, metric):
    return TASKS[kind].judged_by(metric, Encoding(["a", "b"]), SIX)


def alone(count):
    return list(map(str, range(count)))


@pytest.mark.parametrize(("kind", "metric"), METRICS)
@pytest.mark.parametrize("given", [SIX, 1 - SIX], ids=["all right", "all wrong"])
def test_six_images_leave_room_for_doubt(kind, metric, given):
    task, (outputs, labels) = judged(kind, metric), answers(kind, SIX, given)
    own, lead = task.interval(outputs, labels, alone(6)), task.lead(outputs, outputs, labels, alone(6))
    assert own.low <= own.value <= own.high and own.high - own.low > 0.25
    assert lead.value == 0 and lead.low < -0.15 and lead.high > 0.15


@pytest.mark.parametrize(("kind", "metric"), [each for each in METRICS if each[0] != "regression"])
def test_no_mistakes_in_even_classes_give_wilsons_interval(kind, metric):
    found = judged(kind, metric).interval(*answers(kind, SIX, SIX), alone(6))
    assert found == pytest.approx((1, *binomtest(6, 6).proportion_ci(0.9, "wilson")), abs=1e-3)


@pytest.mark.parametrize(("kind", "metric"), [("classes", "balanced-accuracy"), ("multi-label", "map")])
def test_one_right_image_says_little_about_its_class(kind, metric):
    true = (np.arange(200) == 0).astype(int)
    assert judged(kind, metric).interval(*answers(kind, true, true), alone(200)).low < 0.65


def test_copies_of_six_images_are_no_surer_than_the_six():
    task, copies = judged("classes", "macro-f1"), SIX.repeat(20)
    found = task.interval(*answers("classes", copies, copies), np.repeat(alone(6), 20))
    assert found == pytest.approx(task.interval(*answers("classes", SIX, SIX), alone(6)))


@pytest.mark.parametrize(
    ("kind", "metric"), [("classes", "macro-f1"), ("multi-label", "micro-f1"), ("regression", "mae")]
)
def test_a_near_perfect_model_is_covered_on_twenty_images(kind, metric):
    generator, task = np.random.default_rng(0), judged(kind, metric)
    true = (generator.random(2000) < 0.3).astype(int)
    outputs, labels = answers(kind, true, true ^ (generator.random(2000) < 0.03))
    truth = task.measure(outputs, labels)
    found = [task.interval(outputs[rows], labels[rows], alone(20)) for rows in np.arange(2000).reshape(100, 20)]
    assert np.mean([each.low <= truth <= each.high for each in found]) >= 0.85
