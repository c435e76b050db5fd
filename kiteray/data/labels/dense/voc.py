"""Reading Pascal VOC's XML files, and the rotated boxes that labelling tools add to them."""

import math
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from kiteray.data.labels.dense.geometry import WHOLE_PICTURE, Corners, are_radians, around, extent, rotated, shares
from kiteray.data.labels.dense.objects import SMALLER_THAN_A_PIXEL, Annotation, Annotations, Instance
from kiteray.data.labels.dense.sidecars import read_sidecars
from kiteray.data.labels.dense.sizes import declared_size, picture_sizes
from kiteray.data.labels.dense_formats import is_utf8, require_utf8
from kiteray.data.labels.survey import Survey
from kiteray.errors import one_line
from kiteray.tasks.dense_labels import Size

SIDES = ("xmin", "ymin", "xmax", "ymax")
FOUR_CORNERS = tuple(f"{axis}{number}" for number in range(1, 5) for axis in "xy")


def read_voc(survey: Survey, sidecars: Sequence[str]) -> Annotations:
    found, roots = Annotations(f"Pascal VOC files, such as {sidecars[0]}"), {}
    for picture, path, text in read_sidecars(survey, sidecars, found.remarks):
        try:
            roots[picture] = root = ElementTree.fromstring(text.strip())
        except (ElementTree.ParseError, ValueError) as error:
            reason = f"not readable as XML ({one_line(error)})" if is_utf8(text) else "not UTF-8 text"
            found.remarks.skip(path, reason, picture)
        else:
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2]  # without its namespace
            require_utf8(path, (each.text or "" for each in root.findall("object/name")))
            size = declared_size(root.findtext("size/width"), root.findtext("size/height"))
            found.by_picture[picture] = Annotation(path, size, states_size=bool(size))
    real = picture_sizes(survey.tree, [picture for picture, each in found.by_picture.items() if not each.size])
    # roLabelImg writes radians, but converters write degrees too.
    angles = [own for root in roots.values() for box in root.iter("robndbox") for own in _numbers(box, ["angle"])]
    unit = math.degrees(1) if are_radians(angles) else 1
    for picture, annotation in found.by_picture.items():
        annotation.size = annotation.size or real[picture]
        objects = roots[picture].findall("object")
        annotation.objects = [_instance(each, annotation.size or (1, 1), unit) for each in objects]
    return found


def _instance(element: Element, size: Size, degrees_per_unit: float) -> Instance:
    name = element.findtext("name", "").strip() or None
    fault, degrees = None if name else "lacks a name", 0.0
    corners: Corners = WHOLE_PICTURE
    if sides := _numbers(element.find("bndbox"), SIDES):
        # As in the devkit, the first pixel is 1, and the box includes both of its corners' pixels.
        left, top, right, bottom = shares([sides[0] - 1, sides[1] - 1, *sides[2:]], size)
        corners = left, top, right, bottom
        degrees = sum(_numbers(element.find("attributes/attribute[name='rotation']"), ["value"]))  # from CVAT
        if max(sides) <= 1:
            fault = SMALLER_THAN_A_PIXEL
    elif box := _numbers(element.find("robndbox"), ("cx", "cy", "w", "h", "angle")):
        corners, degrees = around(*shares(box[:4], size)), box[4] * degrees_per_unit
    elif polygon := next(filter(None, (_numbers(each, FOUR_CORNERS) for each in element)), None):
        corners = extent([shares(polygon, size)])
    else:
        fault = "lacks its coordinates"
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    corners = rotated(corners, degrees, size)
    return Instance(name, corners, is_difficult=is_difficult, is_rotated=bool(degrees), fault=fault)


def _numbers(parent: Element | None, tags: Sequence[str]) -> list[float]:
    """The numbers in some children of an element, or none unless it has them all."""
    try:
        numbers = [] if parent is None else [float(parent.findtext(tag, "")) for tag in tags]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []
