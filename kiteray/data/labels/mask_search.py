"""Telling segmentation masks from the pictures that they belong to. Names suggest them, and pixels confirm it."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from statistics import median_low
from typing import NamedTuple

import numpy as np
from PIL import Image

from kiteray.data.images.decode import decode
from kiteray.data.listing import Unreadable
from kiteray.data.sources.folder_names import is_storage, storage_among
from kiteray.data.sources.folders import Tree, spread, stem_of
from kiteray.data.sources.pairing import LOOSELY, pair
from kiteray.global_state import ignoring_warnings

MASK_FOLDER = re.compile(
    r"mask|annot|ground.?truth|trimap|matte|segment|semantic|instance|manual|labeledapproved|labels?(?![a-z])|(?<![a-z])(gt|(segs?|anns?|semseg)(?![a-z]))"
)
RESULT_FOLDER = re.compile(r"target|output|outline|contour|region|binary|truth|(?<![a-z])(rois?|maps?|y)(?![a-z])")
MASK_WORDS = ("mask", "seg", "gt", "label", "annot", "trimap")
MASK_NAME = re.compile(r"[\W_]*(?<![a-z])(masks?|seg|segmentation|gt|gtfine|labels?|annot|annotation|trimap)(?![a-z])")
SHOWN = 5
MOST_KINDS = 50
SIDE = 32
LEAST_DECODED = 128
LEAST_IN_FEW_COLOURS = 0.55


class Look(IntEnum):
    """How much an image looks like a mask."""

    PICTURE = 0
    SOFT_MASK = 1
    """Mostly a few colours, as after blurring or JPEG. So is a product on white, so it takes a comparison."""
    MASK = 2


class Masks(NamedTuple):
    """The masks that are told from the pictures in one way."""

    sign: str
    """`folder` or `name` where that has a word such as mask, and `stem` where only a stem is shared."""
    paths: list[str]


def find_masks(tree: Tree) -> list[Masks]:
    """Find a tree's masks. No file is opened unless names suggest some."""
    suspects = _suspects(tree)
    looks = _looks(tree, [masks.paths for masks in suspects])
    found = [masks for masks, look in zip(suspects, looks, strict=True) if look]
    taken = {path for masks in found for path in masks.paths}
    pictures = [path for path in tree.images if path not in taken] if found else []
    if not pictures:
        return []
    [of_pictures] = _looks(tree, [pictures])
    # Drawings and scans may look like masks too, and then only names can tell.
    belongs = _named_exactly if of_pictures == Look.MASK else _paired
    found = [masks for masks, look in zip(suspects, looks, strict=True) if look == Look.MASK or look > of_pictures]
    return [masks for masks in found if not _is_class(masks, pictures) and belongs(masks, pictures)]


def find_unnamed_masks(tree: Tree, by_class: Mapping[str, list[str]]) -> Masks | None:
    """The masks, if one of two classes holds those of the other. No file is opened unless their stems pair them."""
    first, second = groups = list(by_class.values())
    # JPEG would spoil a mask's values.
    lossless = [not any(path.lower().endswith((".jpg", ".jpeg")) for path in paths) for paths in groups]
    if len(first) != len(second) or not any(lossless) or sorted(map(stem_of, first)) != sorted(map(stem_of, second)):
        return None
    # Classes that each count their files from the start share their stems by chance, so it takes a second sign.
    is_named = any(RESULT_FOLDER.search(name.lower()) for name in by_class)
    if all(lossless) and _are_counted(first) and not is_named:
        return None
    looks = _looks(tree, groups)
    least = Look.SOFT_MASK if is_named else Look.MASK  # pictures by night are mostly one colour too
    if looks[0] == looks[1] or max(looks) < least or not lossless[position := looks.index(max(looks))]:
        return None
    return Masks("stem", groups[position])


def find_any_masks(tree: Tree) -> list[Masks]:
    """Find masks that no word marks: files that are named alike, look like masks, and pair with the other images."""
    kinds: dict[str, list[str]] = {}
    for path in tree.images:
        kinds.setdefault(re.sub(r"[0-9a-f-]{8,}|\d+", "", path), []).append(path)
    groups = sorted(kinds.values(), key=len, reverse=True)[:MOST_KINDS]
    looks = _looks(tree, groups)
    found = [Masks("stem", own) for own, look in zip(groups, looks, strict=True) if look and look == max(looks)]
    taken = {path for masks in found for path in masks.paths}
    pictures = [path for path in tree.images if path not in taken]
    return found if taken and 2 * len(set(pair(taken, pictures, LOOSELY).values())) > len(pictures) else []


def _are_counted(paths: Sequence[str]) -> bool:
    """Whether the numbers in the files' names are no higher than a count of the files would reach."""
    numbers = ("".join(re.findall(r"\d+", stem_of(path))) for path in paths)
    return all(number and int(number) <= len(paths) for number in numbers)


def _suspects(tree: Tree) -> list[Masks]:
    kinds: dict[tuple[str, str], list[str]] = {}
    for folder, paths in tree.images_by_folder.items():
        names = "\n".join([*paths, ""]).lower().replace(f"{folder.lower()}/", "")
        marked = [name for name in folder.split("/") if MASK_FOLDER.search(name.lower())]
        own: dict[tuple[str, str], list[str]] = {}
        if any(word in names for word in MASK_WORDS):
            for path in paths:
                if word := MASK_NAME.search(stem_of(path).lower()):
                    own.setdefault(("name", word[1]), []).append(path)
        if not own and 0 < names.count(".png\n") < len(paths):
            stems = {stem_of(path) for path in paths if not path.lower().endswith(".png")}
            twins = [path for path in paths if path.lower().endswith(".png") and stem_of(path) in stems]
            if 2 * len(twins) >= len(stems):
                own["stem", ""] = twins
        if marked and sum(map(len, own.values())) in (0, len(paths)):
            own = {("folder", marked[-1]): paths}
        for kind, members in own.items():
            kinds.setdefault(kind, []).extend(members)
    return [Masks(sign, paths) for (sign, _), paths in kinds.items()][:MOST_KINDS]


def _looks(tree: Tree, groups: Sequence[Sequence[str]]) -> list[Look]:
    """How most of a few files of each group look."""
    shown = [spread(paths, SHOWN) for paths in groups]
    looks = {path: _look(data) for path, data in tree.contents(path for own in shown for path in own).items()}
    return [median_low(looks.get(path, Look.PICTURE) for path in own) for own in shown]


def _look(data: bytes) -> Look:
    try:
        with ignoring_warnings("PIL"):
            image = decode(data, least_side=LEAST_DECODED)
    except Unreadable:
        return Look.PICTURE
    pixels = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.NEAREST)).astype(int)
    colours = pixels @ [1, 1 << 8, 1 << 16]
    is_even = len(np.unique(colours)) <= 40 and np.mean(colours[:, 1:] == colours[:, :-1]) > 0.6
    is_black_and_white = np.ptp(pixels, axis=2).max() < 8 and np.mean((pixels < 24) | (pixels > 231)) > 0.9
    if is_even or is_black_and_white or (not data.startswith(b"\xff\xd8") and _has_sharp_regions(image)):
        return Look.MASK
    return Look.SOFT_MASK if _share_of_few_colours(pixels.reshape(-1, 3)) > LEAST_IN_FEW_COLOURS else Look.PICTURE


def _share_of_few_colours(pixels: np.ndarray) -> float:
    """The share of pixels that have nearly one of the commonest colours, of those that are far apart."""
    left, near = pixels, 0
    for _ in range(8):
        if len(left):
            distances = np.abs(left - left[np.argmax(np.bincount(codes := left @ [1, 7, 61])[codes])]).max(axis=1)
            left, near = left[distances > 24], near + np.sum(distances <= 3)
    return float(near / len(pixels))


def _has_sharp_regions(image: Image.Image) -> bool:
    """Whether a few colours fill regions, which may be too small to show in a thumbnail."""
    if image.getcolors(64) is None:
        return False
    pixels = np.asarray(image)[:: max(1, image.height // SIDE)]
    return bool(np.mean((pixels[:, 1:] == pixels[:, :-1]).all(axis=2)) > 0.85)


def _is_class(masks: Masks, pictures: Sequence[str]) -> bool:
    """Whether the files are one folder beside two or more real classes, and too few to cover those."""
    folders = set(map(posixpath.dirname, masks.paths))
    if masks.sign != "folder" or len(folders) > 1:
        return False
    parent = posixpath.dirname(folders.pop())
    beside = [folder for folder in map(posixpath.dirname, pictures) if folder and posixpath.dirname(folder) == parent]
    names = set(map(posixpath.basename, beside))
    return len(names - storage_among(names)) > 1 and len(masks.paths) < 0.9 * len(beside)


def _paired(masks: Masks, pictures: Sequence[str]) -> bool:
    def key(path: str) -> object:
        stem = MASK_NAME.split(stem_of(path).lower())[0] or stem_of(path)
        return tuple(re.findall(r"\d+", stem.replace("leftimg8bit", ""))) or stem

    keys = set(map(key, pictures))
    return _all_stored(pictures) or 2 * sum(key(path) in keys for path in masks.paths) >= len(masks.paths)


def _named_exactly(masks: Masks, pictures: Sequence[str]) -> bool:
    if masks.sign != "name":
        return masks.sign == "folder" and _all_stored(pictures)
    stems = {(posixpath.dirname(path), stem_of(path).lower()) for path in pictures}
    own = ((posixpath.dirname(path), MASK_NAME.split(stem_of(path).lower())[0]) for path in masks.paths)
    return 2 * sum(stem in stems for stem in own) >= len(masks.paths)


def _all_stored(pictures: Sequence[str]) -> bool:
    return all(is_storage(posixpath.basename(folder)) for folder in set(map(posixpath.dirname, pictures)))
