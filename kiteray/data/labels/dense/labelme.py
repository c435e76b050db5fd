"""Reading LabelMe's JSON files, of which each picture has one."""

import json
from base64 import b64decode
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kiteray.data.images.decode import open_image
from kiteray.data.labels.dense.coco import MALFORMED, cause_of
from kiteray.data.labels.dense.drawn_shapes import box_object, ellipse_object, mask_object, note_lines, polygon_object
from kiteray.data.labels.dense.geometry import WHOLE_PICTURE
from kiteray.data.labels.dense.objects import Annotation, Annotations, Instance
from kiteray.data.labels.dense.sidecars import read_sidecars
from kiteray.data.labels.dense.sizes import declared_size, picture_sizes
from kiteray.data.labels.dense_formats import require_utf8
from kiteray.data.labels.survey import Survey
from kiteray.data.listing import Unreadable
from kiteray.tasks.dense_labels import Size

WITHOUT_AREA = ("point", "points", "line", "linestrip")
IGNORED, BACKGROUND = "__ignore__", "_background_"  # as LabelMe's own converters read them


def read_labelme(survey: Survey, sidecars: Sequence[str]) -> Annotations:
    found, shapes = Annotations(f"LabelMe files, such as {sidecars[0]}"), {}
    for picture, path, text in read_sidecars(survey, sidecars, found.remarks):
        try:
            content = json.loads(text)
            own = [each | {"label": str(each["label"]).strip()} for each in content["shapes"]]
        except MALFORMED as error:
            found.remarks.skip(path, f"not readable as LabelMe's JSON ({cause_of(error)})", picture)
        else:
            require_utf8(path, (each["label"] for each in own))
            size = declared_size(content.get("imageWidth"), content.get("imageHeight"))
            found.by_picture[picture], shapes[picture] = Annotation(path, size, states_size=bool(size)), own
    real = picture_sizes(survey.tree, [picture for picture, each in found.by_picture.items() if not each.size])
    lines = Counter[str]()
    for picture, annotation in found.by_picture.items():
        annotation.size = annotation.size or real[picture]
        for shape in shapes[picture]:
            if shape.get("shape_type") in WITHOUT_AREA:
                lines[shape["shape_type"]] += 1
            else:
                annotation.objects.append(_instance(shape, annotation.size or (1, 1)))
    note_lines(found, lines)
    return found


def _instance(shape: dict[str, Any], size: Size) -> Instance:
    label = shape["label"]
    name = {BACKGROUND: "background", IGNORED: None}.get(label, label or None)
    try:
        found = _drawn(name, shape, np.array(shape["points"], float).reshape(-1, 2), size)
    except (*MALFORMED, OSError, Unreadable) as error:
        return Instance(name, WHOLE_PICTURE, fault=f"is malformed: {cause_of(error)}")
    return found._replace(
        is_crowd=label == IGNORED, is_difficult=shape.get("difficult") is True, is_hole=label == BACKGROUND
    )


def _drawn(name: str | None, shape: dict[str, Any], points: np.ndarray, size: Size) -> Instance:
    match shape.get("shape_type") or "polygon":
        case "polygon":
            return polygon_object(name, points, size)
        case "rectangle":  # its corners are in the order in which they were clicked
            return box_object(name, np.r_[points.min(axis=0), points.max(axis=0)], 0, size)
        case "rotation" | "oriented_rectangle":
            return polygon_object(name, points, size)._replace(is_rotated=True)
        case "circle":
            radius = np.linalg.norm(points[1] - points[0])
            return ellipse_object(name, points[0], np.array([radius, radius]), 0, size)
        case "mask":
            inside = np.asarray(open_image(b64decode(shape["mask"])).convert("L")) > 0
            return mask_object(name, inside, int(points[0, 0]), int(points[0, 1]), size)
        case other:
            raise ValueError(f"its shape_type is {other}")
