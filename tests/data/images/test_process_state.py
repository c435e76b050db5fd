"""Reading and scoring images leaves the caller's process as it was."""

import io
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import kiteray
from kiteray.data.images.decode import StoredImage, decode
from kiteray.data.listing import Unreadable
from kiteray.global_state import ignoring_warnings
from kiteray.scores.embedding import svm_accuracy
from samples import clustered, encoded, shape_image

FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP", "GIF", "PPM", "JPEG2000"]


def test_importing_and_calling_change_no_global_setting(shapes):
    code = """
import csv, random, sys
from PIL import Image

def state():
    return Image.MAX_IMAGE_PIXELS, set(Image.OPEN), csv.field_size_limit(), random.getstate(), sys.stdout

Image.init()
before = state()
import kiteray
kiteray.inspect(sys.argv[1])
print(state() == before)
"""
    assert subprocess.check_output([sys.executable, "-c", code, shapes], text=True) == "True\n"


@pytest.mark.filterwarnings("error")
def test_a_photo_of_200_megapixels_decodes():
    photo = encoded(Image.new("L", (16_320, 12_240), 90), "JPEG")
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(photo))
    decoded = StoredImage(photo, least_side=512)
    assert (decoded.stored_size, decoded.image.getpixel((0, 0))) == ((16_320, 12_240), 90)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [100, None])
def test_threads_decode_past_the_callers_limit_and_leave_it(monkeypatch, limit):
    image = shape_image("circle", 0)
    files = [*(encoded(image, format) for format in FORMATS), encoded(image, "TIFF", compression="tiff_lzw")]
    files += [
        encoded(image, format, save_all=True, append_images=[image.rotate(9)]) for format in ("MPO", "GIF", "TIFF")
    ]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    with ThreadPoolExecutor(8) as pool:
        sizes = {decoded.size for decoded in pool.map(decode, files * 20)}
    assert (sizes, Image.MAX_IMAGE_PIXELS) == ({image.size}, limit)


@pytest.mark.parametrize("format", FORMATS)
def test_kiterays_own_limit_holds_whatever_the_callers_is(monkeypatch, format):
    data = encoded(shape_image("circle", 0), format)
    monkeypatch.setattr("kiteray.data.images.decode.MAX_PIXELS", 1000)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    with pytest.raises(Unreadable, match="limit of 1,000 pixels"):
        decode(data)


def test_overlapping_threads_leave_no_warning_filter():
    before, second_is_inside, first_has_left = list(warnings.filters), threading.Event(), threading.Event()

    def second():
        with ignoring_warnings("sklearn"):
            second_is_inside.set()
            first_has_left.wait(10)

    with ThreadPoolExecutor(1) as pool:
        with ignoring_warnings("PIL"):
            pool.submit(second)
            second_is_inside.wait(0.2)
        first_has_left.set()
    assert warnings.filters == before


def test_only_the_named_library_is_silenced(recwarn):
    damaged_exif = b"Exif\0\0MM\0*\0\0\0\x08\xff\xff\x01\x12"
    images = [encoded(shape_image("circle", number), "JPEG", exif=damaged_exif) for number in range(4)]
    assert kiteray.inspect((images, [0, 0, 1, 1])).images == 4
    arrays = clustered(120, classes=60)
    assert 0 <= kiteray.score("logistic", **arrays) <= 1
    with ignoring_warnings("PIL"):
        warnings.warn("the caller's own", stacklevel=1)
    assert [str(warning.message) for warning in recwarn] == ["the caller's own"]


def test_scores_leave_numpys_global_generator_alone():
    arrays = clustered()
    np.random.seed(0)
    for name in ("logistic", "probe", "kite"):
        kiteray.score(name, **arrays)
    kiteray.discriminativity(arrays["features"], arrays["labels"], "shuffle")
    svm_accuracy(arrays["features"], arrays["labels"], arrays["features"], arrays["labels"])
    assert np.random.random() == np.random.RandomState(0).random()
