"""Crowds and difficult objects in the metric, the loss and the scores' regions."""

import json

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from kiteray.scores.labels import BACKGROUND
from kiteray.tasks import DETECTION
from kiteray.tasks.dense_labels import Boxes, label_from_json
from kiteray.tasks.detection.box_metrics import box_row, evaluation_of
from kiteray.tasks.detection.head import BoxHead
from scenes import whole_answers

CLASSES = ("car", "person")
CAR, PERSON = range(2)
LEFT, RIGHT = [0, 0, 0.3, 0.3], [0.5, 0, 1, 1]
INSIDE = [[0.6, 0.1, 0.7, 0.2], [0.8, 0.5, 0.9, 0.6]]


def with_ignored(number, is_difficult=False, place=RIGHT):
    """A car on the left, and an ignored box."""
    return Boxes(CLASSES, None, [LEFT], [CAR], [place], [number], [is_difficult])


def mean_precision(label, *false_cars):
    """The mAP of finding the car, after some other cars that are surer."""
    found = [*([*each, 0.9, CAR] for each in false_cars), [*LEFT, 0.5, CAR]]
    return DETECTION.measure(box_row(np.array(found), 0)[None], np.array([label], object))


def test_a_crowd_excuses_only_its_own_class():
    assert mean_precision(with_ignored(PERSON), *INSIDE) == pytest.approx(1 / 3)
    assert mean_precision(with_ignored(CAR), *INSIDE) == pytest.approx(1)


def test_a_difficult_object_excuses_only_detections_that_match_it():
    assert mean_precision(with_ignored(CAR, True), *INSIDE) == pytest.approx(1 / 3)
    assert mean_precision(with_ignored(CAR, True), RIGHT, RIGHT) == pytest.approx(1)
    assert mean_precision(with_ignored(PERSON, True), RIGHT) == pytest.approx(1 / 2)
    assert mean_precision(with_ignored(CAR, True), [0.5, 0, 1, 0.72]) == pytest.approx(0.75)  # at 5 of the 10 IoUs


def test_a_second_detection_of_an_object_is_not_excused_by_a_difficult_neighbour():
    label = Boxes(CLASSES, None, [LEFT, RIGHT], [CAR, CAR], [[0.5, 0, 1, 0.99]], [CAR], [True])
    assert mean_precision(label, RIGHT, RIGHT) == pytest.approx((51 + 50 * 2 / 3) / 101)


@pytest.mark.parametrize(("seed", "spread"), [(0, 0.4), (1, 0.4), (2, 0.05), (3, 0.02)])
def test_random_crowds_get_the_value_of_plain_pycocotools(seed, spread):
    generator, labels, rows, true, found = np.random.default_rng(seed), [], [], [], []

    def annotation(picture, corners, number, **more):
        box = [*corners[:2], *(corners[2:] - corners[:2])]
        return {"image_id": picture, "category_id": number, "bbox": box, "area": box[2] * box[3]} | more

    for picture in range(20):
        starts, numbers = generator.uniform(0, spread, (5, 2)), generator.integers(2, size=5).tolist()
        corners = np.c_[starts, starts + np.array([[0.2]] * 3 + [[0.6]] * 2)]
        labels.append(Boxes(CLASSES, None, corners[:3], numbers[:3], corners[3:], numbers[3:]))
        true += [annotation(picture, corners[n], numbers[n], iscrowd=int(n > 2)) for n in range(5)]
        guesses = np.repeat(corners[:3], 3, axis=0) + generator.normal(0, 0.015, (9, 4))
        own = np.c_[guesses, generator.random(9), generator.integers(2, size=9)]
        rows.append(box_row(own, 0))
        found += [annotation(picture, each[:4], int(each[5]), score=each[4]) for each in own]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(20)],
        "categories": [{"id": CAR}, {"id": PERSON}],
        "annotations": [each | {"id": n} for n, each in enumerate(true, 1)],
    }
    truth.createIndex()
    plain = COCOeval(truth, truth.loadRes(found), "bbox")
    plain.evaluate(), plain.accumulate(), plain.summarize()
    evaluation = evaluation_of(np.stack(rows), np.array(labels, object))
    assert [evaluation.value, evaluation.resampled(np.arange(20))] == pytest.approx([plain.stats[0]] * 2)


@pytest.mark.parametrize("is_difficult", [False, True])
def test_the_loss_still_teaches_the_other_classes_in_an_ignored_box(is_difficult):
    head = BoxHead([8], 2, 96)
    outputs = head([torch.zeros(1, 8, 12, 12)]).detach().requires_grad_()
    head.loss(outputs, whole_answers(head, with_ignored(PERSON, is_difficult))).backward()
    gradients, is_inside = outputs.grad[0, :, 4:], head.points[:, 0] > 0.5
    assert (gradients[is_inside, CAR] > 0).all() and not gradients[is_inside, PERSON].any()
    assert (gradients[~is_inside, PERSON] > 0).all()


def test_background_regions_avoid_any_part_of_a_crowd_but_not_of_a_difficult_object():
    def backgrounds(is_difficult):
        return np.sum(DETECTION.sample_labels([with_ignored(CAR, is_difficult, [0, 0, 1, 1])])[..., 4] == BACKGROUND)

    assert (backgrounds(False), backgrounds(True)) == (0, 3)


def test_labels_are_stored_with_the_classes_of_their_ignored_boxes():
    labels = [with_ignored(CAR), with_ignored(PERSON), with_ignored(CAR, True)]
    assert [label_from_json(json.loads(json.dumps(each.to_json())), CLASSES) for each in labels] == labels
    assert len({each.key for each in labels}) == 3


def test_a_stored_crowd_without_a_class_excuses_every_class():
    stored = {"size": [96, 72], "corners": [LEFT], "numbers": [CAR], "ignored": [RIGHT]}
    assert mean_precision(label_from_json(stored, CLASSES), *INSIDE) == pytest.approx(1)
