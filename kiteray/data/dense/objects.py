"""Turning the objects of COCO, Pascal VOC or YOLO files into boxes or into masks."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from kiteray.data.dense.listing import MOST_CLASSES, Remarks, list_labelled
from kiteray.data.listing import Listing
from kiteray.data.survey import Survey
from kiteray.errors import InputError, abbreviate
from kiteray.tasks import DETECTION, SEGMENTATION
from kiteray.tasks.dense_labels import VOID, Boxes, DenseLabel, Outlines, Size

OVERHANG = 0.05  # of the picture's side; what sticks out by less is clipped
LEAST_OUTLINED = 0.9

Corners = tuple[float, float, float, float]


class Instance(NamedTuple):
    """One object. Its coordinates are shares of the picture."""

    name: str
    corners: Corners
    shape: Any = None
    """Its polygons or its RLE, as `Outlines` takes them."""
    is_ignored: bool = False


@dataclass
class Annotation:
    """What one file says of one picture."""

    file: str
    size: Size | None = None
    objects: list[Instance] = field(default_factory=list)


@dataclass
class Annotations:
    """What the files of one format say of a data set."""

    source: str
    """Ends the phrase `The labels come from`."""
    by_picture: dict[str, Annotation] = field(default_factory=dict)
    declared: list[str] = field(default_factory=list)
    """The classes that the files name, whether or not any object has them."""
    remarks: Remarks = field(default_factory=Remarks)


def extent(polygons: Sequence[Sequence[float]]) -> Corners:
    xs, ys = ([value for polygon in polygons for value in polygon[axis::2]] for axis in (0, 1))
    return min(xs), min(ys), max(xs), max(ys)


def list_objects(survey: Survey, found: Annotations) -> Listing:
    """List the pictures with masks, where their objects are outlined, or else with boxes. `--task` overrides that."""
    remarks, wanted = found.remarks, survey.settings.task
    for picture, annotation in found.by_picture.items():
        annotation.objects = [each for each in annotation.objects if _is_usable(each, picture, annotation, remarks)]
    objects = [each for annotation in found.by_picture.values() for each in annotation.objects]
    remarks.require_some(objects, f"{survey.source} has {found.source}, but no usable object in any of its pictures")
    outlined = [each for each in objects if each.shape]
    if wanted == SEGMENTATION.name and not outlined:
        raise InputError(f"{survey.source} has boxes but no masks or polygons; leave out --task {wanted}", "task")
    # Some tools write every box as a polygon too.
    are_masks = len(outlined) >= LEAST_OUTLINED * len(objects) and not all(map(_is_rectangle, outlined))
    task = SEGMENTATION if wanted == SEGMENTATION.name or (are_masks and not wanted) else DETECTION
    if outlined and not wanted:
        other = DETECTION if are_masks else SEGMENTATION
        remarks.notes.append(f"The outlined objects were read for {task.name}; otherwise pass --task {other.name}.")
    names = _classes(found)
    if len(names) >= MOST_CLASSES and task is SEGMENTATION:
        raise InputError(f"{survey.source} has {len(names) + 1:,} classes; the limit for masks is {MOST_CLASSES}")
    classes = tuple(dict.fromkeys(["background", *names] if task is SEGMENTATION else names))
    numbers = {name: number for number, name in enumerate(classes)}
    make = _outlines if task is SEGMENTATION else _boxes
    labels = {picture: make(annotation, classes, numbers) for picture, annotation in found.by_picture.items()}
    if empty := [picture for picture, annotation in found.by_picture.items() if not annotation.objects]:
        remarks.notes.append(f"Pictures that hold no object count as background: {len(empty):,}, such as {empty[0]}.")
    files = {picture: annotation.file for picture, annotation in found.by_picture.items()}
    return list_labelled(survey, task, labels, files, remarks, found.source)


def _is_usable(instance: Instance, picture: str, annotation: Annotation, remarks: Remarks) -> bool:
    left, top, right, bottom = instance.corners
    values = chain(instance.corners, *(instance.shape if isinstance(instance.shape, list) else ()))
    if not all(-OVERHANG <= value <= 1 + OVERHANG for value in values):
        problem = "lies outside the picture"
    elif min(right, 1) <= max(left, 0) or min(bottom, 1) <= max(top, 0):
        problem = "has no area inside the picture"
    elif annotation.size and max((right - left) * annotation.size[0], (bottom - top) * annotation.size[1]) < 0.999:
        problem = "is smaller than a pixel, though this format counts in pixels"
    else:
        return True
    remarks.skip(picture, f"just its box of {instance.name} in {annotation.file}, which {problem}")
    return False


def _is_rectangle(instance: Instance) -> bool:
    return isinstance(instance.shape, list) and all(
        len(each) >= 8 and len(set(each[::2])) == len(set(each[1::2])) == 2 for each in instance.shape
    )


def _classes(found: Annotations) -> list[str]:
    """The classes that occur in two or more pictures. One picture cannot both teach a class and test it."""
    names: Collection[set[str]] = [
        {each.name for each in annotation.objects if not each.is_ignored} for annotation in found.by_picture.values()
    ]
    pictures = Counter(name for own in names for name in own)
    if unused := [name for name in dict.fromkeys(found.declared) if name not in pictures]:
        found.remarks.notes.append(f"Left out categories that no object has: {abbreviate(unused)}.")
    classes = sorted(name for name, count in pictures.items() if count > 1)
    found.remarks.require_some(classes, f"No class of the {found.source} occurs in two or more pictures")
    if stray := sorted(pictures.keys() - set(classes)):
        found.remarks.warnings.append(f"Dropped classes that occur in only one picture: {abbreviate(stray)}.")
    return classes


def _boxes(annotation: Annotation, classes: tuple[str, ...], numbers: dict[str, int]) -> DenseLabel:
    corners, own, ignored = [], [], []
    for each in annotation.objects:
        clipped = [min(max(value, 0), 1) for value in each.corners]
        if each.is_ignored or each.name not in numbers:
            ignored.append(clipped)
        else:
            corners.append(clipped)
            own.append(numbers[each.name])
    return Boxes(classes, annotation.size, corners, own, ignored)  # type: ignore[arg-type]


def _outlines(annotation: Annotation, classes: tuple[str, ...], numbers: dict[str, int]) -> DenseLabel:
    """An object that has only a box is void there, since it is not known which of those pixels are its own."""
    shapes = []
    for name, (left, top, right, bottom), shape, _ in annotation.objects:
        box = [[left, top, right, top, right, bottom, left, bottom]]
        shapes.append((numbers.get(name, VOID), shape) if shape else (VOID, box))
    return Outlines(classes, annotation.size, shapes)
