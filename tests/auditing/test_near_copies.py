import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from sklearn.datasets import load_digits

from kiteray.auditing.fingerprints import fingerprint
from kiteray.auditing.near_copies import find_near_copies
from photographs import frame, photograph, resaved
from samples import SHARED, needs_shared

CHANGES = {
    "re-saved": lambda image: resaved(image, 40),
    "shrunk": lambda image: resaved(image.resize((48, 48))),
    "stretched": lambda image: image.resize((200, 120)),
    "cropped": lambda image: image.crop((8, 4, 92, 88)),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "grey": lambda image: image.convert("L").convert("RGB"),
}


def sets_of(images, classes=None):
    classes = np.zeros(len(images), int) if classes is None else np.asarray(classes)
    return find_near_copies(np.array([fingerprint(image.convert("RGB")) for image in images]), classes).sets


def share_in_sets(sets):
    return np.mean(np.bincount(sets)[sets] > 1)


@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_joins_its_original_and_nothing_else(change):
    originals = [photograph(number) for number in range(60)]
    assert sets_of([*originals, *map(CHANGES[change], originals[:20])]).tolist() == [*range(60), *range(20)]


@pytest.mark.parametrize(("clips", "frames"), [(20, 4), (6, 12)])
def test_the_frames_of_a_clip_are_one_set(clips, frames):
    clip = np.arange(clips).repeat(frames)
    images = [frame(number, moment) for number in range(clips) for moment in range(frames)]
    assert sets_of(images, clip % 2).tolist() == (clip * frames).tolist()


def test_a_picture_that_was_saved_more_often_than_it_has_neighbours_is_one_set():
    images = [resaved(photograph(number), 60 + time) for number in range(8) for time in range(30)]
    assert sets_of(images, np.arange(240) // 30 % 2).tolist() == (np.arange(240) // 30 * 30).tolist()


@pytest.mark.parametrize("backgrounds", [1, 3])
def test_different_things_before_a_fixed_camera_stay_apart(backgrounds):
    generator, images = np.random.default_rng(0), []
    for number in range(120):
        images.append(photograph(number % backgrounds))
        x, y, side = *generator.integers(0, 70, 2), generator.integers(14, 26)
        draw = ImageDraw.Draw(images[-1])
        (draw.ellipse if number % 2 else draw.rectangle)((x, y, x + side, y + side), fill="white")
    sets = sets_of([*images, resaved(images[5], 95)], [*np.arange(120) % 2, 1])
    assert np.bincount(sets).max() <= 4 and share_in_sets(sets) < 0.2 and sets[-1] == sets[5]


def test_clips_whose_labels_change_are_sets_if_there_are_many():
    images = [frame(number, moment) for number in range(10) for moment in range(6)]
    assert sets_of(images, np.arange(60) // 3 % 2).tolist() == (np.arange(60) // 6 * 6).tolist()


def test_a_figure_on_a_blank_ground_that_was_saved_many_times_is_one_set():
    def figure(number):
        image = Image.new("RGB", (96, 96), "white")
        image.paste(photograph(number, (44, 44)), (26, 26))
        return image

    images = [resaved(figure(number), 70 + time) for number in range(12) for time in range(12)]
    assert sets_of(images, np.arange(144) // 12 % 2).tolist() == (np.arange(144) // 12 * 12).tolist()


def test_digits_stay_apart():
    digits = load_digits()
    images = [Image.fromarray((each * 15).astype(np.uint8)).resize((64, 64)) for each in digits.images[:600]]
    assert share_in_sets(sets_of(images, digits.target[:600])) < 0.02


@pytest.mark.parametrize("count", [0, 1, 2, 40])
def test_flat_pictures_match_nothing(count):
    images = [Image.new("RGB", (8, 8), (number, 9, 9)) for number in range(count)]
    assert sets_of(images).tolist() == list(range(count))


@needs_shared
@pytest.mark.parametrize("target", ["blood_pbc", "omniglot", "cifar10"])
def test_real_pictures_that_look_alike_stay_apart(target):
    rows = pd.read_parquet(SHARED / f"targets/{target}.parquet")[:700]
    images = [Image.open(io.BytesIO(cell["bytes"])) for cell in rows.image]
    assert share_in_sets(sets_of(images, pd.factorize(rows.label)[0])) < 0.02
