"""The rule for flips, on a detector's outputs that are made up."""

import numpy as np
import torch

from kiteray.search.symmetry import does_as_well, finds_every_class
from kiteray.tasks import DETECTION
from kiteray.tasks.dense_labels import Boxes
from kiteray.tasks.detection.head import BoxHead

CLASSES, CORNERS = ("left", "right", "unused"), [0.2, 0.2, 0.6, 0.6]
LABELS = np.array([Boxes(CLASSES, None, [CORNERS], [number % 2], []) for number in range(40)], object)
RIGHT = 0.9 * torch.eye(3)[torch.arange(40) % 2]


def rows(scores):
    return BoxHead([8], 3, 64).finished_rows((torch.tensor(CORNERS).expand(40, 1, 4), scores[:, None]), LABELS).numpy()


def test_a_detector_that_gives_each_object_both_classes_cannot_judge_a_flip():
    assert finds_every_class(DETECTION, rows(RIGHT), LABELS, LABELS)
    assert not finds_every_class(DETECTION, rows(torch.tensor([0.6, 0.6, 0]).expand(40, 3)), LABELS, LABELS)


def test_a_class_that_only_training_has_prevents_flips():
    rare = Boxes(CLASSES, None, [CORNERS], [2], [])
    assert not finds_every_class(DETECTION, rows(RIGHT), LABELS, np.array([*LABELS, rare], object))


def test_a_flip_that_exchanges_two_classes_is_refused_and_an_unused_class_decides_nothing():
    assert does_as_well(DETECTION, rows(RIGHT), rows(RIGHT), LABELS)
    assert not does_as_well(DETECTION, rows(RIGHT), rows(RIGHT[:, [1, 0, 2]]), LABELS)
