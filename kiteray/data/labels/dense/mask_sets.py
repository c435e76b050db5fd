"""Listing a data set whose labels are mask images."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from kiteray.data.labels.dense.class_masks import join_class_masks
from kiteray.data.labels.dense.class_names import find_class_names
from kiteray.data.labels.dense.mask_classes import MaskClasses
from kiteray.data.labels.dense.mask_runs import read_masks
from kiteray.data.labels.dense.picture_listing import Remarks, list_labelled
from kiteray.data.labels.dense.sizes import picture_sizes
from kiteray.data.labels.mask_search import Masks
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import Listing
from kiteray.data.sources.folder_names import SPLIT_WORDS, words_in
from kiteray.data.sources.folders import Tree, stem_of
from kiteray.data.sources.pairing import LOOSELY, closeness, pair
from kiteray.keys import key_of
from kiteray.tasks import SEGMENTATION
from kiteray.tasks.dense_labels import PixelMask

# Where a picture has several kinds of mask, the words of their paths say which one holds its classes.
BETTER = re.compile(r"label|class|semantic|index|manual|truth")
WORSE = re.compile(
    r"instance|object|colou?r|rgb|vis|overlay|edge|bound|contour|panoptic|part|fov|coarse|(?<![a-z])nd\b"
)
OPENING_SHARE, SECONDS_A_PIXEL = 0.15, 5e-9  # of the budget; to decode a mask and find its runs
LEAST_OPENED, MASKS_MEASURED = 200, 8

Kind = tuple[str, ...]
Kinds = Mapping[Kind, Mapping[str, list[str]]]
"""The masks of each kind, by their pictures."""


def list_masks(survey: Survey, found: Sequence[Masks]) -> Listing:
    paths = [path for masks in found for path in masks.paths]
    remarks, whole = Remarks(), survey.whole
    survey = survey.without(paths)
    pictures = {mask: own for masks in found for mask, own in pair(masks.paths, survey.tree.images, LOOSELY).items()}
    if unread := _beyond_the_budget(whole, pictures, survey.settings.time_limit):
        remarks.left_out.append(f"{len(unread):,} pictures whose masks only a larger --budget leaves time to open")
        survey, paths = survey.without(unread), [path for path in paths if pictures.get(path) not in unread]
        pictures = {mask: own for mask, own in pictures.items() if own not in unread}
    kinds: dict[Kind, dict[str, list[str]]] = {}
    for mask, picture in pictures.items():
        kinds.setdefault(_kind(mask, picture), {}).setdefault(picture, []).append(mask)
    by_class = _named_as_classes(kinds)
    joined = join_class_masks(whole, by_class, remarks)
    chosen = _files_of(by_class) if joined else _choose_kinds(kinds, remarks)
    folders = {posixpath.dirname(path) for own in chosen.values() for path in own}
    for path in paths:
        if path not in pictures and (posixpath.dirname(path) in folders or not folders):
            remarks.skip(path, "its picture is missing")
    labels = joined or _read_labels(survey, whole, chosen, remarks)
    files = {picture: chosen[picture][0] for picture in sorted(labels)}
    return list_labelled(survey, SEGMENTATION, labels, files, remarks, f"masks such as {files[min(files)]}")


def _beyond_the_budget(tree: Tree, pictures: Mapping[str, str], seconds: float | None) -> set[str]:
    """Choose the pictures to leave out, given each mask's. It goes by names and sizes, so a repeat chooses the same."""
    if seconds is None or len(distinct := set(pictures.values())) <= LEAST_OPENED:
        return set()
    opened = [mask for mask, own in pictures.items() if not WORSE.search(" ".join(_kind(mask, own)))] or list(pictures)
    sizes = [size for size in picture_sizes(tree, opened[:MASKS_MEASURED]).values() if size]
    needed = len(opened) * SECONDS_A_PIXEL * max((width * height for width, height in sizes), default=1)
    share = OPENING_SHARE * seconds / needed
    splits: dict[frozenset[str], list[str]] = {}
    for picture in sorted(distinct, key=lambda picture: key_of("opened", picture)):
        splits.setdefault(frozenset(SPLIT_WORDS.keys() & words_in(picture)), []).append(picture)
    return {picture for own in splits.values() for picture in own[max(LEAST_OPENED, int(len(own) * share)) :]}


def _read_labels(
    survey: Survey, whole: Tree, chosen: Mapping[str, list[str]], remarks: Remarks
) -> dict[str, PixelMask]:
    read = read_masks(whole, chosen, remarks)
    remarks.require_some(read, f"{survey.source} has masks, but none that can be read and is named after a picture")
    example = chosen[min(read)][0]
    classes = MaskClasses(read.values(), posixpath.join(survey.source, example), find_class_names(survey.tree))
    remarks.notes += classes.notes
    return {picture: classes.label(mask) for picture, mask in read.items()}


def _named_as_classes(kinds: Kinds) -> dict[str, dict[str, list[str]]]:
    """The kinds that might each be one class's masks, under the words that tell them apart."""
    own = [kind for kind in sorted(kinds) if not WORSE.search(" ".join(kind))]
    names = {kind: " ".join(word for word in kind if not all(word in other for other in own)) for kind in own}
    if not all(names.values()) or len(set(names.values())) < len(own):
        return {}
    return {names[kind]: {picture: _closest(masks, picture) for picture, masks in kinds[kind].items()} for kind in own}


def _files_of(by_class: Mapping[str, Mapping[str, list[str]]]) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for own in by_class.values():
        for picture, masks in own.items():
            files.setdefault(picture, []).extend(masks)
    return files


def _choose_kinds(kinds: Kinds, remarks: Remarks) -> dict[str, list[str]]:
    """Give each picture its masks of the best kind. Kinds that cover different pictures, as splits do, are joined."""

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
