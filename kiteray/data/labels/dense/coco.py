"""Reading COCO's JSON: boxes, polygons and run lengths."""

import json
import math
import posixpath
from collections.abc import Mapping
from typing import Any, NamedTuple

from kiteray.data.labels.dense.class_names import renumbered
from kiteray.data.labels.dense.coco_boxes import MODES, BoxForm, BoxReader, WrittenBox
from kiteray.data.labels.dense.geometry import WHOLE_PICTURE, Corners, extent, shares
from kiteray.data.labels.dense.objects import Annotation, Annotations, Instance
from kiteray.data.labels.dense.sizes import declared_size, picture_sizes
from kiteray.data.labels.dense_formats import annotation_text, require_utf8
from kiteray.data.labels.survey import Survey
from kiteray.data.sources.folder_names import only_split_in
from kiteray.errors import InputError, abbreviate, one_line
from kiteray.global_state import ignoring_warnings
from kiteray.tasks.dense_labels import Size

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
ANGLE_FIELDS = ("angle", "theta")  # tools differ on their unit, and on whether the bbox is upright already


class _Object(NamedTuple):
    """An annotation whose box is yet to be read, since that takes all the boxes of its file."""

    picture: str
    name: str | None
    box: WrittenBox | Corners
    shape: Any = None
    is_crowd: bool = False
    fault: str | None = None


def read_coco(survey: Survey, files: Mapping[str, bytes]) -> Annotations:
    """Read several files as one data set. One that labels the same pictures again, as keypoints do, is left out."""
    found, used = Annotations(""), dict[str, tuple[Annotations, list[_Object]]]()
    for path in sorted(files, key=lambda path: ("instances" not in path, not only_split_in(path), path)):
        own, text = Annotations(""), annotation_text(files[path])
        try:
            objects = _read_file(survey, path, json.loads(text), own)
        except MALFORMED as error:
            require_utf8(path, [text])
            raise InputError(f"{path} cannot be read as COCO annotations: {cause_of(error)}") from error
        if 2 * len(own.by_picture.keys() & found.by_picture.keys()) > len(own.by_picture):
            found.remarks.left_out.append(f"{path}, which labels the same pictures again")
            continue
        used[path] = own, objects
        found.by_picture = own.by_picture | found.by_picture
        found.fields = own.fields | found.fields
        found.declared += own.declared
        found.remarks.skipped += own.remarks.skipped
        found.remarks.warnings += own.remarks.warnings
    form = BoxForm.COCO
    for path, (own, objects) in sorted(used.items(), key=lambda item: -len(item[1][1])):  # the fullest shows the most
        boxes = [each.box for each in objects if isinstance(each.box, WrittenBox)]
        reader = BoxReader(path, boxes, form, found.remarks)
        form = reader.form
        for picture, name, box, shape, is_crowd, fault in objects:
            corners, degrees = (reader.corners(box), reader.degrees(box)) if isinstance(box, WrittenBox) else (box, 0)
            instance = Instance(name, corners, shape, is_crowd, is_rotated=bool(degrees), fault=fault)
            own.by_picture[picture].objects.append(instance)
    found.source = f"COCO annotations in {abbreviate(used, 3)}"
    return found


def cause_of(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    return str(error) if type(error) is ValueError else one_line(error)


def _read_file(survey: Survey, path: str, content: Any, found: Annotations) -> list[_Object]:
    names = {str(each["id"]): str(each["name"]) for each in content["categories"]}
    require_utf8(path, names.values())
    pictures = find_pictures(survey, path, content["images"], found)
    annotations = [each for each in content["annotations"] if str(each["image_id"]) in pictures]
    used = {str(each.get("category_id")) for each in annotations}
    if all(map(str.isdecimal, [*names, *used])):
        by_number = {int(number): name for number, name in names.items()}
        if shifted := renumbered(by_number, set(map(int, used)), path, found.remarks.warnings):
            names = {str(number): name for number, name in shifted.items()}
    found.declared = list(names.values())
    if unread := [name for name in ANGLE_FIELDS if any(_field(each, name) for each in annotations)]:
        found.remarks.warnings.append(
            f"The field {unread[0]} in {path} was ignored. If it rotates the boxes, write it as rotation, in degrees."
        )
    objects = []
    for each in annotations:
        picture, category = pictures[str(each["image_id"])], str(each.get("category_id"))
        name = names.get(category)
        try:
            box, shape = _box_and_shape(each, found.by_picture[picture].size or (1, 1))
        except MALFORMED as error:
            objects.append(_Object(picture, name, WHOLE_PICTURE, fault=f"is malformed: {cause_of(error)}"))
        else:
            fault = f"is malformed: there is no category {category}" if name is None else None
            objects.append(_Object(picture, name, box, shape, bool(each.get("iscrowd")), fault))
    return objects


def find_pictures(survey: Survey, path: str, images: Any, found: Annotations) -> dict[str, str]:
    """Give each image's picture by its id, and start its annotation."""
    written = [str(each.get("file_name") or each["coco_url"]).replace("\\", "/") for each in images]
    require_utf8(path, written)
    split = only_split_in(posixpath.basename(path))
    matches = survey.index.join(written, posixpath.dirname(path), [split] * len(images), lambda _: set())
    sizes = [declared_size(each.get("width"), each.get("height")) for each in images]
    real = picture_sizes(survey.tree, [own[0] for own, size in zip(matches, sizes, strict=True) if own and not size])
    pictures = {}
    for image, name, own, size in zip(images, written, matches, sizes, strict=True):
        if len(own) != 1:
            found.remarks.skip(name, f"{'several files have that name' if own else 'no such file'}, as {path} has it")
        else:
            pictures[str(image["id"])], found.fields[own[0]] = own[0], image
            found.by_picture[own[0]] = Annotation(path, size or real[own[0]], states_size=bool(size))
    return pictures


def _field(annotation: dict[str, Any], name: str) -> Any:
    """A field of an annotation, or of its attributes, where CVAT keeps what COCO has no place for."""
    attributes = annotation.get("attributes")
    return annotation.get(name) or (attributes.get(name) if isinstance(attributes, dict) else None)


def _box_and_shape(annotation: dict[str, Any], size: Size) -> tuple[WrittenBox | Corners, Any]:
    shape: Any = annotation.get("segmentation")
    outline = None
    if isinstance(shape, dict):
        shape, box = _run_lengths(shape, size)
        outline = BoxForm.COCO.corners(shares(box, size))
    elif shape:
        polygons = shape if isinstance(shape[0], list) else [shape]
        shape = [_numbers(each) for each in polygons if len(each) >= 6 and len(each) % 2 == 0]
        if shape and max(map(max, shape)) >= 2:  # or else they are shares already
            shape = [shares(each, size) for each in shape]
        outline = extent(shape) if shape else None
    numbers = _numbers(annotation.get("bbox") or ())
    if len(numbers) == 8:  # the four corners of a rotated box
        return extent([shares(numbers, size)]), shape or None
    if not numbers and outline:
        return outline, shape
    if len(numbers) not in (4, 5):
        raise ValueError(f"its bbox has {len(numbers)} numbers" if numbers else "it has neither a box nor an outline")
    area = float(area) if isinstance(area := annotation.get("area"), int | float) else None
    [rotation] = _numbers([_field(annotation, "rotation") or 0])
    return WrittenBox(
        numbers, size, rotation, area, outline, MODES.get(str(annotation.get("bbox_mode")))
    ), shape or None


def _numbers(values: Any) -> list[float]:
    numbers = list(map(float, values))
    if not all(map(math.isfinite, numbers)):
        raise ValueError("a number is not finite")
    return numbers


def _run_lengths(shape: dict[str, Any], size: Size) -> tuple[dict[str, Any], list[float]]:
    """Check and compress an RLE, and find its box."""
    from pycocotools import mask as coco

    width, height = size
    if list(shape["size"]) != [height, width]:
        raise ValueError("its mask has another size than the picture")
    if isinstance(counts := shape["counts"], list):
        if sum(counts) != width * height or min(counts) < 0:
            raise ValueError("its runs do not cover the picture")
        counts = coco.frPyObjects(shape, height, width)["counts"].decode()
    encoded: Any = {"size": [height, width], "counts": counts.encode("ascii").decode()}
    with ignoring_warnings("pycocotools"):
        coco.decode(encoded)  # it refuses runs that overflow
    return encoded, coco.toBbox(encoded).tolist()
