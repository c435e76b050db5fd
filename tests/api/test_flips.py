"""Pictures with masks or boxes are flipped in training only in ways that leave their labels true."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import kiteray

SIDE, OBJECT = 64, 28
SMALL = {"resolution": SIDE, "precision": "fp32", "address": "in-process"}
TRAINING = {"method": "full", "recipes": "live", "epochs": 24}


def arrow(number):
    """A picture and its mask. The class is the side of a square on which its red half lies."""
    generator = np.random.default_rng(number)
    image, mask = Image.fromarray(generator.integers(0, 90, (SIDE, SIDE, 3), dtype=np.uint8)), np.zeros((SIDE, SIDE))
    kind, (x, y) = number % 2, generator.integers(0, SIDE - OBJECT, 2).tolist()
    for half, colour in enumerate(("red", "lime")[:: 1 - 2 * kind]):
        left = x + half * OBJECT // 2
        ImageDraw.Draw(image).rectangle((left, y, left + OBJECT // 2 - 1, y + OBJECT - 1), fill=colour)
    mask[y : y + OBJECT, x : x + OBJECT] = kind + 1
    line = f"{kind} {(x + OBJECT / 2) / SIDE} {(y + OBJECT / 2) / SIDE} {OBJECT / SIDE} {OBJECT / SIDE}"
    return image, Image.fromarray(mask.astype(np.uint8)), line


def make_arrows(root, folder):
    for name in ("images", folder):
        (root / name).mkdir(parents=True)
    for number in range(80):
        image, mask, line = arrow(number)
        image.save(root / f"images/{number}.png")
        if folder == "masks":
            mask.save(root / f"masks/{number}.png")
        else:
            (root / f"labels/{number}.txt").write_text(line)
    return root


@pytest.mark.parametrize("folder", ["masks", "labels"])
def test_classes_that_mirror_each_other_are_flipped_only_upside_down(folder, tiny_cnn, tmp_path):
    result = kiteray.select(make_arrows(tmp_path / "data", folder), tiny_cnn, **SMALL, **TRAINING).verification
    assert [trial.flips for trial in result.trials] == [["vertical"]]
    assert "Validation allowed training on flipped pictures (vertical)" in " ".join(result.notes)
    assert min(row.value for row in result.per_class) > 0.6


def test_no_augmentation_means_no_flips(tiny_cnn, tmp_path):
    result = kiteray.select(
        make_arrows(tmp_path / "data", "masks"), tiny_cnn, **SMALL, **TRAINING, augmentation="none"
    ).verification
    assert [trial.flips for trial in result.trials] == [[]] and "flipped" not in " ".join(result.notes)


def test_a_run_without_flips_does_not_take_a_cached_finish_that_had_them(tiny_cnn, tmp_path):
    target, winners = make_arrows(tmp_path / "data", "masks"), []
    for mirror in (None, False):
        run = kiteray.select(target, tiny_cnn, mirror=mirror, **SMALL, **TRAINING)
        assert ("flipped" in " ".join(run.verification.notes)) == (mirror is None)
        winners.append(torch.cat([each.flatten() for each in run.model.parameters()]))
    assert not torch.equal(*winners)
