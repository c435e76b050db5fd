import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from kiteray.data.images.decode import decode
from kiteray.data.images.preprocessing import Geometry
from kiteray.data.images.resizing import pixel_batch
from kiteray.data.listing import Unreadable
from kiteray.settings import Rendering
from samples import encoded, shape_image

ORANGE = Image.new("RGB", (16, 16), (200, 100, 50))


def colour(data, pixel_range=None):
    return decode(data, Rendering(pixel_range)).getpixel((0, 0))


def heic(image):
    file = io.BytesIO()
    pillow_heif.from_pillow(image).save(file)
    return file.getvalue()


def raw_png(width, height, depth, colour_type, rows, exif=None):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    start = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + (chunk(b"eXIf", exif) if exif else b"")
    return start + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP", "GIF", "PPM", "JPEG2000", "HEIF"])
def test_formats_are_told_by_content(format):
    data = heic(ORANGE) if format == "HEIF" else encoded(ORANGE, format)
    assert colour(data) == pytest.approx((200, 100, 50), abs=4)


@pytest.mark.parametrize(
    ("image", "format", "expected"),
    [
        (ORANGE.convert("CMYK"), "JPEG", (200, 100, 50)),
        (ORANGE.convert("CMYK"), "TIFF", (200, 100, 50)),
        (ORANGE.quantize(), "PNG", (200, 100, 50)),
        (Image.new("L", (4, 4), 90), "PNG", (90, 90, 90)),
        (Image.new("1", (4, 4), 1), "PNG", (255, 255, 255)),
    ],
)
def test_every_colour_mode_becomes_rgb(image, format, expected):
    assert colour(encoded(image, format)) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    ("value", "format", "pixel_range", "expected"),
    [
        (np.uint16(16384), "PNG", None, 64),
        (np.uint16(16384), "TIFF", None, 64),
        (np.float32(0.25), "TIFF", None, 64),
        (np.float32("nan"), "TIFF", None, 0),
        (np.uint16(1024), "PNG", (0, 4095), 64),
        (np.uint16(9000), "PNG", (0, 4095), 255),
        (np.int32(-500), "TIFF", (-1000, 1000), 64),
        (np.uint8(64), "PNG", (0, 4095), 64),
    ],
)
def test_deep_images_are_scaled_by_their_range_and_never_per_image(value, format, pixel_range, expected):
    assert colour(encoded(Image.fromarray(np.full((4, 4), value)), format), pixel_range) == (expected,) * 3


def test_twelve_bit_colour_keeps_its_low_bits():
    data = raw_png(1, 1, 16, 2, b"\0" + struct.pack(">3H", 4095, 1200, 100))
    assert colour(data) == (15, 4, 0)
    assert colour(data, (0, 4095)) == (255, 75, 6)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "JPEG"])
def test_exif_rotation_is_applied_once(format):
    upright = shape_image("stripe", 0)
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(
        upright.transpose(Image.Transpose.ROTATE_90), format, exif=exif, **{"quality": 100} if format != "TIFF" else {}
    )
    assert np.abs(np.asarray(decode(data).convert("L"), float) - upright.convert("L")).mean() < 2


def test_sixteen_bit_colour_is_rotated_with_its_low_bits():
    exif = Image.Exif()
    exif[0x0112] = 3
    data = raw_png(2, 1, 16, 2, b"\0" + struct.pack(">6H", 0, 0, 0, 4095, 1200, 100), exif.tobytes()[6:])
    assert colour(data, (0, 4095)) == (255, 75, 6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("exif", [b"Exif\0\0MM\0*\0\0\0\x08\xff\xff\x01\x12", b"Exif\0\0garbage"])
def test_damaged_exif_keeps_the_pixels(exif):
    assert colour(encoded(ORANGE, "JPEG", exif=exif)) == pytest.approx((200, 100, 50), abs=2)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_black_shape_on_a_clear_ground_does_not_vanish(mode):
    image = Image.new("RGBA", (4, 4), (0, 0, 0, 0))
    image.putpixel((1, 1), (0, 0, 0, 255))
    shown = decode(encoded(image.convert(mode)))
    assert (shown.getpixel((0, 0)), shown.getpixel((1, 1))) == ((255, 255, 255), (0, 0, 0))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty file"),
        (b"<html>", "not an image"),
        (encoded(shape_image("circle", 0), "JPEG")[:-300], "truncated"),
        (encoded(shape_image("circle", 0))[:-900], "truncated"),
        (raw_png(16_000, 16_000, 1, 0, b""), "limit of 250,000,000 pixels"),
        (raw_png(90_000, 90_000, 1, 0, b""), "limit of 250,000,000 pixels"),
    ],
    ids=range(6),
)
@pytest.mark.filterwarnings("ignore")
def test_unreadable_files_say_why(data, reason):
    with pytest.raises(Unreadable, match=reason):
        decode(data, least_side=8)


def test_heic_without_the_extra_names_it():
    code = (
        "import sys; sys.modules['pillow_heif'] = None;"
        "from kiteray.data.images.decode import decode; decode(sys.stdin.buffer.read())"
    )
    result = subprocess.run([sys.executable, "-c", code], input=heic(ORANGE), capture_output=True)
    assert b"`heic` extra" in result.stderr


def test_a_thin_strip_is_cropped_before_it_is_enlarged():
    strip = Image.new("RGB", (60_000, 1), "red")
    assert (pixel_batch([encoded(strip)], Geometry(224, 256)) == (255, 0, 0)).all()


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(48, 40), (41, 97), (300, 171)])
def test_pixels_equal_timms(mode, size):
    from timm.data import create_transform

    from kiteray.models.loaders.timm_models import preprocessing_of

    config = {"input_size": (3, 64, 64), "crop_pct": 0.9, "crop_mode": mode, "interpolation": "bicubic"}
    image = shape_image("circle", 1, size)
    expected = create_transform(**config, normalize=False)(image).permute(1, 2, 0).numpy()
    assert (pixel_batch([encoded(image)], preprocessing_of(config).geometry)[0] == expected).all()
