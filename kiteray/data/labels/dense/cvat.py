"""Reading the XML of CVAT's export for images, in which one file labels many pictures."""

import posixpath
from collections import Counter
from collections.abc import Mapping
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from kiteray.data.labels.dense.coco import MALFORMED, cause_of, find_pictures
from kiteray.data.labels.dense.drawn_shapes import box_object, ellipse_object, mask_object, note_lines, polygon_object
from kiteray.data.labels.dense.geometry import WHOLE_PICTURE
from kiteray.data.labels.dense.objects import Annotations, Instance
from kiteray.data.labels.dense_formats import annotation_text, require_utf8
from kiteray.data.labels.survey import Survey
from kiteray.errors import InputError, abbreviate, one_line
from kiteray.tasks.dense_labels import Size

WITH_AREA = ("box", "polygon", "ellipse", "mask")


def read_cvat(survey: Survey, files: Mapping[str, bytes]) -> Annotations:
    """Read several files as one data set. A picture that two of them label has the objects of the later."""
    found, lines = Annotations(f"CVAT annotations in {abbreviate(files, 3)}"), Counter[str]()
    for path, data in sorted(files.items()):
        try:
            root = ElementTree.fromstring((text := annotation_text(data)).strip())
        except (ElementTree.ParseError, ValueError) as error:
            require_utf8(path, [text])
            raise InputError(f"{path} cannot be read as XML: {one_line(error)}") from error
        if not (images := root.findall("image")):
            raise InputError(f"{path} has no images, as an export for video has none; export it as CVAT for images")
        require_utf8(path, (each.get("label", "") for image in images for each in image))
        found.declared += [each.text for each in root.findall("meta//label/name") if each.text]
        listed = [each.attrib | {"id": number, "file_name": _path_of(each)} for number, each in enumerate(images)]
        for number, picture in find_pictures(survey, path, listed, found).items():
            image, annotation = images[int(number)], found.by_picture[picture]
            annotation.objects = [_instance(each, annotation.size or (1, 1)) for each in image if each.tag in WITH_AREA]
            lines.update(each.tag for each in image if each.tag not in WITH_AREA)
    note_lines(found, lines)
    return found


def _path_of(image: Element) -> str:
    """A project's export has a folder for each subset, and their pictures may share names."""
    return posixpath.join(image.get("subset", ""), image.get("name", "?"))


def _instance(element: Element, size: Size) -> Instance:
    name = element.get("label", "").strip() or None
    try:
        return _drawn(name, element, size)
    except MALFORMED as error:
        return Instance(name, WHOLE_PICTURE, fault=f"is malformed: {cause_of(error)}")


def _drawn(name: str | None, element: Element, size: Size) -> Instance:
    def numbers(*names: str) -> np.ndarray:
        return np.array([element.attrib[each] for each in names], float)

    degrees = float(element.get("rotation", 0))
    if element.tag == "box":
        return box_object(name, numbers("xtl", "ytl", "xbr", "ybr"), degrees, size)
    if element.tag == "ellipse":
        return ellipse_object(name, numbers("cx", "cy"), numbers("rx", "ry"), degrees, size)
    if element.tag == "polygon":
        points = np.array([each.split(",") for each in element.attrib["points"].split(";")], float)
        return polygon_object(name, points, size)
    left, top, width, height = map(int, numbers("left", "top", "width", "height"))
    runs = list(map(int, element.attrib["rle"].split(",")))  # along the rows of its box, the first outside
    if sum(runs) != width * height or width > size[0] + 1 or height > size[1] + 1:
        raise ValueError("its runs do not cover a box within the picture")
    return mask_object(name, (np.arange(len(runs)) % 2 > 0).repeat(runs).reshape(height, width), left, top, size)
