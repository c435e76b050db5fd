"""Mean IoU against scikit-learn, and mean average precision against cases worked by hand and its own bootstrap."""

import numpy as np
import pytest
import torch
from sklearn.metrics import jaccard_score

from kiteray.tasks import DETECTION, SEGMENTATION
from kiteray.tasks.base import DIVERGED, joined_rows
from kiteray.tasks.dense_labels import Boxes
from kiteray.tasks.detection.box_metrics import box_row, evaluation_of
from kiteray.tasks.detection.head import BoxHead
from kiteray.tasks.segmentation.mask_metrics import pixel_counts
from scenes import SIZE, box_label, scene

GROUPS = list(map(str, range(30)))


def detections(*found):
    """A picture's row, from each detection's class, corners in pixels and score."""
    return box_row(np.array([[*np.divide(box, SIZE * 2), score, kind] for kind, box, score in found]), 1)


def noisy_detections(seed, error):
    generator, pictures = np.random.default_rng(seed), [scene(number)[2] for number in range(30)]
    rows = [
        detections(*[(kind, box + generator.normal(0, error, 4), generator.random()) for kind, box in objects * 2])
        for objects in pictures
    ]
    return np.stack(rows), np.array([box_label(each, [[0, 0, 30, 72]]) for each in pictures], object)


def test_mean_iou_leaves_out_the_void_and_classes_that_no_picture_has():
    generator = np.random.default_rng(0)
    true = generator.integers(-1, 3, (30, 8, 8))
    predicted = np.where(generator.random(true.shape) < 0.6, true.clip(0), generator.integers(4, size=true.shape))
    rows = np.stack([pixel_counts(*pair, classes=4, loss=1) for pair in zip(true, predicted, strict=True)])
    expected = jaccard_score(true[true >= 0], predicted[true >= 0], labels=[0, 1, 2], average="macro")
    assert SEGMENTATION.measure(rows, np.empty(30)) == pytest.approx(expected)
    assert SEGMENTATION.evaluate(rows * np.nan, np.empty(30)) == DIVERGED


def test_the_interval_of_mean_iou_is_over_pictures_and_not_pixels():
    true = np.zeros((64, 64), int)
    rows = np.stack([pixel_counts(true, true + number % 2, 2, 1) for number in range(30)])
    value, low, high = SEGMENTATION.interval(rows, np.empty(30), GROUPS)
    assert value == 0.5 and high - low == pytest.approx(2 * 1.645 * (0.25 / 30) ** 0.5, rel=0.2)


def test_a_rare_class_that_is_never_found_counts_in_every_resample():
    box, nothing = [0, 0, 40, 40], np.zeros((4, 4), int)
    masks = np.stack([pixel_counts(nothing + np.eye(4, dtype=int) * (n == 0), nothing, 2, 1) for n in range(30)])
    labels = np.array([box_label([(0, box)] + [(1, box)] * (n == 0)) for n in range(30)], object)
    for task, rows in ((SEGMENTATION, masks), (DETECTION, np.stack([detections((0, box, 0.9))] * 30))):
        assert task.resampled(rows, labels)(np.arange(1, 30)) == pytest.approx(0.5, abs=0.02)


def test_mean_average_precision_on_cases_worked_by_hand(capsys):
    box, elsewhere = [0, 0, 40, 40], [50, 30, 90, 70]

    def measure(label, *found):
        return DETECTION.measure(detections(*found)[None], np.array([label], object))

    one = box_label([(0, box)])
    assert measure(one, (0, box, 0.9), (1, elsewhere, 0.99)) == pytest.approx(1)
    assert measure(one, (0, elsewhere, 0.9), (0, box, 0.8)) == pytest.approx(0.5)
    assert measure(one, (0, [0, 0, 40, 29], 0.9)) == pytest.approx(0.5)  # its IoU passes 5 of the 10 thresholds
    assert measure(box_label([(0, box)], [elsewhere]), (0, elsewhere, 0.9), (0, box, 0.8)) == pytest.approx(1)
    assert measure(one) == measure(one, (1, box, 0.9)) == measure(box_label([])) == 0
    assert not capsys.readouterr().out


def test_resampled_pictures_get_what_pycocotools_gives_for_them():
    rows, labels = noisy_detections(0, 2)
    for chosen in (np.arange(30), *np.sort(np.random.default_rng(0).integers(30, size=(3, 30)))):
        expected = DETECTION.measure(rows[chosen], labels[chosen])
        assert 0.2 < expected < 0.8 and evaluation_of(rows, labels).resampled(chosen) == pytest.approx(expected)


def test_a_lead_in_mean_average_precision_is_paired():
    (rough, labels), (fine, _) = noisy_detections(0, 2), noisy_detections(0, 1.6)
    alone, lead = DETECTION.interval(rough, labels, GROUPS), DETECTION.lead(fine, rough, labels, GROUPS)
    assert 0 < lead.low < lead.value < lead.high and lead.high - lead.low < alone.high - alone.low
    same = DETECTION.lead(rough, rough, labels, GROUPS)
    assert same.low < same.value == 0 < same.high


def test_boxes_are_counted_at_the_threshold():
    box, label = [0, 0, 40, 40], box_label([(0, [0, 0, 40, 40]), (1, [50, 30, 90, 70])])
    row = detections((0, box, 0.9), (0, box, 0.8), (1, [50, 30, 90, 70], 0.3))
    assert np.array(DETECTION.counts(row[None], np.array([label], object))).tolist() == [[1, 1], [2, 0], [1, 0]]


def test_a_perfect_detector_counts_a_crowded_picture_right():
    starts = np.indices((20, 15)).reshape(2, -1).T / 20
    corners, head, rows = np.c_[starts, starts + 0.04], BoxHead([8], 1, 96), []
    labels = np.array([Boxes(("cell",), None, corners[:count], [0] * count, []) for count in (3, 300)], object)
    for label in labels:  # in batches of their own, whose rows differ in length
        boxes = torch.tensor(label.corners).repeat(5, 1)[None]
        rows.append(head.finished_rows([boxes, torch.full_like(boxes[..., :1], 0.9)], np.array([label])).numpy())
    evaluation = evaluation_of(joined_rows(rows), labels)
    assert [evaluation.value, *evaluation.count_errors()] == pytest.approx([1, 0])
