"""Tiles: when they are chosen, that labels follow them, and that their outputs join into the picture's."""

import numpy as np
import pytest
import torch

from kiteray.tasks import DETECTION, SEGMENTATION
from kiteray.tasks.dense_labels import Boxes
from kiteray.tasks.flips import FLIPS
from kiteray.tasks.head import untrained_head
from kiteray.tasks.tiles import WHOLE, Tile, deciding_side
from kiteray.training.augmentation import StepAugmenter
from kiteray.training.recipes import Recipe
from kiteray.training.schedules import Schedule
from scenes import mask_label, scene

TILES = [Tile(0.5, 1), Tile(1, 0.25), Tile(0.40625, 0.71875)]


def tile_for(picture, *sides):
    corners = np.array([[0, 0, side, side] for side in sides]) / (picture * 2)
    labels = np.array([Boxes(("a",), picture, corners, [0] * len(sides), [])], object)
    side = deciding_side(DETECTION.object_sides(labels).values())
    return DETECTION.choose_tile(labels, side, picture, picture[0] / picture[1])


def test_tiles_are_for_small_objects_and_long_pictures_unless_they_would_cut_large_objects():
    assert tile_for((640, 480), 40, 100) == tile_for((300, 300), 4) == tile_for((1600, 400), 30, 700) == WHOLE
    assert tile_for((4000, 3000), 30, 30, 30, 2500) == WHOLE
    for picture, side in (((4000, 3000), 30), ((1920, 1080), 150), ((400, 1200), 40)):
        width, height = np.multiply(tile := tile_for(picture, side), picture)
        assert tile != WHOLE and width == pytest.approx(height, rel=0.1) and width > 3 * side


def test_one_tiny_class_among_many_gets_tiles():
    corners = np.array([[0, 0, side, side] for side in [0.01, *[0.08] * 9]])
    labels = np.array([Boxes(tuple("abcdefghij"), None, corners, range(10), [])], object)
    assert (
        DETECTION.choose_tile(labels, deciding_side(DETECTION.object_sides(labels).values()), (2000, 2000), 1) != WHOLE
    )


def test_a_rare_class_of_large_objects_is_not_cut_for_many_small_ones():
    corners = np.array([[0, 0, 0.006, 0.006]] * 40 + [[0, 0, 0.6, 0.6]])
    labels = np.array([Boxes(("screw", "tray"), None, corners, [0] * 40 + [1], [])], object)
    assert min(DETECTION.choose_tile(labels, 0.012, (2000, 2000), 1)) > 0.6


@pytest.mark.parametrize("tile", TILES)
@pytest.mark.parametrize("size", [64, 98])
def test_a_mask_is_cut_with_its_picture_and_its_tiles_join_again(tile, size):
    head, label = untrained_head(SEGMENTATION, [3], 3, size, tile), mask_label(scene(0)[1])
    true = torch.from_numpy(label.array((head.picture_size,) * 2)).long()
    pixels = torch.nn.functional.one_hot(true, 3)[None]
    augmenter = StepAugmenter(Schedule(Recipe("gentle", 0), 0, flips=FLIPS), 0)
    images, masks = head.training_batch(augmenter, (255 * pixels).byte().expand(8, -1, -1, -1), np.full(8, label))
    assert (images[:, ::2, ::2].argmax(dim=3) == masks).float().mean() > 0.95
    [maps] = head.gather(lambda tiles: [torch.nn.functional.avg_pool2d(tiles, 2)], pixels.permute(0, 3, 1, 2).float())
    [logits] = head.finish(maps.transpose(1, 2))
    assert (logits[0].argmax(dim=0) == true).float().mean() > 0.97


@pytest.mark.parametrize("tile", TILES)
def test_a_box_that_several_tiles_see_is_predicted_once_in_the_pictures_pixels(tile):
    head, centres = untrained_head(DETECTION, [3], 1, 64, tile), [(x, y) for x in (0.1, 0.37, 0.7) for y in (0.3, 0.62)]
    corners = np.array([[x - 0.04, y - 0.03, x + 0.04, y + 0.03] for x, y in centres])
    windows = head._tile_windows()
    answers = head.answers(np.full(len(windows), Boxes(("a",), None, corners, [0] * 6, [])), windows)
    # A perfect network: each point near the centre of a box gives that box, as far as its tile shows it.
    off_centre = (head.points[None, :, None] - (answers[:, None, :, :2] + answers[:, None, :, 2:4]) / 2).abs().amax(3)
    distances, nearest = off_centre.masked_fill(answers[:, None, :, 4] < 0, 1).min(dim=2)
    scores = torch.where(distances < 0.125, 1 - distances / 100, 0)[..., None]
    outputs = torch.cat([answers.gather(1, nearest[..., None].expand(-1, -1, 4)), scores], dim=2)
    found = sorted(
        [box["x_min"], box["y_min"], box["x_max"], box["y_max"]]
        for box in head.prediction(outputs, (1000, 500), "a", 0.5)
    )
    assert np.array(found) == pytest.approx(corners * [1000, 500, 1000, 500], abs=0.2)
