"""Reading COCO's JSON: boxes, polygons and run lengths."""

import json
import posixpath
from collections.abc import Mapping
from typing import Any

from kiteray.data.dense.objects import Annotation, Annotations, Instance, extent
from kiteray.data.dense.sizes import declared_size, picture_sizes
from kiteray.data.dense_formats import annotation_text
from kiteray.data.folder_names import only_split_in
from kiteray.data.survey import Survey
from kiteray.errors import InputError, abbreviate, one_line
from kiteray.global_state import ignoring_warnings
from kiteray.tasks.dense_labels import Size

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def read_coco(survey: Survey, files: Mapping[str, bytes]) -> Annotations:
    """Read several files as one data set. One that labels the same pictures again, as keypoints do, is left out."""
    found, used = Annotations(""), []
    for path in sorted(files, key=lambda path: ("instances" not in path, not only_split_in(path), path)):
        own = Annotations("")
        try:
            _read_file(survey, path, json.loads(annotation_text(files[path])), own)
        except MALFORMED as error:
            raise InputError(f"{path} cannot be read as COCO annotations: {_cause(error)}") from error
        if 2 * len(own.by_picture.keys() & found.by_picture.keys()) > len(own.by_picture):
            found.remarks.left_out.append(f"{path}, which labels the same pictures again")
            continue
        used.append(path)
        found.by_picture = own.by_picture | found.by_picture
        found.declared += own.declared
        found.remarks.skipped += own.remarks.skipped
    found.source = f"COCO annotations in {abbreviate(used, 3)}"
    return found


def _cause(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    return str(error) if type(error) is ValueError else one_line(error)


def _read_file(survey: Survey, path: str, content: Any, found: Annotations) -> None:
    names = {str(each["id"]): str(each["name"]) for each in content["categories"]}
    images = content["images"]
    written = [str(each.get("file_name") or each["coco_url"]).replace("\\", "/") for each in images]
    split = only_split_in(posixpath.basename(path))
    matches = survey.index.join(written, posixpath.dirname(path), [split] * len(images), lambda _: set())
    sizes = [declared_size(each.get("width"), each.get("height")) for each in images]
    real = picture_sizes(survey.tree, [own[0] for own, size in zip(matches, sizes, strict=True) if own and not size])
    pictures = {}
    for image, name, own, size in zip(images, written, matches, sizes, strict=True):
        if len(own) != 1:
            found.remarks.skip(name, f"{'several files have that name' if own else 'no such file'}, as {path} has it")
        else:
            pictures[str(image["id"])] = own[0]
            found.by_picture[own[0]] = Annotation(path, size or real[own[0]])
    for each in content["annotations"]:
        if picture := pictures.get(str(each["image_id"])):
            annotation = found.by_picture[picture]
            try:
                annotation.objects.append(_instance(each, names, annotation.size or (1, 1)))
            except MALFORMED as error:
                found.remarks.skip(picture, f"just one object in {path}, which is malformed: {_cause(error)}")
    found.declared = list(names.values())


def _instance(annotation: dict[str, Any], names: Mapping[str, str], size: Size) -> Instance:
    if (category := str(annotation.get("category_id"))) not in names:
        raise ValueError(f"there is no category {category}")
    shape: Any = annotation.get("segmentation")
    box = annotation.get("bbox")
    if isinstance(shape, dict):
        shape, own_box = _run_lengths(shape, size)
        box = box or own_box
    elif shape:
        polygons = shape if isinstance(shape[0], list) else [shape]
        shape = [_shares(each, size) for each in polygons if len(each) >= 6 and len(each) % 2 == 0]
    if not box and not shape:
        raise ValueError("it has neither a box nor an outline")
    if box:
        left, top, width, height = _shares(box, size)
    corners = (left, top, left + width, top + height) if box else extent(shape)
    return Instance(names[category], corners, shape or None, bool(annotation.get("iscrowd")))


def _shares(coordinates: list[float], size: Size) -> list[float]:
    return [float(value) / size[index % 2] for index, value in enumerate(coordinates)]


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
