"""Reading the formats that have a file for each picture: Pascal VOC and YOLO."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from kiteray.data.dense.class_names import CLASS_FILE
from kiteray.data.dense.listing import SPLIT_LIST
from kiteray.data.dense.objects import Annotation, Annotations, Instance, extent
from kiteray.data.dense.sizes import declared_size, picture_sizes
from kiteray.data.dense.yolo_settings import yolo_settings
from kiteray.data.dense_formats import annotation_text
from kiteray.data.listing import Unreadable
from kiteray.data.pairing import pair
from kiteray.data.survey import Survey
from kiteray.errors import abbreviate, one_line

NOT_SIDECAR = re.compile(r"(readme|licen[cs]e)[^/]*$", re.I)
SIDES = ("xmin", "ymin", "xmax", "ymax")


def read_voc(survey: Survey, sidecars: Sequence[str]) -> Annotations:
    found, roots = Annotations(f"Pascal VOC files, such as {sidecars[0]}"), {}
    for picture, path, text in _files(survey, sidecars, found):
        try:
            roots[picture] = root = ElementTree.fromstring(text.strip())
        except (ElementTree.ParseError, ValueError) as error:
            found.remarks.skip(path, f"not readable as XML ({one_line(error)})", picture)
        else:
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2]  # without its namespace
            size = declared_size(root.findtext("size/width"), root.findtext("size/height"))
            found.by_picture[picture] = Annotation(path, size)
    real = picture_sizes(survey.tree, [picture for picture, each in found.by_picture.items() if not each.size])
    for picture, annotation in found.by_picture.items():
        annotation.size = annotation.size or real[picture]
        for each in roots[picture].findall("object"):
            try:
                annotation.objects.append(_voc_instance(each, annotation.size or (1, 1)))
            except ValueError:
                found.remarks.skip(picture, f"just one object in {annotation.file}, which lacks a name or a box")
    return found


def _voc_instance(element: ElementTree.Element, size: tuple[int, int]) -> Instance:
    left, top, right, bottom = (
        float(element.findtext(f"bndbox/{side}", "")) / size[index % 2] for index, side in enumerate(SIDES)
    )
    if not (name := element.findtext("name", "").strip()):
        raise ValueError
    return Instance(name, (left, top, right, bottom), is_ignored=element.findtext("difficult", "").strip() == "1")


def read_yolo(survey: Survey, sidecars: Sequence[str]) -> Annotations:
    named_in, names, has_keypoints, _ = yolo_settings(survey.tree)
    found = Annotations(f"YOLO files, such as {sidecars[0]}" + (f", with names from {named_in}" if names else ""))
    found.declared = list(names.values())
    for picture, path, text in _files(survey, sidecars, found):
        lines = list(filter(str.strip, text.splitlines()))
        try:
            objects = [_yolo_instance(line, names, has_keypoints) for line in lines]
        except (ValueError, OverflowError):
            found.remarks.skip(path, "a line is not a class number with a box or a polygon", picture)
        else:
            found.by_picture[picture] = Annotation(path, None, objects)
    used = {each.name for annotation in found.by_picture.values() for each in annotation.objects}
    if named_in and (unnamed := sorted(used - set(found.declared))):
        found.remarks.warnings.append(f"No name could be read from {named_in} for the classes {abbreviate(unnamed)}.")
    # YOLO needs no file for a picture without objects. Where most pictures have none, they were never labelled.
    labelled = Counter(map(posixpath.dirname, found.by_picture))
    bare = [
        picture
        for folder, pictures in survey.tree.images_by_folder.items()
        for picture in pictures
        if 2 * labelled[folder] >= len(pictures)
        and not (picture in found.by_picture or picture in found.remarks.refused)
    ]
    if bare:
        found.by_picture |= {picture: Annotation(picture) for picture in bare}
        found.remarks.warnings.append(
            f"Pictures whose label file is missing are taken to hold no object, as in YOLO: {abbreviate(bare, 3)}."
        )
    return found


def _yolo_instance(line: str, names: dict[int, str], has_keypoints: bool) -> Instance:
    number, *values = map(float, line.split())
    if number != int(number) or number < 0:
        raise ValueError
    name = names.get(int(number), str(int(number)))
    if len(values) >= 6 and len(values) % 2 == 0 and not has_keypoints:
        return Instance(name, extent([values]), [values])
    x, y, width, height = values[:4]
    return Instance(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))


def _files(survey: Survey, sidecars: Sequence[str], found: Annotations) -> Iterator[tuple[str, str, str]]:
    """Yield each picture with its file's path and text, and record the files that lack a picture."""
    suffix, folders = posixpath.splitext(sidecars[0])[1].lower(), set(map(posixpath.dirname, sidecars))
    beside = [
        path for path in survey.tree.others if path.lower().endswith(suffix) and posixpath.dirname(path) in folders
    ]
    pictures = pair(beside, survey.tree.images)
    for path in beside:
        if path not in pictures and not any(other.search(path) for other in (CLASS_FILE, SPLIT_LIST, NOT_SIDECAR)):
            found.remarks.skip(path, "its picture is missing")
    for path, data in survey.tree.read(list(pictures)):
        if isinstance(data, Unreadable):
            found.remarks.skip(path, str(data), pictures[path])
        else:
            yield pictures[path], path, annotation_text(data)
