"""Listing a data set whose labels are mask images."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from kiteray.data.dense.class_names import find_class_names
from kiteray.data.dense.listing import Remarks, list_labelled
from kiteray.data.dense.mask_classes import MaskClasses
from kiteray.data.dense.mask_files import read_masks
from kiteray.data.folder_names import SPLIT_WORDS, words_in
from kiteray.data.folders import stem_of
from kiteray.data.listing import Listing, Unreadable
from kiteray.data.masks import Masks
from kiteray.data.pairing import LOOSELY, closeness, pair
from kiteray.data.survey import Survey
from kiteray.tasks import SEGMENTATION

# Where a picture has several kinds of mask, the words of their paths say which one holds its classes.
BETTER = re.compile(r"label|class|semantic|index|manual|truth")
WORSE = re.compile(
    r"instance|object|colou?r|rgb|vis|overlay|edge|bound|contour|panoptic|part|fov|coarse|(?<![a-z])nd\b"
)

Kind = tuple[str, ...]


def list_masks(survey: Survey, found: Sequence[Masks]) -> Listing:
    paths = [path for masks in found for path in masks.paths]
    remarks, whole = Remarks(), survey.whole
    survey = survey.without(paths)
    pictures = {mask: own for masks in found for mask, own in pair(masks.paths, survey.tree.images, LOOSELY).items()}
    chosen = _choose_kinds(pictures, remarks)
    folders = {posixpath.dirname(path) for own in chosen.values() for path in own}
    for path in paths:
        if path not in pictures and (posixpath.dirname(path) in folders or not folders):
            remarks.skip(path, "its picture is missing")
    read = {}
    for picture, mask in read_masks(whole, chosen):
        if isinstance(mask, Unreadable):
            remarks.skip(chosen[picture][0], str(mask), picture)
        else:
            read[picture] = mask
    remarks.require_some(read, f"{survey.source} has masks, but none that can be read and is named after a picture")
    files = {picture: chosen[picture][0] for picture in sorted(read)}
    example = next(iter(files.values()))
    classes = MaskClasses(read.values(), posixpath.join(survey.source, example), find_class_names(survey.tree))
    remarks.notes += classes.notes
    labels = {picture: classes.label(mask) for picture, mask in read.items()}
    return list_labelled(survey, SEGMENTATION, labels, files, remarks, f"masks such as {example}")


def _choose_kinds(pictures: Mapping[str, str], remarks: Remarks) -> dict[str, list[str]]:
    """Give each picture its masks of the best kind. Kinds that cover different pictures, as splits do, are joined."""
    kinds: dict[Kind, dict[str, list[str]]] = {}
    for mask, picture in pictures.items():
        kinds.setdefault(_kind(mask, picture), {}).setdefault(picture, []).append(mask)

    def order(kind: Kind) -> tuple[bool, bool, int, int, Kind]:
        words = " ".join(kind)
        return bool(WORSE.search(words)), not BETTER.search(words), -len(kinds[kind]), len(kind), kind

    chosen: dict[str, list[str]] = {}
    unused: list[str] = []
    has_better = not all(order(kind)[0] for kind in kinds)
    for kind in sorted(kinds, key=order):
        own = kinds[kind]
        if (has_better and order(kind)[0]) or 2 * len(own.keys() & chosen.keys()) > len(own):
            unused += (mask for masks in own.values() for mask in masks)
        else:
            chosen = {picture: _closest(masks, picture) for picture, masks in own.items()} | chosen
    if unused:
        remarks.left_out.append(f"{len(unused):,} masks of another kind, such as {unused[0]}")
    return chosen


def _kind(mask: str, picture: str) -> Kind:
    """The words that a mask's path has and its picture's lacks. A name that is unlike the picture's is left out."""
    is_related = not set(words_in(stem_of(mask))).isdisjoint(words_in(stem_of(picture))) and len(stem_of(mask)) < 60
    words = words_in(mask.rpartition(".")[0] if is_related else posixpath.dirname(mask))
    known = {*words_in(picture), *SPLIT_WORDS}
    return tuple(word for word in dict.fromkeys(words) if word not in known and not word.isdigit())


def _closest(masks: Sequence[str], picture: str) -> list[str]:
    """Leave out the namesakes in other folders, whose own pictures are missing."""
    nearest = max(closeness(mask, picture) for mask in masks)
    return [mask for mask in masks if closeness(mask, picture) == nearest]
