"""Telling segmentation masks from the pictures that they belong to. Names suggest them, and pixels confirm it."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from kiteray.data.decode import decode
from kiteray.data.folder_names import is_storage, storage_among
from kiteray.data.folders import Tree, spread, stem_of
from kiteray.data.listing import Unreadable
from kiteray.data.pairing import LOOSELY, pair
from kiteray.global_state import ignoring_warnings

MASK_FOLDER = re.compile(
    r"mask|annot|ground.?truth|trimap|matte|segment|manual|labels?(?![a-z])|(?<![a-z])(gt|(segs?|anns?|semseg)(?![a-z]))"
)
RESULT_FOLDER = re.compile(r"target|output|outline|contour|region|binary|truth|(?<![a-z])(rois?|maps?|y)(?![a-z])")
MASK_WORDS = ("mask", "seg", "gt", "label", "annot", "trimap")
MASK_NAME = re.compile(r"[\W_]*(?<![a-z])(masks?|seg|segmentation|gt|gtfine|labels?|annot|annotation|trimap)(?![a-z])")
SHOWN = 5
MOST_KINDS = 50
SIDE = 32


class Masks(NamedTuple):
    """The masks that are told from the pictures in one way."""

    sign: str
    """`folder` or `name` where that has a word such as mask, and `stem` where only a stem is shared."""
    paths: list[str]


def find_masks(tree: Tree) -> list[Masks]:
    """Find a tree's masks. No file is opened unless names suggest some."""
    suspects = _suspects(tree)
    found = [
        masks
        for masks, verdict in zip(suspects, _look_like_masks(tree, [m.paths for m in suspects]), strict=True)
        if verdict
    ]
    taken = {path for masks in found for path in masks.paths}
    pictures = [path for path in tree.images if path not in taken] if found else []
    if not pictures:
        return []
    [pictures_too] = _look_like_masks(tree, [pictures])  # drawings and scans may, and then only names can tell
    belongs = _named_exactly if pictures_too else _paired
    return [masks for masks in found if not _is_class(masks, pictures) and belongs(masks, pictures)]


def find_unnamed_masks(tree: Tree, by_class: Mapping[str, list[str]]) -> Masks | None:
    """The masks, if one of two classes holds those of the other. No file is opened unless their stems pair them."""
    first, second = groups = list(by_class.values())
    # JPEG would spoil a mask's values.
    lossless = [not any(path.lower().endswith((".jpg", ".jpeg")) for path in paths) for paths in groups]
    if len(first) != len(second) or not any(lossless) or sorted(map(stem_of, first)) != sorted(map(stem_of, second)):
        return None
    # Classes that each count their files from the start share their stems by chance, so it takes a second sign.
    if all(lossless) and _are_counted(first) and not any(RESULT_FOLDER.search(name.lower()) for name in by_class):
        return None
    flat = _look_like_masks(tree, groups)
    if sum(flat) != 1 or not lossless[position := flat.index(True)]:
        return None
    return Masks("stem", groups[position])


def find_any_masks(tree: Tree) -> list[Masks]:
    """Find masks that no word marks: files that are named alike, look like masks, and pair with the other images."""
    kinds: dict[str, list[str]] = {}
    for path in tree.images:
        kinds.setdefault(re.sub(r"[0-9a-f-]{8,}|\d+", "", path), []).append(path)
    groups = sorted(kinds.values(), key=len, reverse=True)[:MOST_KINDS]
    found = [Masks("stem", own) for own, is_flat in zip(groups, _look_like_masks(tree, groups), strict=True) if is_flat]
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


def _look_like_masks(tree: Tree, groups: Sequence[Sequence[str]]) -> list[bool]:
    shown = [spread(paths, SHOWN) for paths in groups]
    flat = {path: _is_flat(data) for path, data in tree.contents(path for own in shown for path in own).items()}
    return [2 * sum(flat.get(path, False) for path in own) > len(own) for own in shown]


def _is_flat(data: bytes) -> bool:
    """Whether an image is a few even regions or, as a mask with soft or compressed edges is, of pure colours."""
    try:
        with ignoring_warnings("PIL"):
            image = decode(data, least_side=SIDE).image
    except Unreadable:
        return False
    if not data.startswith(b"\xff\xd8") and _has_sharp_regions(image):
        return True
    pixels = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.NEAREST)).astype(int)
    colours = pixels @ [1, 1 << 8, 1 << 16]
    if len(np.unique(colours)) <= 40 and np.mean(colours[:, 1:] == colours[:, :-1]) > 0.6:
        return True
    is_pure = ((pixels < 24) | (pixels > 231)).all(axis=2)
    return bool(is_pure.mean() > (0.9 if np.ptp(pixels, axis=2).max() < 8 else 0.8))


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
