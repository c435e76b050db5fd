"""Decoding a file's bytes to the upright 8-bit RGB image that a person would see."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin

from kiteray.data.images.pixel_limit import pillow_limit_raised
from kiteray.data.limits import MAX_PIXELS
from kiteray.data.listing import Unreadable
from kiteray.errors import one_line
from kiteray.settings import BACKGROUNDS, PLAIN, Rendering

SUFFIXES = frozenset(
    "jpg jpeg jpe jfif png tif tiff webp avif bmp gif ppm pgm pbm pnm jp2 j2k heic heif".split()  # noqa: SIM905
)
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP", "GIF", "PPM", "JPEG2000", "HEIF")
HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")  # how a file goes on from its fifth byte
UNREAD_FORMATS = {
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "DICOM"),
    **dict.fromkeys((".nii", ".nii.gz"), "NIfTI"),
    **dict.fromkeys((".svs", ".ndpi", ".mrxs"), "whole-slide"),
    **dict.fromkeys((".cr2", ".cr3", ".nef", ".arw", ".dng"), "camera raw"),
    **dict.fromkeys((".tfrec", ".tfrecord", ".tfrecords"), "TFRecord"),
    **dict.fromkeys((".h5", ".hdf5"), "HDF5"),
    **dict.fromkeys((".fits", ".fit"), "FITS"),
}
_UNREAD_SUFFIXES = tuple(UNREAD_FORMATS)

_OWN_OPENERS: dict[str, Any] = {}  # registering them would change what the caller's `Image.open` reads
with suppress(ImportError):
    from pillow_heif import HeifImageFile

    _OWN_OPENERS["HEIF"] = HeifImageFile, lambda header: header.startswith(HEIC_BRANDS, 4)


class StoredImage:
    """The upright pixels of an image file, at the depth that it stores them.

    Given `least_side`, a JPEG is decoded at the smallest scale that keeps both sides at least that long.
    """

    def __init__(self, data: bytes, least_side: int | None = None) -> None:
        self._data, self.image = data, open_image(data)
        self.stored_size = self.image.size
        if least_side:
            self.image.draft(None, (least_side, least_side))
        mode = self.image.mode
        self._is_deep_colour = mode in ("RGB", "RGBA") and any(";16" in str(tile.args) for tile in self.image.tile)
        self.white = 1.0 if mode == "F" else 65535.0 if self._is_deep_colour or mode.startswith("I") else None
        """For an image of over 8 bits a channel, the value of white by convention."""
        load_upright(self.image)

    @cached_property
    def values(self) -> np.ndarray:
        """The greys or the colours of an image of over 8 bits."""
        if not self._is_deep_colour:
            return np.asarray(self.image)
        return (np.asarray(self.image).astype(np.uint16) * 256 + _low_bytes(self._data))[..., :3]

    def render(self, rendering: Rendering) -> Image.Image:
        """Make the 8-bit RGB image."""
        image: Image.Image = self.image
        if self._is_deep_colour and rendering.pixel_range:
            scaled = np.array(image)
            scaled[..., :3] = to_bytes_range(self.values, rendering.pixel_range)
            image = Image.fromarray(scaled)
        elif self.white and not self._is_deep_colour:
            image = Image.fromarray(to_bytes_range(self.values, rendering.pixel_range or (0, self.white)))
        if image.has_transparency_data:
            background = Image.new("RGBA", image.size, BACKGROUNDS[rendering.background])
            image = Image.alpha_composite(background, image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")


def has_image_suffix(name: str) -> bool:
    return "." in name and name.rpartition(".")[2].lower() in SUFFIXES


def unread_format(name: str) -> str | None:
    """The format of a file that, by its extension, holds images which kiteray does not read."""
    if not (lower := name.lower()).endswith(_UNREAD_SUFFIXES):
        return None
    return next(kind for suffix, kind in UNREAD_FORMATS.items() if lower.endswith(suffix))


def tiff_bands(data: bytes) -> int | None:
    """The number of bands in a TIFF, which Pillow may be unable to open. None for any other file."""
    if data[:4] not in TiffImagePlugin.PREFIXES:
        return None
    with suppress(Exception):  # a damaged header raises nearly anything
        tags, file = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if data[2] == 43 else 8]), io.BytesIO(data)
        file.seek(tags.next)
        tags.load(file)
        return int(tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1))
    return None


def decode(data: bytes, rendering: Rendering = PLAIN, least_side: int | None = None) -> Image.Image:
    """Decode an image file to 8-bit RGB, or raise `Unreadable`. `least_side` is as for `StoredImage`."""
    with as_unreadable():
        return StoredImage(data, least_side).render(rendering)


@contextmanager
def as_unreadable() -> Iterator[None]:
    """Turn whatever decoding raises into `Unreadable`."""
    try:
        yield
    except Unreadable:
        raise
    except Image.DecompressionBombError as error:
        raise Unreadable(f"more than the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # damaged files raise nearly anything, from SyntaxError to struct.error
        raise Unreadable(f"damaged or truncated image ({one_line(error)})") from error


def to_bytes_range(values: np.ndarray, pixel_range: tuple[float, float]) -> np.ndarray:
    """Scale pixel values from `pixel_range` to 0..255."""
    black, white = pixel_range
    scaled = (np.nan_to_num(values.astype(np.float32), nan=black).clip(black, white) - black) / (white - black)
    return np.rint(scaled * 255).astype(np.uint8)


def open_image(data: bytes) -> ImageFile.ImageFile:
    """Read a header under kiteray's pixel limit. `Image.open` would apply Pillow's, which refuses 200 megapixels."""
    if (tiff_bands(data) or 0) > TiffImagePlugin.MAX_SAMPLESPERPIXEL:  # Pillow would log an error for each file
        raise Unreadable(_why_unidentified(data))
    Image.init()
    openers = Image.OPEN | _OWN_OPENERS
    for name in filter(openers.__contains__, FORMATS):
        opener, accepts = openers[name]
        with suppress(SyntaxError, IndexError, TypeError, struct.error):  # how a plugin says "not my format"
            if accepts and accepts(data[:16]) is not True:
                continue
            with pillow_limit_raised():  # most plugins check Pillow's limit themselves
                file = opener(io.BytesIO(data), "")
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError(f"{file.width} × {file.height} pixels")
            return file
    raise Unreadable(_why_unidentified(data))


def load_upright(file: ImageFile.ImageFile) -> None:
    """Decode the pixels of a file from `open_image`, and turn them as its EXIF says."""
    with pillow_limit_raised():  # some plugins check again as they decode
        file.load()
    with suppress(Exception):  # damaged EXIF leaves the pixels as they are
        ImageOps.exif_transpose(file, in_place=True)


def _low_bytes(data: bytes) -> np.ndarray:
    """The low bytes of 16-bit colour. Pillow keeps only the high ones, so the other byte order is read."""

    def swapped(rawmode: str) -> str:
        return rawmode[:-1] + ("L" if rawmode.endswith("B") else "B")

    file = open_image(data)
    file.tile = [
        tile._replace(args=swapped(args) if isinstance(args, str) else (swapped(args[0]), *args[1:]))
        for tile in file.tile
        if (args := tile.args)
    ]
    load_upright(file)
    return np.asarray(file)


def _why_unidentified(data: bytes) -> str:
    if not data:
        return "empty file"
    if data.startswith(HEIC_BRANDS, 4) and "HEIF" not in _OWN_OPENERS:
        return "HEIC image: install kiteray's `heic` extra (pillow-heif) to read it"
    if data.startswith(b"DICM", 128):
        return "a DICOM file, which is not read: convert it to PNG"
    if (bands := tiff_bands(data) or 0) > 1:
        return f"a TIFF with {bands} bands in a form that is not read: save three of them as 8-bit or 16-bit RGB"
    if data.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the image: run `git lfs pull`"
    return "not an image in a format that can be read"
