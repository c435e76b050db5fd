"""Decoding mask files to runs of their stored values, before it is known what those stand for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kiteray.batches import batched
from kiteray.data.images.decode import load_upright, open_image
from kiteray.data.labels.dense.picture_listing import Remarks
from kiteray.data.listing import Unreadable
from kiteray.data.sources.folders import Tree
from kiteray.errors import one_line
from kiteray.global_state import ignoring_warnings
from kiteray.tasks.dense_labels import Size, pack_runs
from kiteray.threads import image_threads

GREY = 0x010101  # times a grey level, its colour
MOST_VALUES = 1024
BATCH = 32


class MaskFile(NamedTuple):
    """A mask's distinct values, with how many pixels have each."""

    size: Size
    runs: bytes
    """As `PixelMask` holds them."""
    numbers: np.ndarray | None
    """The values as grey levels or as a palette's indices; None for true colours."""
    colours: np.ndarray
    """The values as 0xRRGGBB."""
    pixels: np.ndarray
    inner: np.ndarray
    """Those of the `pixels` that equal their right and lower neighbours, as few on a soft edge do."""


def read_masks(tree: Tree, paths: Mapping[str, Sequence[str]], remarks: Remarks) -> dict[str, MaskFile]:
    """Give each picture its mask, and record the unreadable. Several files, such as one for each object, are joined."""
    picture_of = {path: picture for picture, own in paths.items() for path in own}

    def complete() -> Iterator[tuple[str, list[bytes | Unreadable]]]:
        waiting: dict[str, list[bytes | Unreadable]] = {}
        for path, data in tree.read(list(picture_of)):
            waiting.setdefault(picture := picture_of[path], []).append(data)
            if len(waiting[picture]) == len(paths[picture]):
                yield picture, waiting.pop(picture)

    read = {}
    with image_threads() as pool:
        for batch in batched(complete(), BATCH):
            with ignoring_warnings("PIL"):
                masks = list(pool.map(_read, (files for _, files in batch)))
            for (picture, _), mask in zip(batch, masks, strict=True):
                if isinstance(mask, Unreadable):
                    remarks.skip(paths[picture][0], str(mask), picture)
                else:
                    read[picture] = mask
    return read


def channels(colours: np.ndarray) -> np.ndarray:
    return (colours[..., None] >> [16, 8, 0]) & 255


def _read(files: Sequence[bytes | Unreadable]) -> MaskFile | Unreadable:
    try:
        values, palette = _stored_values(files[0])
        for other, _ in map(_stored_values, files[1:]):
            if other.shape != values.shape:
                return Unreadable("the masks of its picture differ in size")
            values = np.maximum(values, other)
        return as_runs(values, palette)
    except Unreadable as error:
        return error
    except Exception as error:  # damaged files raise nearly anything
        return Unreadable(f"damaged or truncated mask ({one_line(error)})")


def _stored_values(data: bytes | Unreadable) -> tuple[np.ndarray, np.ndarray | None]:
    """Height × width numbers with their palette if they have one, or height × width × 3 colours."""
    if isinstance(data, Unreadable):
        raise data
    image = open_image(data)
    load_upright(image)
    if image.mode == "P":
        palette = np.resize(np.array(image.getpalette() or [0], np.int64), (256, 3))
        return np.asarray(image), palette @ [1 << 16, 1 << 8, 1]
    if image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        return np.rint(values * (255 if values.max() <= 1 else 1)).astype(np.int32), None
    if image.mode.startswith(("I", "L", "1")) and image.mode not in ("LA", "LAB"):
        return np.asarray(image.convert("L") if image.mode == "1" else image), None
    pixels = np.asarray(image.convert("RGBA"))
    colours, alpha = pixels[..., :3], pixels[..., 3]
    if alpha.min() < 255:
        if (colours == colours[0, 0]).all():  # the shape is in the transparency alone
            return alpha, None
        colours = colours * (alpha[..., None] > 0)
    is_grey = (colours[..., 0] == colours[..., 1]).all() and (colours[..., 0] == colours[..., 2]).all()
    return colours[..., 0] if is_grey else colours, None


def as_runs(stored: np.ndarray, palette: np.ndarray | None) -> MaskFile:
    values = stored
    if stored.ndim == 3:
        red, green, blue = stored.astype(np.int32).transpose(2, 0, 1)
        values = red << 16 | green << 8 | blue
    flat = values.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    distinct, positions = np.unique(flat[starts].astype(np.int64), return_inverse=True)
    if len(distinct) > MOST_VALUES and stored.ndim == 3:  # the noise of JPEG; these levels keep 64, 128 and 192
        return as_runs(((stored.astype(np.int16) + 16) // 32 * 32).clip(0, 255), None)
    lengths = np.diff(starts, append=len(flat))
    is_inner = np.zeros(values.shape, bool)
    is_inner[:-1, :-1] = (values[:-1, :-1] == values[1:, :-1]) & (values[:-1, :-1] == values[:-1, 1:])
    inner = np.add.reduceat(is_inner.ravel(), starts, dtype=np.int32)
    colours = distinct if stored.ndim == 3 else distinct * GREY if palette is None else palette[distinct.clip(0, 255)]
    return MaskFile(
        (values.shape[1], values.shape[0]),
        pack_runs(positions, lengths),
        None if stored.ndim == 3 else distinct,
        colours,
        np.bincount(positions, lengths),
        np.bincount(positions, inner),
    )
