"""Resizing and cropping, pixel for pixel as timm and torchvision do it."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from kiteray.data.images.decode import decode
from kiteray.data.images.preprocessing import Geometry
from kiteray.settings import PLAIN, Rendering

MOST_ELONGATION = 20
LEAST_DECODED_SIDE = 512
THUMBNAIL = Geometry(96, 96, "border", fill=(255, 255, 255))


def pixel_batch(
    files: Sequence[bytes], geometry: Geometry, rendering: Rendering = PLAIN, threads: int = 1
) -> np.ndarray:
    """Decode and fit images to n × size × size × 3 bytes, which do not depend on the batch."""
    return pixel_batches(files, [geometry], rendering, threads)[0]


def pixel_batches(
    files: Sequence[bytes], geometries: Sequence[Geometry], rendering: Rendering = PLAIN, threads: int = 1
) -> list[np.ndarray]:
    """A pixel batch for each geometry. Geometries of the usual sizes share one decoding."""
    sides = [max(LEAST_DECODED_SIDE, 2 * geometry.resize) for geometry in geometries]

    def pixels(data: bytes) -> list[np.ndarray]:
        images = {side: decode(data, rendering, side) for side in set(sides)}
        return [np.asarray(fit(images[side], geometry)) for side, geometry in zip(sides, geometries, strict=True)]

    with ThreadPoolExecutor(threads) as pool:
        return list(map(np.stack, zip(*pool.map(pixels, files), strict=True)))


def thumbnail(data: bytes, rendering: Rendering) -> bytes:
    """A small JPEG of an image's pixels, without the file's metadata."""
    file = io.BytesIO()
    Image.fromarray(pixel_batch([data], THUMBNAIL, rendering)[0]).save(file, "JPEG")
    return file.getvalue()


def fit(image: Image.Image, geometry: Geometry) -> Image.Image:
    """Resize and crop an image to a geometry."""
    side, size = geometry.resize, geometry.size
    if geometry.mode == "squash":
        width = height = side
    elif geometry.mode == "border":
        width, height = (max(1, round(length * side / max(image.size))) for length in image.size)
    else:
        if max(image.size) > MOST_ELONGATION * min(image.size):
            # Enlarging all of a thin strip could take gigabytes, and its ends are cropped anyway.
            kept = 3 * min(image.size)
            image = _centre(image, min(image.width, kept), min(image.height, kept), geometry)
        width, height = (int(side * length / min(image.size)) for length in image.size)
    resized = image.resize((width, height), Image.Resampling[geometry.interpolation.upper()])
    return _centre(resized, size, size, geometry)


def _centre(image: Image.Image, width: int, height: int, geometry: Geometry) -> Image.Image:
    def offset(margin: int) -> int:
        if margin < 0:
            return -margin // 2
        return -(margin // 2 if geometry.crop_rounds_down else round(margin / 2))

    canvas = Image.new("RGB", (width, height), geometry.fill)
    canvas.paste(image, (offset(image.width - width), offset(image.height - height)))
    return canvas
