"""One pixel range and one background for a data set, chosen from its images."""

import numpy as np
import pytest
from PIL import Image

import kiteray
from kiteray.data.images.decode import decode
from kiteray.data.target import Target
from kiteray.settings import TargetSettings
from photographs import photograph, save_all

GREYS = [np.asarray(photograph(number).convert("L"), float) for number in range(8)]
GREYS = [(grey - np.min(GREYS)) * 255 / np.ptp(GREYS) for grey in GREYS]
MEASURES = {
    "thermal counts": lambda grey: (7400 + grey * 1.2).astype(np.uint16),
    "twelve bits": lambda grey: (grey * 16).astype(np.uint16),
    "decibels": lambda grey: (grey / 10 - 25).astype(np.float32),
    "signed scan": lambda grey: (grey * 8 - 1000).astype(np.int32),
    "floats to 255": lambda grey: grey.astype(np.float32),
    "faint floats": lambda grey: (grey * 1e-6).astype(np.float32),
}


def as_files(root, images, suffix="tif"):
    return save_all(root, {f"{'ab'[n % 2]}/{n}.{suffix}": Image.fromarray(each) for n, each in enumerate(images)})


def shown(target):
    """The target's summary, and its images' greys as a model gets them."""
    opened = Target(target, TargetSettings())
    files = {entry.path.split("/")[-1]: image.data for entry, image in opened.read(opened.listing.entries)}
    summary = opened.summary(0)
    return summary, np.array([decode(files[name], summary.rendering).convert("L") for name in sorted(files)], float)


def assert_like_eight_bits(images, originals=GREYS):
    # One line must fit all of them, since a range for each image would lose how they differ.
    slope, offset = np.polyfit(np.ravel(originals), images.ravel(), 1)
    assert slope > 0.6 and np.abs(images - slope * np.array(originals) - offset).max() < 2


@pytest.mark.parametrize("form", ["files", "arrays"])
@pytest.mark.parametrize("measure", MEASURES)
def test_measurements_look_as_they_would_in_eight_bits(tmp_path, measure, form):
    images = list(map(MEASURES[measure], GREYS))
    summary, seen = shown(as_files(tmp_path / "data", images) if form == "files" else (images, [0, 1] * 4))
    assert_like_eight_bits(seen)
    assert "{:g} is black and {:g} is white".format(*summary.pixel_range) in summary.notes[-1] and not summary.warnings


@pytest.mark.parametrize("marker", [0, -9999, 65535, np.nan, np.inf])
def test_values_that_mark_missing_data_do_not_stretch_the_range(tmp_path, marker):
    images = [(7400 + grey).astype(np.float32) for grey in GREYS]
    for image in images:
        image[:10] = marker
    assert_like_eight_bits(shown(as_files(tmp_path / "data", images))[1][:, 10:], [grey[10:] for grey in GREYS])


def test_hot_pixels_and_a_blurred_border_do_not_stretch_the_range(tmp_path):
    generator, images = np.random.default_rng(0), [(7400 + grey).astype(np.uint16) for grey in GREYS]
    for image in images:
        image[20::9, ::11] = generator.integers(20_000, 65_000, image[20::9, ::11].shape)
        image[:8], image[8] = 0, generator.integers(7400, size=96)
    black, white = shown(as_files(tmp_path / "data", images))[0].pixel_range
    assert 7200 <= black <= 7420 and 7630 <= white <= 7900


@pytest.mark.parametrize(("top", "is_visible"), [(2, False), (18, True)], ids=["above a banner", "inside it"])
def test_a_small_white_part_counts_where_it_meets_the_background(tmp_path, top, is_visible):
    images = np.zeros((4, 32, 32, 4), np.uint8)
    for number, image in enumerate(images):
        image[16:], image[top : top + 10, 4 : 16 + number] = (200, 0, 0, 255), 255
    assert (kiteray.inspect(as_files(tmp_path / "data", images, "png")).background == "white") == is_visible


def test_images_that_fill_their_types_range_are_left_alone(tmp_path):
    summary, seen = shown(as_files(tmp_path / "data", [(grey * 200).astype(np.uint16) for grey in GREYS]))
    assert summary.pixel_range is None and np.abs(seen - np.array(GREYS) * 200 / 257).max() < 1


def test_a_given_range_is_used_and_a_poor_one_is_warned_of(tmp_path):
    as_files(tmp_path / "data", map(MEASURES["thermal counts"], GREYS))
    fitting, poor = (kiteray.inspect(tmp_path / "data", pixel_range=each) for each in [(7300, 7800), (0, 65535)])
    assert (fitting.pixel_range, fitting.notes, fitting.warnings) == ((7300, 7800), [], [])
    assert "nearly flat" in poor.warnings[0]


@pytest.mark.parametrize(
    ("inks", "background"), [([0], "white"), ([255], "black"), ([0, 255], "grey"), ([0, 128, 255], "green")]
)
def test_every_transparent_shape_stays_visible(tmp_path, inks, background):
    images = np.zeros((6, 32, 32, 4), np.uint8)
    for number, image in enumerate(images):
        image[..., :3], image[8 : 20 + number, 8:20, 3] = inks[number % len(inks)], 255
    summary = kiteray.inspect(as_files(tmp_path / "data", images, "png"))
    assert summary.background == background and bool(summary.notes and "laid on" in summary.notes[-1]) == (inks != [0])
    for file in (tmp_path / "data").glob("*/*"):
        picture = decode(file.read_bytes(), summary.rendering)
        assert np.abs(np.subtract(picture.getpixel((10, 10)), picture.getpixel((0, 0)))).max() > 100
    assert kiteray.inspect(tmp_path / "data", background="white").background == "white"
