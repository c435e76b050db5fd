"""The sizes of pictures, as annotations declare them or as their headers do."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from PIL import ExifTags

from kiteray.data.decode import open_image
from kiteray.data.folders import Tree
from kiteray.data.limits import MAX_PIXELS
from kiteray.global_state import ignoring_warnings
from kiteray.tasks.dense_labels import Size

SIDEWAYS = (5, 6, 7, 8)  # of EXIF's orientations


def declared_size(width: Any, height: Any) -> Size | None:
    """The size that an annotation gives, unless it is missing or zero, as some tools leave it."""
    with suppress(TypeError, ValueError, OverflowError):
        size = int(float(width)), int(float(height))
        return size if min(size) > 0 and size[0] * size[1] <= MAX_PIXELS else None
    return None


def upright_size(data: bytes) -> Size | None:
    """The size that a picture has once it is decoded, or None if its header cannot be read."""
    return _read_header(data)[0]


def is_sideways(data: bytes) -> bool:
    """Whether a picture's EXIF data swaps its width and its height."""
    return _read_header(data)[1]


def _read_header(data: bytes) -> tuple[Size | None, bool]:
    size = None
    with suppress(Exception), ignoring_warnings("PIL"):  # a damaged header raises nearly anything
        size = (file := open_image(data)).size
        # Asking a PNG for its EXIF would decode it, and Pillow gives a TIFF's size upright already.
        if "exif" in file.info and file.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS:
            return (size[1], size[0]), True
    return size, False


def picture_sizes(tree: Tree, paths: Sequence[str]) -> dict[str, Size | None]:
    files = tree.read(list(dict.fromkeys(paths)))
    return {path: upright_size(data) if isinstance(data, bytes) else None for path, data in files}
