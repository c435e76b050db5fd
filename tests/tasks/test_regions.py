"""The regions that segmentation and detection draw from a picture's label."""

from collections import Counter

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from kiteray.scores.labels import BACKGROUND, EDGE, UNUSED
from kiteray.tasks import DETECTION, SEGMENTATION
from kiteray.tasks.dense_labels import VOID, Boxes, PixelMask, pack_runs


def test_points_are_spread_over_the_classes_and_avoid_the_void():
    numbers = np.zeros((30, 50), int)
    numbers[:10], numbers[12:14, 40:43], numbers[20:, :25] = 3, 1, 2
    mask = PixelMask(("a", "b", "c"), (50, 30), pack_runs(numbers.ravel(), np.ones(1500)), [0, 1, 2, VOID])
    [points] = SEGMENTATION.sample_labels([mask])
    assert Counter(points[:, 4]) == {0: 4, 1: 4, 2: 4} and (points[:, :2] == points[:, 2:4]).all()
    assert (numbers[(points[:, 1] * 30).astype(int), (points[:, 0] * 50).astype(int)] == points[:, 4]).all()


def test_boxes_come_with_backgrounds_and_moved_edges():
    own, crowd = [0.3, 0.2, 0.5, 0.6], [0.6, 0, 1, 1]
    label, empty = Boxes(("a", "b"), None, [own], [1], [crowd]), Boxes(("a", "b"), None, [], [], [])
    regions, nothing = DETECTION.sample_labels([label, empty])
    assert Counter(regions[:, 4]) == {0: 1, BACKGROUND: 3, EDGE: 4, UNUSED: 4}
    assert Counter(nothing[:, 4]) == {BACKGROUND: 3, UNUSED: 9}
    assert regions[0, :4] == pytest.approx(own)
    background = torch.tensor(regions[regions[:, 4] == BACKGROUND, :4])
    assert box_iou(background, torch.tensor([own])).max() < 0.3 and background[:, 0].max() < 0.6
    sides = set()
    for *strip, _, offset in regions[regions[:, 4] == EDGE]:
        axis = int(strip[0] == pytest.approx(own[0]))
        centre, length = (strip[axis] + strip[axis + 2]) / 2, own[axis + 2] - own[axis]
        outwards = own[axis] - centre, centre - own[axis + 2]
        assert max(outwards) / length == pytest.approx(offset, abs=1e-3)
        sides.add((axis, np.argmax(outwards)))
    assert len(sides) == 4
    assert (DETECTION.sample_labels([empty, label])[1] == regions).all()
