"""Joining masks that come one for each class, as `cat/x.png` and `dog/x.png` do, into one for each picture."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from kiteray.data.labels.dense.mask_classes import MaskClasses
from kiteray.data.labels.dense.mask_runs import as_runs, read_masks
from kiteray.data.labels.dense.picture_listing import MOST_CLASSES, Remarks
from kiteray.data.sources.folders import Tree, spread
from kiteray.errors import InputError, abbreviate
from kiteray.tasks.dense_labels import PixelMask

SHOWN = 12
LEAST_SHARED = 0.05  # of the pictures; kinds that share fewer are parts of the data set
GRID = (256, 256)

ByClass = Mapping[str, Mapping[str, list[str]]]
"""The files of each class, by their pictures."""


def join_class_masks(tree: Tree, by_class: ByClass, remarks: Remarks) -> dict[str, PixelMask] | None:
    """Give each picture its joined mask, or None unless the files are binary and mark different pixels."""
    counts = Counter(picture for own in by_class.values() for picture in own)
    shared = sorted(picture for picture, count in counts.items() if count > 1)
    if len(shared) <= LEAST_SHARED * len(counts) or len(by_class) >= MOST_CLASSES:
        return None
    shown = set(spread(shared, SHOWN))
    few = {name: {picture: own[picture] for picture in own.keys() & shown} for name, own in by_class.items()}
    if not _lie_apart(_read_layers(tree, few, Remarks())):
        return None
    faults = Remarks()
    classes, labels = tuple(dict.fromkeys(["background", *by_class])), {}
    for picture, layers in _read_layers(tree, by_class, faults).items():
        size = next(iter(layers.values())).size
        if any(layer.size != size for layer in layers.values()):
            faults.skip(picture, "its masks differ in size", picture)
        elif picture not in faults.refused:
            numbers = np.zeros(size[::-1], np.uint8)
            # A smaller shape covers a larger one.
            for name, layer in sorted(layers.items(), key=lambda each: -each[1].amounts(size).get(1, 0)):
                numbers[layer.array(size) == 1] = classes.index(name)
            labels[picture] = PixelMask(classes, size, as_runs(numbers, None).runs, np.unique(numbers).tolist())
    if labels:
        remarks.skipped, remarks.refused = remarks.skipped + faults.skipped, remarks.refused | faults.refused
        remarks.notes.append(f"Each class has masks of its own, which were joined: {abbreviate(by_class)}.")
    return labels or None


def _read_layers(tree: Tree, by_class: ByClass, remarks: Remarks) -> dict[str, dict[str, PixelMask]]:
    """Each picture's binary masks by their classes; none at all if one class's are not binary."""
    layers: dict[str, dict[str, PixelMask]] = {}
    for name, files in by_class.items():
        masks = read_masks(tree, files, remarks)
        if any(len(mask.pixels) > 1 for mask in masks.values()):  # or else the class marks nothing here
            try:
                values = MaskClasses(masks.values(), name, [])
            except InputError:
                return {}
            if len(values.classes) > 2:
                return {}
            for picture, mask in masks.items():
                layers.setdefault(picture, {})[name] = values.label(mask)
    return layers


def _lie_apart(layers: Mapping[str, Mapping[str, PixelMask]]) -> bool:
    """Whether most of each class's pixels are its own, as those of two drawings of the same thing are not."""
    marked, shared = Counter[str](), Counter[str]()
    for own in layers.values():
        inside = {name: layer.array(GRID) == 1 for name, layer in own.items()}
        is_shared = np.sum(list(inside.values()), axis=0) > 1
        for name, pixels in inside.items():
            marked[name] += int(pixels.sum())
            shared[name] += int(pixels[is_shared].sum())
    return len(marked) > 1 and all(2 * shared[name] <= count for name, count in marked.items())
