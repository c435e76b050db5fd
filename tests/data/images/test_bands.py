"""Bands, pages and formats that are not used are said, also when the images' statistics are cached."""

import struct

import pytest
from PIL import Image

import kiteray
from downloads import encoded, files, kind, photo, write
from kiteray.data.sampling import draw_samples
from kiteray.pipeline.opening import open_target
from kiteray.settings import TargetSettings


def with_alpha(number, format, alpha=None):
    image = photo(number)
    image.putalpha(alpha or photo(number + 99).getchannel("G"))
    return encoded(image, format)


def stack(number):
    first, *rest = photo(number).split()
    return encoded(first, "TIFF", save_all=True, append_images=rest)


def many_bands(count):
    def make(number):
        three = struct.pack("<HHIH", 277, 3, 1, 3)
        return encoded(photo(number), "TIFF").replace(three, three[:-2] + struct.pack("<H", count))

    return make


def folder(root, make):
    return write(root, {f"{kind(n)}/{n}.tif": make(n) for n in range(12)})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda n: with_alpha(n, "TIFF"), "is taken for alpha"),
        (lambda n: with_alpha(n, "PNG"), "is taken for alpha"),
        (lambda n: encoded(photo(n).convert("RGBX"), "TIFF"), "has 4, and only the first 3"),
        (stack, "has 3 pages"),
    ],
)
def test_what_is_dropped_is_said_on_every_run(tmp_path, home, make, words):
    for _ in range(2):
        target = open_target(folder(tmp_path / "data", make), TargetSettings())
        draw_samples(target, None, [0])
        [warning] = target.summary(12).warnings
        assert words in warning and ".tif" in warning


@pytest.mark.parametrize(
    "make",
    [
        lambda n: with_alpha(n, "PNG", Image.new("L", (16, 16), 255)),
        lambda n: encoded(photo(n), "TIFF"),
        lambda n: encoded(photo(n).convert("CMYK"), "TIFF"),
    ],
)
def test_ordinary_files_bring_no_warning(tmp_path, make):
    assert kiteray.inspect(folder(tmp_path, make)).warnings == []


@pytest.mark.parametrize("count", [5, 13])
def test_tiffs_with_many_bands_are_named(tmp_path, count, caplog):
    with pytest.raises(kiteray.InputError, match=rf"elk/11\.tif.*a TIFF with {count} bands"):
        kiteray.inspect(folder(tmp_path, many_bands(count)))
    assert not caplog.records


@pytest.mark.parametrize("suffix", [".dcm", ""])
def test_dicom_is_named(tmp_path, suffix):
    with pytest.raises(kiteray.InputError, match="DICOM"):
        kiteray.inspect(write(tmp_path, files("{kind}/{n}" + suffix, content=bytes(128) + b"DICM")))
