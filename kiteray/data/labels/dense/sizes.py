"""The sizes of pictures, as annotations declare them or as their headers do."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from PIL import ExifTags

from kiteray.data.images.decode import open_image
from kiteray.data.limits import MAX_PIXELS
from kiteray.data.sources.folders import Tree
from kiteray.global_state import ignoring_warnings
from kiteray.tasks.dense_labels import DenseLabel, Size

TURNED, SIDEWAYS = range(2, 9), (5, 6, 7, 8)  # of EXIF's orientations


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
    return _read_header(data)[1] in SIDEWAYS


def may_ignore_exif(label: DenseLabel, data: bytes) -> bool:
    """Whether EXIF turns or mirrors a picture, and its label would fit the stored pixels too."""
    size, orientation = _read_header(data)
    if not (size and label.names and orientation in TURNED):
        return False
    return orientation not in SIDEWAYS or not label.misfit(size[::-1])


def exif_notes(paths: Collection[str]) -> list[str]:
    """A note on the pictures whose labels `may_ignore_exif`, if there are any."""
    note = (
        f"Labelled pictures that are turned by their EXIF orientation: {len(paths):,} of those read, such as "
        f"{min(paths, default='')}. Their labels were read as drawn on the upright pictures, which their files cannot "
        "confirm. If they were drawn on the stored pixels, remove the pictures' orientation tags."
    )
    return [note] if paths else []


def _read_header(data: bytes) -> tuple[Size | None, int | None]:
    """A picture's upright size, and its EXIF orientation."""
    size = None
    with suppress(Exception), ignoring_warnings("PIL"):  # a damaged header raises nearly anything
        size = (file := open_image(data)).size
        # Asking a PNG for its EXIF would decode it, and Pillow gives a TIFF's size upright already.
        if "exif" in file.info:
            orientation = file.getexif().get(ExifTags.Base.Orientation)
            return (size[1], size[0]) if orientation in SIDEWAYS else size, orientation
    return size, None


def picture_sizes(tree: Tree, paths: Sequence[str]) -> dict[str, Size | None]:
    files = tree.read(list(dict.fromkeys(paths)))
    return {path: upright_size(data) if isinstance(data, bytes) else None for path, data in files}
