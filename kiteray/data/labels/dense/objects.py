"""Turning the objects of COCO, Pascal VOC or YOLO files into boxes or into masks."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from kiteray.data.labels.dense.geometry import WHOLE_PICTURE, Corners, clipped, fits, has_area
from kiteray.data.labels.dense.picture_listing import MOST_CLASSES, Remarks, list_labelled
from kiteray.data.labels.groups.origins import level_of, read_origins
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import Listing
from kiteray.errors import InputError, abbreviate
from kiteray.tables import Table
from kiteray.tasks import DETECTION, SEGMENTATION
from kiteray.tasks.dense_labels import EVERY_CLASS, VOID, Boxes, DenseLabel, Outlines, Size

MOST_OVERHANG = 1  # of the picture's side; a box that sticks out further is a mistake
LEAST_OUTLINED = 0.9
SMALLER_THAN_A_PIXEL = "is smaller than a pixel, though this format counts in pixels"


class Instance(NamedTuple):
    """One object. Its coordinates are shares of the picture."""

    name: str | None
    """None with a `fault`, or for a region that is ignored for every class."""
    corners: Corners
    shape: Any = None
    """Its polygons or its RLE, as `Outlines` takes them."""
    is_crowd: bool = False
    is_difficult: bool = False
    is_rotated: bool = False
    """Whether the file gives a rotated box, around which `corners` lie."""
    is_hole: bool = False
    """Whether it marks background, which only a mask needs."""
    fault: str | None = None
    """Why it cannot be used, as a phrase that follows `which`. Its `corners` then enclose where it may be."""

    @property
    def is_ignored(self) -> bool:
        return self.is_crowd or self.is_difficult or self.fault is not None


@dataclass
class Annotation:
    """What one file says of one picture."""

    file: str
    size: Size | None = None
    objects: list[Instance] = field(default_factory=list)
    states_size: bool = False
    """Whether `size` is from the file, and not from the picture's header."""

    @property
    def stated_size(self) -> Size | None:
        return self.size if self.states_size else None


@dataclass
class Annotations:
    """What the files of one format say of a data set."""

    source: str
    """Ends the phrase `The labels come from`."""
    by_picture: dict[str, Annotation] = field(default_factory=dict)
    declared: list[str] = field(default_factory=list)
    """The classes that the files name, whether or not any object has them."""
    remarks: Remarks = field(default_factory=Remarks)
    fields: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What else the files say of each picture, such as its `video_id`."""


def list_objects(survey: Survey, found: Annotations) -> Listing:
    """List the pictures with masks, where their objects are outlined, or else with boxes. `--task` overrides that."""
    remarks, wanted = found.remarks, survey.settings.task
    _check_objects(found)
    objects = [each for annotation in found.by_picture.values() for each in annotation.objects if not each.fault]
    remarks.require_some(objects, f"{survey.source} has {found.source}, but no usable object in any of its pictures")
    outlined = [each for each in objects if each.shape]
    if wanted == SEGMENTATION.name and not outlined:
        raise InputError(f"{survey.source} has boxes but no masks or polygons; leave out --task {wanted}", "task")
    # Some tools write every box as a polygon too.
    are_masks = len(outlined) >= LEAST_OUTLINED * len(objects) and not all(map(_is_box, outlined))
    task = SEGMENTATION if wanted == SEGMENTATION.name or (are_masks and not wanted) else DETECTION
    if outlined and not wanted:
        other = DETECTION if are_masks else SEGMENTATION
        remarks.notes.append(f"The outlined objects were read for {task.name}; otherwise pass --task {other.name}.")
    if task is DETECTION and (rotated := sum(each.is_rotated for each in objects)):
        remarks.notes.append(f"Rotated boxes were read as the upright boxes around them: {rotated:,}.")
    if overhanging := sum(not fits(each.corners) for each in objects):
        remarks.notes.append(f"Objects that overhang their pictures were clipped: {overhanging:,} of {len(objects):,}.")
    if task is SEGMENTATION and (boxed := [each.name for each in objects if not (each.shape or each.is_ignored)]):
        remarks.warnings.append(
            f"Objects that have only a box are neither taught nor tested in a mask: {len(boxed):,}, "
            f"of {abbreviate(dict.fromkeys(boxed))}. Outline them, or pass --task {DETECTION.name}."
        )
    if task is DETECTION:
        for annotation in found.by_picture.values():
            annotation.objects = [each for each in annotation.objects if not each.is_hole]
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
    listing = list_labelled(survey, task, labels, files, remarks, found.source)
    ids = {name for own in found.fields.values() for name in own if level_of(name) is not None}
    table = Table(found.source, {name: [own.get(name) for own in found.fields.values()] for name in ids})
    listing.origins = read_origins(table, {picture: row for row, picture in enumerate(found.fields)}, ())
    return listing


def _check_objects(found: Annotations) -> None:
    """List the objects that cannot be used, and leave out the pictures that have no others."""
    for picture, annotation in list(found.by_picture.items()):
        annotation.objects = [_checked(each, annotation.size) for each in annotation.objects]
        faulty = [each for each in annotation.objects if each.fault]
        is_lost = 0 < len(faulty) == len(annotation.objects)
        for each in faulty:
            box = f"box of {each.name}" if each.name else "box"
            reason = f"{'it has only a' if is_lost else 'just its'} {box} in {annotation.file}, which {each.fault}"
            found.remarks.skip(picture, reason, picture if is_lost else None)
        if is_lost:
            del found.by_picture[picture]


def _checked(instance: Instance, size: Size | None) -> Instance:
    """Give an object its fault, if it has one, with the place in which it may then lie."""
    left, top, right, bottom = instance.corners
    values = chain(instance.corners, *(instance.shape if isinstance(instance.shape, list) else ()))
    place = visible if has_area(visible := clipped(instance.corners)) else WHOLE_PICTURE
    if instance.fault:
        fault = instance.fault
    elif right < left or bottom < top:
        fault = "has its corners in the wrong order"
    elif not has_area(instance.corners):
        fault, place = "has no area", visible  # a stray click, and no object
    elif not has_area(visible):
        fault = "lies outside the picture"
    elif not all(-MOST_OVERHANG <= value <= 1 + MOST_OVERHANG for value in values):
        fault = "reaches far outside the picture"
    elif size and max((right - left) * size[0], (bottom - top) * size[1]) < 0.999:
        fault = SMALLER_THAN_A_PIXEL
    else:
        return instance
    return Instance(instance.name, place, fault=fault)


def _is_box(instance: Instance) -> bool:
    """Whether an object's outline is only its box, upright or rotated."""
    return instance.is_rotated or (
        isinstance(instance.shape, list)
        and all(len(each) >= 8 and len(set(each[::2])) == len(set(each[1::2])) == 2 for each in instance.shape)
    )


def _classes(found: Annotations) -> list[str]:
    """The classes that occur in two or more pictures. One picture cannot both teach a class and test it."""
    names: Collection[set[str]] = [
        {str(each.name) for each in own.objects if not each.is_ignored} for own in found.by_picture.values()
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
    """An object of a class that was dropped is left out, since it is background to the others."""
    own = [each for each in annotation.objects if each.name is None or each.name in numbers]
    objects = [each for each in own if not each.is_ignored]
    ignored = [each for each in own if each.is_ignored and has_area(each.corners)]
    return Boxes(
        classes,
        annotation.stated_size,
        np.array([clipped(each.corners) for each in objects]),
        np.array([numbers[str(each.name)] for each in objects]),
        np.array([clipped(each.corners) for each in ignored]),
        np.array([EVERY_CLASS if each.name is None else numbers[each.name] for each in ignored]),
        np.array([each.is_difficult for each in ignored]),
    )


def _outlines(annotation: Annotation, classes: tuple[str, ...], numbers: dict[str, int]) -> DenseLabel:
    """An object that has only a box is void there, since it is not known which of those pixels are its own."""
    shapes = []
    for each in annotation.objects:
        left, top, right, bottom = each.corners
        box = [[left, top, right, top, right, bottom, left, bottom]]
        shapes.append((numbers.get(each.name or "", VOID), each.shape) if each.shape else (VOID, box))
    return Outlines(classes, annotation.stated_size, shapes)
